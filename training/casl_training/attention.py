"""Crossmodal attention: one weight per sensor (CASL, eqs. 4-6)."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from casl_training.settings import NetworkSettings


class Attention(nn.Module):
    def __init__(self, sensors: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.sums = settings.fusion == "sum"
        self.width = settings.width * (1 if self.sums else sensors)
        self.score = None
        if settings.attention and sensors > 1:
            # One Linear over [x_1, ..., x_M, h] is eq. 4's sum of one Linear per input.
            inputs, units = sensors * settings.width + settings.memory_width, settings.memory_width
            self.score = nn.Sequential(nn.Linear(inputs, units), nn.Tanh(), nn.Linear(units, sensors))

    def forward(self, senses: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, sensor, width] and the memory's last output -> the weighted senses and the weights."""
        if self.score is None:
            weights = torch.full_like(senses[..., 0], 1 / senses.shape[1])
        else:
            weights = self.score(torch.cat([senses.flatten(1), hidden], dim=1)).softmax(dim=1)
        return senses * weights[..., None], weights

    def fuse(self, weighted: Tensor) -> Tensor:
        return weighted.sum(dim=-2) if self.sums else weighted.flatten(-2)
