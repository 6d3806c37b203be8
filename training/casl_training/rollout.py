"""Play a batch of simulated worlds with the network, and keep what a learner needs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from casl_runtime.sim.base import Observation, Simulator
from casl_runtime.sound import to_float
from casl_training.memory import State
from casl_training.network import Network, Readings, Step
from casl_training.options import pick


class Experience(NamedTuple):
    """Each tensor is [time, world]."""

    reset: Tensor  # an episode began with this step
    last_option: Tensor
    switched: Tensor  # the last option ended on arriving here
    option: Tensor
    action: Tensor
    probability: Tensor  # of that action
    value: Tensor  # Q(s, option)
    reward: Tensor  # scaled so that the task's largest is 1
    future: Tensor  # what the next state is worth: 0 at a true end, V - c after a termination, otherwise Q


@dataclass
class Rollout:
    readings: Readings  # prepared, [time, world, ...]
    first_state: State
    experience: Experience
    episodes: list[tuple[float, bool]]  # the return and success of each that ended


def tensors(observation: Observation) -> Readings:
    """A simulator's readings as the network takes them."""
    return {
        name: torch.from_numpy(to_float(array) if array.dtype == np.int16 else array)
        for name, array in observation.items()
    }


def arrival_value(step: Step, deliberation_cost: float) -> Tensor:
    """What it is worth to arrive in this step's state under the last option (A2OC)."""
    carried_on = pick(step.heads.values, step.choice.option)
    return torch.where(step.choice.switched, step.heads.state_value - deliberation_cost, carried_on)


class Actor:
    def __init__(self, network: Network, worlds: Simulator, deliberation_cost: float) -> None:
        self.network, self.worlds, self.deliberation_cost = network, worlds, deliberation_cost
        self.state = network.blank_state(worlds.worlds)
        self.reset = torch.ones(worlds.worlds, dtype=torch.bool)
        self.readings = network.prepare(tensors(worlds.observe()))
        self.returns = np.zeros(worlds.worlds)

    @torch.no_grad()
    def play(self, steps: int) -> Rollout:
        first_state = self.state
        readings, rows = [], []
        episodes: list[tuple[float, bool]] = []
        step = self._step(self.readings, self.state, self.reset)
        for _ in range(steps):
            choice = step.choice
            readings.append(self.readings)
            taken = (self.reset, self.state["option"], choice.switched, choice.option, choice.action)
            rated = (pick(choice.probabilities, choice.action), pick(step.heads.values, choice.option))

            outcome = self.worlds.advance(choice.action.numpy())
            self.state = step.state
            # The clock ended these episodes, not the agent, so what lay ahead still has value.
            last_value = self._value_of_last_observation(outcome.truncated)
            ended = outcome.terminated | outcome.truncated
            self.returns += outcome.reward
            episodes += zip(self.returns[ended].tolist(), outcome.success[ended].tolist(), strict=True)
            self.returns[ended] = 0
            self.worlds.restart(np.flatnonzero(ended))

            # After the rollout's last action this step only gives a value. The next rollout takes it afresh.
            self.reset, self.readings = torch.from_numpy(ended), self.network.prepare(tensors(self.worlds.observe()))
            step = self._step(self.readings, self.state, self.reset)
            future = torch.where(self.reset, last_value, arrival_value(step, self.deliberation_cost))
            rows.append((*taken, *rated, torch.from_numpy(outcome.reward / self.worlds.max_reward), future))
        return Rollout(
            {name: torch.stack([each[name] for each in readings]) for name in self.readings},
            first_state,
            Experience(*(torch.stack(column) for column in zip(*rows, strict=True))),
            episodes,
        )

    def _step(self, readings: Readings, state: State, reset: Tensor) -> Step:
        noise, greedy, unforced = torch.rand(len(reset), 3), torch.zeros_like(reset), torch.full(reset.shape, -1)
        return self.network(self.network.encode(readings), state, reset, noise, greedy, unforced)

    def _value_of_last_observation(self, truncated: np.ndarray) -> Tensor:
        values = torch.zeros(len(truncated))
        if len(rows := np.flatnonzero(truncated)):
            readings = self.network.prepare(tensors(self.worlds.observe(rows)))
            state = {name: tensor[rows] for name, tensor in self.state.items()}
            step = self._step(readings, state, torch.zeros(len(rows), dtype=torch.bool))
            values[rows] = arrival_value(step, self.deliberation_cost)
        return values
