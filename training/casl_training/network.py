"""The CASL network: encoders, attention, memory and options, joined by one step function."""

from __future__ import annotations

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from casl_runtime.contract import Interface
from casl_runtime.errors import CaslError
from casl_training import recurrence
from casl_training.attention import Attention
from casl_training.encoders import Encoder
from casl_training.memory import FeedForward, Lstm, State
from casl_training.options import Choice, Heads, Options
from casl_training.settings import NetworkSettings

Readings = dict[str, Tensor]


class Step(NamedTuple):
    choice: Choice
    heads: Heads
    attention: Tensor
    state: State


class Network(nn.Module):
    def __init__(self, offered: Interface, settings: NetworkSettings) -> None:
        super().__init__()
        if unknown := set(settings.sensors) - set(offered.by_name):
            raise CaslError(
                f"the task has no sensor called {min(unknown)!r}; use some of: {', '.join(offered.by_name)}"
            )
        sensors = tuple(sensor for sensor in offered.sensors if sensor.name in (settings.sensors or offered.by_name))
        self.interface = offered.model_copy(update={"sensors": sensors})
        self._encoders = {sensor.name: Encoder(sensor, settings) for sensor in sensors}
        self.encoders = nn.ModuleList(self._encoders.values())
        self.attention = Attention([encoder.width for encoder in self._encoders.values()], settings)
        self.mix = nn.Sequential()
        if settings.fused_width:
            self.mix.extend([nn.Linear(self.attention.width, settings.fused_width), nn.ReLU()])
        self.is_recurrent = settings.memory != "none"
        memory = Lstm if self.is_recurrent else FeedForward
        self.memory = memory(settings.fused_width or self.attention.width, settings.memory_width)
        self.options = Options(len(offered.actions.names), settings)
        self.is_mixed_precision = False

    @property
    def device(self) -> torch.device:
        return self.options.heads.weight.device

    def blank_state(self, batch: int) -> State:
        state = self.memory.blank(batch)
        return state | {"option": state["hidden"].new_zeros(batch, dtype=torch.int64)}

    def prepare(self, raw: Readings) -> Readings:
        return {name: encoder.prepare(raw[name]) for name, encoder in self._encoders.items()}

    def track(self, prepared: Readings) -> None:
        """Keep the encoders' statistics up to date with a rollout's [batch, time, ...] readings."""
        for name, encoder in self._encoders.items():
            encoder.track(prepared[name].flatten(0, 1))

    def encode(self, prepared: Readings) -> Tensor:
        """-> the senses: [batch, every sensor's features]"""
        with torch.autocast(self.device.type, torch.bfloat16) if self.is_mixed_precision else nullcontext():
            return torch.cat([encoder(prepared[name]).float() for name, encoder in self._encoders.items()], dim=1)

    def remember(self, senses: Tensor, state: State) -> tuple[State, Tensor]:
        weighted, attention = self.attention(senses, state["hidden"] if self.is_recurrent else None)
        return self.memory(self.mix(self.attention.fuse(weighted)), state), attention

    def forward(
        self, senses: Tensor, state: State, reset: Tensor, noise: Tensor, greedy: Tensor, forced_option: Tensor
    ) -> Step:
        """One step, for rollouts and for export."""
        memory, attention = self.remember(senses, cleared(state, reset))
        heads = self.options(memory["hidden"])
        choice = self.options.choose(heads, state["option"], reset, noise, greedy, forced_option)
        return Step(choice, heads, attention, memory | {"option": choice.option})

    def unroll(self, prepared: Readings, state: State, resets: Tensor) -> tuple[Heads, Tensor]:
        """The same steps over stored readings, with all that is not recurrent done at once.

        The readings are [batch, time, ...], so that a run of worlds is one block. All else is [time, batch, ...].
        """
        senses = self.encode({name: readings.flatten(0, 1) for name, readings in prepared.items()})
        senses = senses.unflatten(0, resets.T.shape).transpose(0, 1)
        if not self.is_recurrent:
            state, attention = self.remember(senses, state)
            return self.options(state["hidden"]), attention
        if isinstance(self.memory, Lstm) and senses.is_cpu and not self.mix and not torch.compiler.is_compiling():
            hidden, attention = recurrence.unroll(self.attention, self.memory, senses.contiguous(), state, resets)
            return self.options(hidden), attention
        hiddens, attentions = [], []
        for sense, reset in zip(senses, resets, strict=True):
            state, attention = self.remember(sense, cleared(state, reset))
            hiddens.append(state["hidden"])
            attentions.append(attention)
        return self.options(torch.stack(hiddens)), torch.stack(attentions)

    def explain(self, senses: Tensor, attention: Tensor, state: State, reset: Tensor) -> tuple[Tensor, ...]:
        """What drove the memory's gates in the step that began from `state`. Nothing, if it has none."""
        if not isinstance(self.memory, Lstm):
            return ()
        weighted = senses * (attention @ self.attention.spans)
        without = (1 - self.attention.spans) * weighted[:, None]
        fused, fused_without = (self.mix(self.attention.fuse(each)) for each in (weighted, without))
        return self.memory.explain(fused, fused_without, cleared(state, reset))


def cleared(state: State, where: Tensor) -> State:
    return {
        name: torch.where(where.reshape(-1, *[1] * (tensor.dim() - 1)), 0, tensor) for name, tensor in state.items()
    }
