"""The CASL network: encoders, attention, memory and options, joined by one step function."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from casl_runtime.contract import Interface
from casl_training.attention import Attention
from casl_training.encoders import Encoder
from casl_training.memory import Lstm, State
from casl_training.options import Choice, Heads, Options
from casl_training.settings import NetworkSettings

Readings = dict[str, Tensor]


class Step(NamedTuple):
    choice: Choice
    heads: Heads
    attention: Tensor
    state: State


class Network(nn.Module):
    def __init__(self, interface: Interface, settings: NetworkSettings) -> None:
        super().__init__()
        self.interface = interface
        self._encoders = {sensor.name: Encoder(sensor, settings) for sensor in interface.sensors}
        self.encoders = nn.ModuleList(self._encoders.values())
        self.attention = Attention(len(interface.sensors), settings)
        self.memory = Lstm(self.attention.width, settings.memory_width)
        self.options = Options(len(interface.actions.names), settings)

    def blank_state(self, batch: int) -> State:
        state = self.memory.blank(batch)
        return state | {"option": state["hidden"].new_zeros(batch, dtype=torch.int64)}

    def prepare(self, raw: Readings) -> Readings:
        return {name: encoder.prepare(raw[name]) for name, encoder in self._encoders.items()}

    def encode(self, prepared: Readings) -> Tensor:
        """-> [batch, sensor, width]"""
        return torch.stack([encoder.layers(prepared[name]) for name, encoder in self._encoders.items()], dim=1)

    def remember(self, senses: Tensor, state: State, reset: Tensor) -> tuple[State, Tensor]:
        state = cleared(state, reset)
        weighted, attention = self.attention(senses, state["hidden"])
        return self.memory(self.attention.fuse(weighted), state), attention

    def forward(
        self, senses: Tensor, state: State, reset: Tensor, noise: Tensor, greedy: Tensor, forced_option: Tensor
    ) -> Step:
        """One step, for rollouts and for export."""
        memory, attention = self.remember(senses, state, reset)
        heads = self.options(memory["hidden"])
        choice = self.options.choose(heads, state["option"], reset, noise, greedy, forced_option)
        return Step(choice, heads, attention, memory | {"option": choice.option})

    def unroll(self, prepared: Readings, state: State, resets: Tensor) -> tuple[Heads, Tensor]:
        """The same steps over stored [time, batch, ...] readings, with all that is not recurrent done at once."""
        senses = self.encode({name: readings.flatten(0, 1) for name, readings in prepared.items()})
        hiddens, attentions = [], []
        for sense, reset in zip(senses.unflatten(0, resets.shape), resets, strict=True):
            state, attention = self.remember(sense, state, reset)
            hiddens.append(state["hidden"])
            attentions.append(attention)
        return self.options(torch.stack(hiddens)), torch.stack(attentions)

    def explain(self, senses: Tensor, attention: Tensor, state: State, reset: Tensor) -> tuple[Tensor, Tensor]:
        """What drove the memory's gates in the step that began from `state`."""
        weighted = senses * attention[..., None]
        without = (1 - torch.eye(senses.shape[1], device=senses.device))[..., None] * weighted[:, None]
        return self.memory.explain(self.attention.fuse(weighted), self.attention.fuse(without), cleared(state, reset))


def cleared(state: State, where: Tensor) -> State:
    return {
        name: torch.where(where.reshape(-1, *[1] * (tensor.dim() - 1)), 0, tensor) for name, tensor in state.items()
    }
