"""The encoder of a vector, which is standardised, and of a pose, which the odometer has already prepared."""

from __future__ import annotations

import torch
from torch import Tensor

from casl_runtime.sensors.base import Sensor
from casl_runtime.sensors.vector import VectorSensor
from casl_training.models.encoders.base import Design, Encoder
from casl_training.models.layers import Standard
from casl_training.models.odometer import Odometer
from casl_training.settings import NetworkSettings

# A pretrained encoder has more features than a few minutes can pin down, and what is never pinned down stays as random
# as it began. So the layer after so many begins small.
MANY_FEATURES, FIRST_GAIN = 512, 0.1


class VectorEncoder(Encoder):
    kind = "vector"

    def __init__(self, sensor: VectorSensor, settings: NetworkSettings) -> None:
        super().__init__(sensor, settings)
        if len(sensor.fields) >= MANY_FEATURES and settings.width:
            self.dense[1].get_parameter("weight").detach().mul_(FIRST_GAIN)

    def blank(self, sensor: Sensor) -> Tensor:
        return torch.zeros(1, Odometer.FEATURES) if sensor.is_pose else super().blank(sensor)

    def design(self, sensor: VectorSensor, settings: NetworkSettings) -> Design:
        return [] if sensor.is_pose else [Standard(len(sensor.fields))], []
