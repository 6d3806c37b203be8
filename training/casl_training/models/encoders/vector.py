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


class VectorEncoder(Encoder):
    kind = "vector"

    def blank(self, sensor: Sensor) -> Tensor:
        return torch.zeros(1, Odometer.FEATURES) if sensor.is_pose else super().blank(sensor)

    def design(self, sensor: VectorSensor, settings: NetworkSettings) -> Design:
        return [] if sensor.is_pose else [Standard(len(sensor.fields))], []
