"""The processes that learn together in one run, of which there is usually one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class Replicas:
    """This process's place among them. The base is alone."""

    rank = 0
    size = 1

    def synchronised(self, network: nn.Module, losses: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function like `losses` whose gradients for the network are averaged over the replicas."""
        return losses

    def gradients(self, loss: Tensor, weights: list[nn.Parameter]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(loss, weights)

    def mean(self, own: Tensor) -> Tensor:
        return own


ALONE = Replicas()
