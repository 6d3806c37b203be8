"""The differentiable neural computer (Graves et al., 2016), with an LSTM as its controller."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from casl_training.memories.lstm import Lstm
from casl_training.memory import Memory, State, dense
from casl_training.settings import NetworkSettings

WORD, HEADS = 32, 2
TIE = 1e-4  # added to usage for each row down, only to order the rows, so that rounding does not order equal ones
FLOOR = 1e-6  # under usage and squared lengths


class Dnc(Memory):
    ties: Tensor
    others: Tensor

    def __init__(self, inputs: int, settings: NetworkSettings) -> None:
        super().__init__(inputs, settings)
        rows = settings.slots
        self.controller = Lstm(inputs + HEADS * WORD, settings)
        self.shapes |= dict.fromkeys(("controller", "cell"), (self.width,))
        self.shapes |= dict.fromkeys(("usage", "written", "precedence"), (1, rows))
        self.shapes |= {"words": (rows, WORD), "links": (rows, rows), "looks": (HEADS, rows), "read": (HEADS * WORD,)}
        # Keys with their strengths, to write and to read; the value; read modes; then erase, free and write gates.
        self.sizes = [WORD + 1, HEADS * (WORD + 1), WORD, 3 * HEADS, WORD + HEADS + 2]
        self.interface = dense(self.width, sum(self.sizes))
        self.output = dense(self.width + HEADS * WORD, self.width)
        self.register_buffer("ties", TIE * torch.arange(rows), persistent=False)
        self.register_buffer("others", 1 - torch.eye(rows), persistent=False)

    def forward(self, fused: Tensor, state: State, place: Tensor | None = None) -> State:
        """Weights over the rows are [batch, head, row], with one head for writing."""
        recalled = {"hidden": state["controller"], "cell": state["cell"]}
        controller, cell = self.controller(torch.cat([fused, state["read"]], dim=1), recalled).values()
        write_key, read_keys, value, modes, gates = self.interface(controller)[:, None].split(self.sizes, dim=2)
        erase, free, allocate, write = gates.sigmoid().split([WORD, HEADS, 1, 1], dim=2)

        usage = torch.lerp(state["usage"], torch.ones_like(free[..., :1]), state["written"])
        for kept in (1 - free.mT * state["looks"]).split(1, dim=1):
            usage = usage * kept
        # A row's allocation is its freedom times the usage of all freer rows. ONNX has no cumulative product.
        ranks = usage + self.ties
        allocation = (1 - usage) * (usage.clamp(min=FLOOR).log() @ (ranks.mT < ranks).to(usage)).exp()
        written = write * torch.lerp(_by_content(write_key, state["words"]), allocation, allocate)
        words = state["words"] + written.mT * (value - state["words"] * erase)

        links = ((1 - written.mT - written) * state["links"] + written.mT * state["precedence"]) * self.others
        precedence = (1 - written.sum(dim=2, keepdim=True)) * state["precedence"] + written

        back, found, ahead = modes.reshape(-1, HEADS, 3).softmax(dim=2).split(1, dim=2)
        content = _by_content(read_keys.reshape(-1, HEADS, WORD + 1), words)
        looks = back * (state["looks"] @ links) + found * content + ahead * (state["looks"] @ links.mT)
        read = (looks @ words).flatten(1)
        hidden = self.output(torch.cat([controller, read], dim=1))
        ordered = (hidden, controller, cell, usage, written, precedence, words, links, looks, read)
        return dict(zip(self.shapes, ordered, strict=True))


def _by_content(keys: Tensor, words: Tensor) -> Tensor:
    keys, strengths = keys.split(WORD, dim=2)
    key_scales, word_scales = ((each.square().sum(dim=2, keepdim=True) + FLOOR).rsqrt() for each in (keys, words))
    return ((keys @ words.mT) * ((1 + functional.softplus(strengths)) * key_scales) * word_scales.mT).softmax(dim=2)


MEMORY = Dnc
