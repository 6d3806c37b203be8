"""Play a batch of simulated worlds with the network, and keep what a learner needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from casl_runtime.sim.base import Episode, Observation, as_inputs
from casl_training import gpu
from casl_training.memory import State
from casl_training.network import Network, Readings
from casl_training.options import Choice, Heads, pick
from casl_training.settings import LearnerSettings
from casl_training.worlds import Worlds

# Of episodes that ran out of time: each one's step and world, its last raw readings, and its state.
CutShort = tuple[np.ndarray, Readings, State]


class Experience(NamedTuple):
    """Each tensor is [time, world], and actions may have parts after that."""

    reset: Tensor  # an episode began with this step
    is_last: Tensor  # no later reward counts towards this step's return
    last_option: Tensor
    switched: Tensor  # the last option ended on arriving here
    option: Tensor
    action: Tensor
    log_chance: Tensor  # of that action
    advice: Tensor  # the action of the task's driver, if it has one
    value: Tensor  # Q(s, option)
    reward: Tensor  # scaled
    future: Tensor  # what the next state is worth: 0 at a true end, V - c after a termination, otherwise Q


class Rollout(NamedTuple):
    readings: Readings  # prepared, [world, time, ...]
    first_state: State
    experience: Experience
    episodes: list[Episode]  # that ended


def tensors(observation: Observation) -> Readings:
    """A simulator's readings as the network takes them."""
    return {name: torch.from_numpy(array) for name, array in as_inputs(observation).items()}


def arrival_value(choice: Choice, heads: Heads, deliberation_cost: float) -> Tensor:
    """What it is worth to arrive in a state under the last option (A2OC)."""
    carried_on = pick(heads.values, choice.option)
    return torch.where(choice.switched, heads.state_value - deliberation_cost, carried_on)


def blank_readings(network: Network, settings: LearnerSettings) -> Readings:
    """Room for one rollout's. It is used again and again, since fresh memory costs a page fault for every page."""
    blanks = {each.name: torch.tensor(each.blank()[None], device=network.device) for each in network.interface.sensors}
    return {
        name: prepared.new_zeros(settings.worlds, settings.rollout_steps, *prepared.shape[1:])
        for name, prepared in network.prepare(blanks, network.blank_state(1))[0].items()
    }


class Actor:
    """While one team's worlds step, it works out the next team's actions."""

    def __init__(
        self, network: Network, teams: Sequence[Worlds], settings: LearnerSettings, seed: int, graphs: bool = False
    ) -> None:
        self.network, random = network, torch.Generator().manual_seed(seed + 1)
        self._teams = [_Team(network, worlds, settings, random, graphs) for worlds in teams]

    def play(self, readings: Readings) -> Rollout:
        """Play one rollout, and write what was seen into `readings`."""
        sizes = [len(team.worlds) for team in self._teams]
        shares = {name: tensor.split(sizes) for name, tensor in readings.items()}
        first_state = _joined([team.state for team in self._teams])
        playing = (team.play({name: shares[name][index] for name in shares}) for index, team in enumerate(self._teams))
        for _ in zip(*playing, strict=True):
            pass
        self.network.track(readings)
        experience = Experience(
            *(torch.cat(each, dim=1) for each in zip(*(t.experience for t in self._teams), strict=True))
        )
        return Rollout(readings, first_state, experience, [each for team in self._teams for each in team.episodes])


