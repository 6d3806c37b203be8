"""What every memory provides. Its state is a dict of tensors that start as zeros, with its output under "hidden"."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from casl_training.settings import NetworkSettings

State = dict[str, Tensor]
Feed = Callable[[int, Tensor], Tensor]  # a step's number, and the output of the step before -> its fused input


class Memory(nn.Module):
    """`place` is the odometer's: the robot's row and column on a map, and how far they have just changed."""

    needs_place = False
    shapes: dict[str, tuple[int, ...]]  # of its state, without the batch

    def __init__(self, inputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.width = settings.memory_width
        self.shapes = {"hidden": (self.width,)}

    def forward(self, fused: Tensor, state: State, place: Tensor | None = None) -> State:
        raise NotImplementedError

    def unroll(self, feed: Feed, state: State, resets: Tensor, places: Tensor | None) -> Tensor:
        """Return the outputs of [time, batch] steps."""
        hiddens = []
        for t, reset in enumerate(resets):
            state = cleared(state, reset)
            state = self(feed(t, state["hidden"]), state, None if places is None else places[t])
            hiddens.append(state["hidden"])
        return torch.stack(hiddens)

    def explain(self, fused: Tensor, without: Tensor, state: State, place: Tensor | None = None) -> dict[str, Tensor]:
        """Return any of the policy file's optional outputs, for the step that began from `state`.

        `without` is [batch, sensor, inputs]: what `fused` would be with each sensor left out.
        """
        return {}


def cleared(state: State, where: Tensor) -> State:
    return {
        name: torch.where(where.reshape(-1, *[1] * (tensor.dim() - 1)), 0, tensor) for name, tensor in state.items()
    }


def dense(inputs: int, outputs: int, gain: float = 1.0, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.orthogonal_(layer.weight, gain)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer
