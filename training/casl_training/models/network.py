"""The CASL network: encoders, attention, memory and options, joined by one step function."""

from __future__ import annotations

import importlib
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from casl_runtime.errors import CaslError
from casl_runtime.policy.contract import Interface
from casl_training.memory import Memory, State, cleared
from casl_training.models.attention import Attention
from casl_training.models.cues import WAITING, Latch
from casl_training.models.encoders.base import make_encoder
from casl_training.models.odometer import Odometer
from casl_training.models.options import Choice, Heads, Options
from casl_training.settings import MachineSettings, NetworkSettings

Readings = dict[str, Tensor]
PLACE = "(place)"  # among prepared readings. No sensor can be called this


class NetworkStep(NamedTuple):
    """All that one step of the network works out."""

    action: Tensor  # as the task takes it
    choice: Choice
    heads: Heads
    attention: Tensor
    state: State
    prepared: Readings
    senses: Tensor
    shown_attention: Tensor  # which also gives a sensor of cues its share


class Network(nn.Module):
    def __init__(self, offered: Interface, settings: NetworkSettings) -> None:
        super().__init__()
        sensors = offered.some(settings.sensors)
        self.interface = offered.model_copy(update={"sensors": sensors})
        self.latch = Latch(settings.found_cues, offered.rate_hz) if settings.found_cues else None
        # A sensor of cues only chooses the option. If it is the only one, the memory is given it for want of another.
        self._cued = self.latch.cues.sensor if self.latch else None
        remembered = [sensor for sensor in sensors if sensor.name != self._cued] or sensors
        self._encoders = {sensor.name: make_encoder(sensor, settings) for sensor in remembered}
        self.encoders = nn.ModuleList(self._encoders.values())
        self.attention = Attention([encoder.width for encoder in self._encoders.values()], settings)
        self.mix = nn.Sequential()
        if settings.fused_width:
            self.mix.extend([nn.Linear(self.attention.width, settings.fused_width), nn.ReLU()])
        kind = importlib.import_module(f"casl_training.memories.{settings.memory}").MEMORY
        self.memory: Memory = kind(settings.fused_width or self.attention.width, settings)
        self.options = Options(offered.actions, settings)
        self.is_mixed_precision = False

        self._poses = [sensor.name for sensor in sensors if sensor.is_pose]
        self.odometer = Odometer(settings.map)
        if self.memory.needs_place and not self._poses:
            raise CaslError(f"--network.memory {settings.memory} needs a pose sensor, and here there is none")
        self._shapes = self.memory.shapes | {f"odometer_{name}": (Odometer.STATE,) for name in self._poses}
        self._shapes |= self.latch.shapes if self.latch else {}

    @property
    def device(self) -> torch.device:
        return self.options.heads.weight.device

    def blank_state(self, batch: int) -> State:
        state = {name: self.options.heads.weight.new_zeros(batch, *shape) for name, shape in self._shapes.items()}
        return state | {"option": state["hidden"].new_zeros(batch, dtype=torch.int64)}

    def prepare(self, raw: Readings, state: State) -> tuple[Readings, State]:
        """Run all that does not learn, and also return the odometers' next states. The first pose places the robot."""
        prepared = {name: encoder.prepare(raw[name]) for name, encoder in self._encoders.items()}
        travelled = {}
        for name in reversed(self._poses):
            key = f"odometer_{name}"
            prepared[name], prepared[PLACE], travelled[key] = self.odometer(raw[name], state[key])
        return prepared, travelled

    def track(self, prepared: Readings) -> None:
        """Keep the encoders' statistics up to date with a rollout's [batch, time, ...] readings."""
        for name, encoder in self._encoders.items():
            encoder.track(prepared[name].flatten(0, 1))

    def encode(self, prepared: Readings) -> Tensor:
        """Return the senses, which are [batch, every sensor's features]."""
        with torch.autocast(self.device.type, torch.bfloat16) if self.is_mixed_precision else nullcontext():
            senses = [encoder(prepared[name]) for name, encoder in self._encoders.items()]
        return torch.cat([each.to(self.options.heads.weight.dtype) for each in senses], dim=1)

    def fuse(self, senses: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the memory's input, and the attention."""
        weighted, attention = self.attention(senses, hidden)
        return self.mix(self.attention.fuse(weighted)), attention

    def forward(
        self, raw: Readings, state: State, reset: Tensor, noise: Tensor, greedy: Tensor, forced_option: Tensor
    ) -> NetworkStep:
        """Take one step, for rollouts and for export."""
        state = self._recalled(state, reset)
        prepared, after = self.prepare(raw, state)
        senses = self.encode(prepared)
        fused, attention = self.fuse(senses, state["hidden"])
        memory = self.memory(fused, state, prepared.get(PLACE))
        heads = self.options(memory["hidden"])
        shown_attention = attention
        if self.latch:
            cued_option, alertness, latched = self.latch(raw[self.latch.cues.sensor], state, reset)
            forced_option = torch.where(forced_option >= 0, forced_option, cued_option)
            shown_attention = self._shared_with_cues(attention, alertness)
        choice = self.options.choose(heads, state["option"], reset, noise, greedy, forced_option)
        if self.latch:
            choice = choice._replace(switched=(choice.option != state["option"]) & ~reset)
            after |= latched | self.latch.stood(state, choice.option, self.options.is_still(choice))
        after |= memory | {"option": choice.option}
        state = {name: after[name] for name in state}
        action = self.options.acted(choice, greedy)
        return NetworkStep(action, choice, heads, attention, state, prepared, senses, shown_attention)

    def forgets(self, reset: Tensor, last_option: Tensor) -> Tensor:
        """Say where the memory is cleared. That is also while cues make it wait, so that every start is alike."""
        return reset | (last_option == WAITING) if self.latch else reset

    @property
    def attended(self) -> list[str]:
        """The sensors among which attention chooses."""
        return list(self._encoders)

    def _recalled(self, state: State, reset: Tensor) -> State:
        state = cleared(state, reset)
        if not self.latch:
            return state
        return state | cleared({name: state[name] for name in self.memory.shapes}, self.forgets(reset, state["option"]))

    def _shared_with_cues(self, attention: Tensor, alertness: Tensor) -> Tensor:
        """Give the sensor of cues the probability that it hears one, and the others what is left."""
        if self._cued in self._encoders:
            return attention
        index = list(self.interface.by_name).index(str(self._cued))
        before, after = (attention * (1 - alertness[:, None])).tensor_split([index], dim=1)
        return torch.cat([before, alertness[:, None], after], dim=1)

    def unroll(self, prepared: Readings, state: State, resets: Tensor) -> tuple[Heads, Tensor]:
        """Take the same steps over stored readings, with all that is not recurrent done at once.

        The readings are [batch, time, ...], so that a run of worlds is one block. All else is [time, batch, ...].
        """
        senses = self.encode({name: readings.flatten(0, 1) for name, readings in prepared.items()})
        senses = senses.unflatten(0, resets.T.shape).transpose(0, 1).contiguous()
        attentions: list[Tensor] = []
        inputs = senses.unbind()
        if not self.attention.is_recurrent:
            fused, attention = self.fuse(senses, state["hidden"])
            inputs, attentions = fused.unbind(), list(attention)

        def feed(t: int, hidden: Tensor) -> Tensor:
            if not self.attention.is_recurrent:
                return inputs[t]
            fused, attention = self.fuse(inputs[t], hidden)
            attentions.append(attention)
            return fused

        places = prepared[PLACE].transpose(0, 1) if PLACE in prepared else None
        hidden = self.memory.unroll(feed, {name: state[name] for name in self.memory.shapes}, resets, places)
        return self.options(hidden), torch.stack(attentions)

    def explain(self, step: NetworkStep, state: State, reset: Tensor) -> dict[str, Tensor]:
        """Return what the memory can show of the step that began from `state`."""
        weighted = step.senses * (step.attention @ self.attention.spans)
        without = (1 - self.attention.spans) * weighted[:, None]
        if self._cued and self._cued not in self._encoders:  # the memory loses nothing without it
            before, after = without.tensor_split([list(self.interface.by_name).index(self._cued)], dim=1)
            without = torch.cat([before, weighted[:, None], after], dim=1)
        fused, fused_without = (self.mix(self.attention.fuse(each)) for each in (weighted, without))
        return self.memory.explain(fused, fused_without, self._recalled(state, reset), step.prepared.get(PLACE))


def network_on(machine: MachineSettings, interface: Interface, settings: NetworkSettings) -> Network:
    network = Network(interface, settings).to(machine.device)
    network.is_mixed_precision = machine.precision == "bfloat16"
    return network