class _Team:
    def __init__(
        self, network: Network, worlds: Worlds, settings: LearnerSettings, random: torch.Generator, graphs: bool
    ) -> None:
        self.network, self.worlds, self.settings, self._random = network, worlds, settings, random
        self.state = network.blank_state(len(worlds))
        self._raw = {name: torch.from_numpy(worlds.observation[name]) for name in network.interface.by_name}
        self._reset, self._returns = np.ones(len(worlds), bool), np.zeros(len(worlds))
        self._forward = (gpu.replayed if graphs else gpu.plain)(self._plain_step, network.device)

    @torch.inference_mode()
    def play(self, stored: Readings) -> Iterator[None]:
        """Yields while the worlds step. Only what the next action waits for is done step by step."""
        worlds, outcome, first_option = self.worlds, self.worlds.outcome, self.state["option"]
        choices, heads, resets, outcomes, advice = [], [], [self._reset], [], []
        self.episodes: list[Episode] = []
        cut_short: list[CutShort] = []
        for t in range(self.settings.rollout_steps):
            action, choice, head, self.state, prepared = self._step(self._raw, self.state, self._reset)
            for name, reading in prepared.items():
                stored[name][:, t] = reading
            choices.append(choice)
            heads.append(head)
            advice.append(worlds.advice.copy())
            gpu.wait(action.device)
            worlds.begin(action.numpy(force=True))
            yield
            worlds.wait()
            self._reset = ended = outcome.terminated | outcome.truncated
            resets.append(ended)
            outcomes.append(np.stack([outcome.reward, outcome.lost_life]))
            self._returns += outcome.reward
            successes = outcome.success[ended].tolist() if worlds.task.has_success else [None] * ended.sum()
            self.episodes += map(Episode, self._returns[ended].tolist(), successes)
            self._returns[ended] = 0
            if len(rows := np.flatnonzero(outcome.truncated & ~outcome.terminated)):
                last = tensors({name: worlds.last_observation[name][rows] for name in self._raw})
                index = torch.from_numpy(rows).to(action.device)
                states = {name: tensor.index_select(0, index) for name, tensor in self.state.items()}
                cut_short.append((np.stack([np.full_like(rows, t), rows]), last, states))
        # After the rollout's last action this step only gives a value. The next rollout takes it afresh.
        _, choice, head, *_ = self._step(self._raw, self.state, self._reset)
        reset, outcome_table, advised = (
            torch.from_numpy(np.stack(each)).to(action.device) for each in (resets, outcomes, advice)
        )
        played = Choice(*_stacked([*choices, choice])), Heads(*_stacked([*heads, head]))
        self.experience = self._experience(first_option, *played, reset, outcome_table, advised, cut_short)

    def _experience(
        self,
        first_option: Tensor,
        choices: Choice,
        heads: Heads,
        reset: Tensor,
        outcomes: Tensor,
        advice: Tensor,
        cut_short: list[CutShort],
    ) -> Experience:
        (rewards, lost_life), settings, task = outcomes.unbind(dim=1), self.settings, self.worlds.task
        is_last = reset[1:] | (lost_life.bool() & settings.lives_count)
        future = torch.where(is_last, 0.0, arrival_value(choices, heads, settings.deliberation_cost)[1:])
        if cut_short:  # The clock ended these episodes, not the agent, so what lay ahead still has value.
            places, readings, states = zip(*cut_short, strict=True)
            future[tuple(np.concatenate(places, axis=1))] = self._worth(_joined(readings), _joined(states))
        rewards = rewards / task.max_reward
        return Experience(
            reset=reset[:-1],
            is_last=is_last,
            last_option=torch.cat([first_option[None], choices.option[:-2]]),
            switched=choices.switched[:-1],
            option=choices.option[:-1],
            action=choices.action[:-1],
            log_chance=self.network.options.log_chance(choices.probabilities, choices.action)[:-1],
            advice=advice,
            value=pick(heads.values, choices.option)[:-1],
            reward=(rewards.clamp(-1, 1) if task.clips_rewards else rewards) * settings.reward_scale,
            future=future,
        )

    def _worth(self, raw: Readings, state: State) -> Tensor:
        count, values = len(state["option"]), []
        size = count if state["option"].is_cpu else len(self.worlds)  # a CUDA graph takes only that many
        for start in range(0, count, size):
            rows = torch.arange(start, start + size) % count
            some_raw, some_state = ({name: tensor[rows] for name, tensor in each.items()} for each in (raw, state))
            _, choice, heads, *_ = self._step(some_raw, some_state, np.zeros(size, bool))
            values.append(arrival_value(choice, heads, self.settings.deliberation_cost))
        return torch.cat(values)[:count]

    def _step(self, raw: Readings, state: State, reset: np.ndarray) -> tuple[Tensor, Choice, Heads, State, Readings]:
        noise = torch.rand(len(reset), self.network.interface.noise_size, generator=self._random)
        return self._forward(raw, state, torch.from_numpy(reset), noise)

    def _plain_step(
        self, raw: Readings, state: State, reset: Tensor, noise: Tensor
    ) -> tuple[Tensor, Choice, Heads, State, Readings]:
        step = self.network(raw, state, reset, noise, torch.zeros_like(reset), torch.full_like(state["option"], -1))
        return step.action, step.choice, step.heads, step.state, step.prepared


def _stacked(rows: Iterable[tuple[Tensor, ...]]) -> Iterator[Tensor]:
    return (torch.stack(column) for column in zip(*rows, strict=True))


def _joined(batches: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
