"""From one sensor's raw readings to a vector of features.

An encoder has two halves. `prepare` takes no gradient, so a learner runs it once per reading; `forward` learns.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from casl_runtime.errors import CaslError
from casl_runtime.sensors.base import Sensor
from casl_runtime.util.kinds import subclasses
from casl_training.models.layers import (
    Novelty,
    Standard,
)
from casl_training.settings import FROM_SCRATCH, HEAVY_ENCODERS, PRETRAINED, NetworkSettings

Layers = list[nn.Module]
Design = tuple[Layers, Layers]  # the fixed layers, and then the learned ones
PIECE_PIXELS = 1 << 18  # a CPU runs heavy convolutions about twice as fast on pieces of a batch that fit its cache


class Encoder(nn.Module, ABC):
    """A kind of sensor gives its `kind` and its `design`. The dense layer that follows is the same for all."""

    kind: ClassVar[str]

    def __init__(self, sensor: Sensor, settings: NetworkSettings) -> None:
        super().__init__()
        fixed, learned = self.design(sensor, settings)
        self.prepare = nn.Sequential(*fixed)
        self.convolutions = nn.Sequential(*learned)
        blank = self.blank(sensor)
        is_heavy = self.convolutions and settings.encoder in HEAVY_ENCODERS
        self.piece = max(PIECE_PIXELS // self.prepare(blank).numel(), 1) if is_heavy else sys.maxsize
        self.width = self.convolutions(self.prepare(blank)).numel()
        self.dense = nn.Sequential(nn.Flatten())
        if settings.width:
            self.dense.extend([nn.Linear(self.width, settings.width), nn.LayerNorm(settings.width)])
            self.width = settings.width
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, 2**0.5)
                nn.init.zeros_(layer.bias)

    @abstractmethod
    def design(self, sensor: Any, settings: NetworkSettings) -> Design: ...

    def blank(self, sensor: Sensor) -> Tensor:
        """Return a batch of one blank input."""
        return torch.from_numpy(sensor.blank()[None])

    def forward(self, prepared: Tensor) -> Tensor:
        if len(prepared) > self.piece and prepared.is_cpu:
            return self.dense(torch.cat([self.convolutions(piece) for piece in prepared.split(self.piece)]))
        return self.dense(self.convolutions(prepared))

    def track(self, prepared: Tensor) -> None:
        if self.prepare and isinstance(last := self.prepare[-1], Novelty | Standard):
            last.track(prepared)


def make_encoder(sensor: Sensor, settings: NetworkSettings) -> Encoder:
    kinds = {each.kind: each for each in subclasses(Encoder, __package__)}  # type: ignore[type-abstract]
    if sensor.kind not in kinds:
        raise CaslError(f"no encoder takes the {sensor.kind} sensor {sensor.name}; add one to {__package__}")
    if settings.encoder == PRETRAINED:  # those sensors that have such an encoder arrive here as vectors
        settings = settings.model_copy(update={"encoder": FROM_SCRATCH})
    return kinds[sensor.kind](sensor, settings)
