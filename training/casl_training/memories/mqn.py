"""A memory network over the last steps (the MQN of Oh et al., 2016)."""

from __future__ import annotations

import torch
from torch import Tensor

from casl_training.memory import Memory, State, dense
from casl_training.settings import NetworkSettings

EMPTY_PENALTY = 1e4  # off the score of a slot that has not been filled


class Mqn(Memory):
    def __init__(self, inputs: int, settings: NetworkSettings) -> None:
        super().__init__(inputs, settings)
        self.shapes |= {"encodings": (settings.slots, inputs), "filled": (settings.slots,)}
        self.context = dense(inputs, self.width)
        self.output = dense(self.width, self.width, gain=0.5)
        self.key, self.value = (dense(inputs, self.width, gain=0.5, bias=False) for _ in range(2))

    def forward(self, fused: Tensor, state: State, place: Tensor | None = None) -> State:
        encodings = state["encodings"]
        filled = state["filled"]
        context = self.context(fused)
        # Keys and values are linear in the encodings, so one query and one sum are projected, and not every slot.
        scores = ((context @ self.key.weight)[:, None] @ encodings.mT)[:, 0]
        weights = (scores + EMPTY_PENALTY * (filled - 1)).softmax(dim=1)
        from_context = self.output(context)
        recalled = self.value((weights[:, None] @ encodings)[:, 0])
        linear, rectified = (from_context + recalled).tensor_split(2, dim=1)
        return {
            "hidden": torch.cat([linear, rectified.relu()], dim=1),
            "encodings": torch.cat([fused[:, None], encodings[:, :-1]], dim=1),
            "filled": torch.cat([torch.ones_like(filled[:, :1]), filled[:, :-1]], dim=1),
        }


MEMORY = Mqn
