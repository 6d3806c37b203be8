"""A toy kind of sensor, with its twin: a few ranges, from a LaserScan of any size."""

from typing import ClassVar, Literal

import numpy as np
from torch import nn

from casl_runtime.errors import CaslError
from casl_runtime.sensors.snapshot import SnapshotSensor
from casl_training.models.encoders.base import Encoder

LASER_SCAN = "sensor_msgs/msg/LaserScan"


class LidarSensor(SnapshotSensor):
    message_types: ClassVar[tuple[str, ...]] = (LASER_SCAN,)

    kind: Literal["lidar"] = "lidar"
    beams: int

    def blank(self):
        return np.zeros(self.beams, np.float32)

    def read_message(self, message, type_name):
        return message.ranges

    def fit(self, value):
        if len(value) % self.beams:
            raise CaslError(f"{len(value)} ranges do not divide among {self.beams} beams")
        return np.reshape(value, (self.beams, -1)).min(axis=1).astype(np.float32)

    def message_fields(self, value):
        return LASER_SCAN, (*[0.0] * 7, np.asarray(value, np.float32), np.zeros(0, np.float32))


class LidarEncoder(Encoder):
    kind = "lidar"

    def design(self, sensor, settings):
        return [], [nn.Linear(sensor.beams, 16), nn.ReLU()]
