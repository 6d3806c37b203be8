"""No memory at all: a dense layer in its place."""

from __future__ import annotations

import torch
from torch import Tensor

from casl_training.memory import Feed, Memory, State, dense
from casl_training.settings import NetworkSettings


class FeedForward(Memory):
    def __init__(self, inputs: int, settings: NetworkSettings) -> None:
        super().__init__(inputs, settings)
        self.dense = dense(inputs, self.width, gain=0.5)  # for outputs about as large as the LSTM's

    def forward(self, fused: Tensor, state: State, place: Tensor | None = None) -> State:
        return {"hidden": self.dense(fused).relu()}

    def unroll(self, feed: Feed, state: State, resets: Tensor, places: Tensor | None) -> Tensor:
        return self(torch.stack([feed(t, state["hidden"]) for t in range(len(resets))]), state)["hidden"]


MEMORY = FeedForward
