"""Crossmodal attention: one weight per sensor (CASL, eqs. 4-6)."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from casl_runtime.errors import CaslError
from casl_training.settings import NetworkSettings


class Attention(nn.Module):
    """Weighs the sensors. It works on senses: every sensor's features side by side, as [batch, sum of widths]."""

    spans: Tensor  # [sensor, feature]: 1 where the feature is that sensor's

    def __init__(self, widths: list[int], settings: NetworkSettings) -> None:
        super().__init__()
        self.sums, self.sensors = settings.fusion == "sum", len(widths)
        if self.sums and len(set(widths)) > 1:
            raise CaslError(f"features of widths {widths} cannot be summed; set --network.width, or concatenate them")
        self.width = widths[0] if self.sums else sum(widths)
        self.register_buffer("spans", torch.block_diag(*map(torch.ones, widths)), persistent=False)
        self.score, self.is_recurrent = None, False
        if settings.attention and self.sensors > 1:
            # One Linear over [x_1, ..., x_M, h] is eq. 4's sum of one Linear per input.
            units, self.is_recurrent = settings.memory_width, settings.memory != "none"
            inputs = sum(widths) + units * self.is_recurrent
            self.score = nn.Sequential(nn.Linear(inputs, units), nn.Tanh(), nn.Linear(units, self.sensors))

    def forward(self, senses: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weighted senses and the weights, given the memory's last output."""
        if self.score is None:
            return senses / self.sensors, senses.new_full((*senses.shape[:-1], self.sensors), 1 / self.sensors)
        weights = self.score(torch.cat([senses, hidden], dim=-1) if self.is_recurrent else senses).softmax(dim=-1)
        return senses * (weights @ self.spans), weights

    def fuse(self, weighted: Tensor) -> Tensor:
        return weighted.unflatten(-1, (self.sensors, -1)).sum(dim=-2) if self.sums else weighted
