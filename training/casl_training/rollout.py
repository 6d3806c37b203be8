"""Play a batch of simulated worlds with the network, and keep what a learner needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from casl_runtime.sim.base import Observation
from casl_runtime.sound import to_float
from casl_training.memory import State
from casl_training.network import Network, Readings, Step
from casl_training.options import Choice, Heads, pick
from casl_training.settings import LearnerSettings
from casl_training.worlds import Worlds

Episode = tuple[float, bool | None]  # its return, and whether it was a success, if the task has such a thing
# Of episodes that ran out of time: each one's step and world, its last raw readings, and its state.
CutShort = tuple[Tensor, Readings, State]


class Experience(NamedTuple):
    """Each tensor is [time, world]."""

    reset: Tensor  # an episode began with this step
    is_last: Tensor  # no later reward counts towards this step's return
    last_option: Tensor
    switched: Tensor  # the last option ended on arriving here
    option: Tensor
    action: Tensor
    probability: Tensor  # of that action
    value: Tensor  # Q(s, option)
    reward: Tensor  # scaled and clipped
    future: Tensor  # what the next state is worth: 0 at a true end, V - c after a termination, otherwise Q


class Rollout(NamedTuple):
    readings: Readings  # prepared, [world, time, ...]
    first_state: State
    experience: Experience
    episodes: list[Episode]  # that ended


def tensors(observation: Observation) -> Readings:
    """A simulator's readings as the network takes them."""
    return {
        name: torch.from_numpy(to_float(array) if array.dtype == np.int16 else array)
        for name, array in observation.items()
    }


def arrival_value(choice: Choice, heads: Heads, deliberation_cost: float) -> Tensor:
    """What it is worth to arrive in a state under the last option (A2OC)."""
    carried_on = pick(heads.values, choice.option)
    return torch.where(choice.switched, heads.state_value - deliberation_cost, carried_on)


def blank_readings(network: Network, settings: LearnerSettings) -> Readings:
    """Room for one rollout's. It is used again and again, since fresh memory costs a page fault for every page."""
    blanks = {each.name: torch.tensor(each.blank()[None], device=network.device) for each in network.interface.sensors}
    return {
        name: prepared.new_zeros(settings.worlds, settings.rollout_steps, *prepared.shape[1:])
        for name, prepared in network.prepare(blanks).items()
    }


class Actor:
    def __init__(self, network: Network, worlds: Worlds, settings: LearnerSettings, seed: int) -> None:
        self.network, self.worlds, self.settings = network, worlds, settings
        self.random = torch.Generator(network.device).manual_seed(seed + 1)
        self.state = network.blank_state(len(worlds))
        self.reset = torch.ones(len(worlds), dtype=torch.bool, device=network.device)
        self.returns = np.zeros(len(worlds))
        with torch.inference_mode():
            self.readings = self._prepare(worlds.observation)

    def play(self, readings: Readings) -> Rollout:
        """Play one rollout, and write what was seen into `readings`."""
        first_state = {name: tensor.clone() for name, tensor in self.state.items()}
        steps, resets, outcomes, episodes, cut_short = self._play(readings)
        self.network.track(readings)

        choices, heads = Choice(*_stacked(step.choice for step in steps)), Heads(*_stacked(s.heads for s in steps))
        reset, values = torch.stack(resets), pick(heads.values, choices.option)
        rewards, lost_life = torch.from_numpy(outcomes).to(values)
        is_last = reset[1:] | (lost_life.bool() & self.settings.lives_count)
        future = torch.where(is_last, 0.0, arrival_value(choices, heads, self.settings.deliberation_cost)[1:])
        if cut_short:  # The clock ended these episodes, not the agent, so what lay ahead still has value.
            places, last_readings, states = zip(*cut_short, strict=True)
            times, rows = torch.cat(places, dim=1)
            prepared = self.network.prepare({name: raw.to(rows.device) for name, raw in _joined(last_readings).items()})
            last = self._step(prepared, _joined(states), torch.zeros_like(rows, dtype=torch.bool))
            future[times, rows] = arrival_value(last.choice, last.heads, self.settings.deliberation_cost)
        experience = Experience(
            reset=reset[:-1],
            is_last=is_last,
            last_option=torch.cat([first_state["option"][None], choices.option[:-2]]),
            switched=choices.switched[:-1],
            option=choices.option[:-1],
            action=choices.action[:-1],
            probability=pick(choices.probabilities, choices.action)[:-1],
            value=values[:-1],
            reward=(rewards / self.worlds.task.max_reward).clamp(-1, 1) * self.settings.reward_scale,
            future=future,
        )
        return Rollout(readings, first_state, experience, episodes)

    @torch.inference_mode()
    def _play(self, stored: Readings) -> tuple[list[Step], list[Tensor], np.ndarray, list[Episode], list[CutShort]]:
        """Only what the next action waits for is done step by step. The array holds rewards and lost lives."""
        worlds, device, outcome = self.worlds, self.network.device, self.worlds.outcome
        steps, resets, outcomes = [], [self.reset], np.zeros((2, self.settings.rollout_steps, len(worlds)), np.float32)
        episodes: list[Episode] = []
        cut_short: list[CutShort] = []
        for t in range(self.settings.rollout_steps):
            for name, reading in self.readings.items():
                stored[name][:, t] = reading
            steps.append(self._step(self.readings, self.state, self.reset))
            worlds.step(steps[-1].choice.action.cpu().numpy())
            self.readings = self._prepare(worlds.observation)
            ended = outcome.terminated | outcome.truncated
            self.state, self.reset = steps[-1].state, torch.from_numpy(ended).to(device)
            outcomes[:, t] = outcome.reward, outcome.lost_life
            resets.append(self.reset)
            self.returns += outcome.reward
            successes = outcome.success[ended].tolist() if worlds.task.has_success else [None] * ended.sum()
            episodes += zip(self.returns[ended].tolist(), successes, strict=True)
            self.returns[ended] = 0
            if len(rows := np.flatnonzero(outcome.truncated & ~outcome.terminated)):
                place = torch.tensor(np.stack([np.full_like(rows, t), rows]), device=device)
                last = tensors({name: array[rows] for name, array in worlds.last_observation.items()})
                cut_short.append((place, last, {name: tensor[place[1]] for name, tensor in self.state.items()}))
        # After the rollout's last action this step only gives a value. The next rollout takes it afresh.
        steps.append(self._step(self.readings, self.state, self.reset))
        return steps, resets, outcomes, episodes, cut_short

    def _prepare(self, observation: Observation) -> Readings:
        used = {name: observation[name] for name in self.network.interface.by_name}
        return self.network.prepare({name: tensor.to(self.network.device) for name, tensor in tensors(used).items()})

    @torch.no_grad()
    def _step(self, readings: Readings, state: State, reset: Tensor) -> Step:
        noise = torch.rand(len(reset), 3, generator=self.random, device=reset.device)
        greedy, unforced = torch.zeros_like(reset), torch.full_like(state["option"], -1)
        return self.network(self.network.encode(readings), state, reset, noise, greedy, unforced)


def _stacked(rows: Iterable[tuple[Tensor, ...]]) -> Iterator[Tensor]:
    return (torch.stack(column) for column in zip(*rows, strict=True))


def _joined(batches: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
