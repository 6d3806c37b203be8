"""Acts in a batch of worlds with the network, and keeps what a learner needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from casl_runtime.sim.base import Episode
from casl_training.collection.rollout import Experience, Rollout, tensors
from casl_training.collection.vector_env import VectorEnv
from casl_training.memory import State
from casl_training.models.network import Network, Readings
from casl_training.models.options import Choice, Heads, pick
from casl_training.settings import LearnerSettings
from casl_training.system import gpu

# Of episodes that ran out of time: each one's step and world, its last raw readings, and its state.
CutShort = tuple[np.ndarray, Readings, State]


def arrival_value(choice: Choice, heads: Heads, deliberation_cost: float) -> Tensor:
    """Return what it is worth to arrive in a state under the last option (A2OC)."""
    carried_on = pick(heads.values, choice.option)
    return torch.where(choice.switched, heads.state_value - deliberation_cost, carried_on)


class Collector:
    """Collects rollouts from teams of worlds. While one team steps, it works out the next team's actions."""

    def __init__(
        self, network: Network, teams: Sequence[VectorEnv], settings: LearnerSettings, seed: int, graphs: bool = False
    ) -> None:
        self.network = network
        random = torch.Generator().manual_seed(seed + 1)
        self._teams = [_Team(network, envs, settings, random, graphs) for envs in teams]

    def collect(self, readings: Readings) -> Rollout:
        """Collect one rollout, and write what was seen into `readings`."""
        sizes = [len(team.envs) for team in self._teams]
        shares = {name: tensor.split(sizes) for name, tensor in readings.items()}
        first_state = _joined([team.state for team in self._teams])
        playing = (
            team.collect({name: shares[name][index] for name in shares}) for index, team in enumerate(self._teams)
        )
        for _ in zip(*playing, strict=True):
            pass
        self.network.track(readings)
        columns = zip(*(team.experience for team in self._teams), strict=True)
        experience = Experience(*(torch.cat(column, dim=1) for column in columns))
        return Rollout(readings, first_state, experience, [each for team in self._teams for each in team.episodes])


class _Team:
    def __init__(
        self, network: Network, envs: VectorEnv, settings: LearnerSettings, random: torch.Generator, graphs: bool
    ) -> None:
        self.network = network
        self.envs = envs
        self.settings = settings
        self._random = random
        self.state = network.blank_state(len(envs))
        self._raw = {name: torch.from_numpy(envs.observation[name]) for name in network.interface.by_name}
        self._reset = np.ones(len(envs), bool)
        self._returns = np.zeros(len(envs))
        on_device = gpu.replayed if graphs else gpu.plain
        self._forward = on_device(self._plain_step, network.device)

    @torch.inference_mode()
    def collect(self, stored: Readings) -> Iterator[None]:
        """Yield while the worlds step. Only what the next action waits for is done step by step."""
        envs, outcome = self.envs, self.envs.outcome
        first_option = self.state["option"]
        resets = [self._reset]
        choices, heads, outcomes, expert_action = [], [], [], []
        self.episodes: list[Episode] = []
        cut_short: list[CutShort] = []
        for t in range(self.settings.rollout_steps):
            action, choice, head, self.state, prepared = self._step(self._raw, self.state, self._reset)
            for name, reading in prepared.items():
                stored[name][:, t] = reading
            choices.append(choice)
            heads.append(head)
            expert_action.append(envs.expert_action.copy())
            gpu.wait(action.device)
            envs.step_async(action.numpy(force=True))
            yield
            envs.step_wait()
            self._reset = ended = outcome.terminated | outcome.truncated
            resets.append(ended)
            outcomes.append(np.stack([outcome.reward, outcome.lost_life]))
            self._returns += outcome.reward
            successes = outcome.success[ended].tolist() if envs.task.has_success else [None] * ended.sum()
            self.episodes += map(Episode, self._returns[ended].tolist(), successes)
            self._returns[ended] = 0
            if len(rows := np.flatnonzero(outcome.truncated & ~outcome.terminated)):
                last = tensors({name: envs.last_observation[name][rows] for name in self._raw})
                index = torch.from_numpy(rows).to(action.device)
                states = {name: tensor.index_select(0, index) for name, tensor in self.state.items()}
                cut_short.append((np.stack([np.full_like(rows, t), rows]), last, states))
        # After the rollout's last action this step only gives a value. The next rollout takes it afresh.
        _, choice, head, *_ = self._step(self._raw, self.state, self._reset)
        reset, outcome_table, advised = (
            torch.from_numpy(np.stack(each)).to(action.device) for each in (resets, outcomes, expert_action)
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
        expert_action: Tensor,
        cut_short: list[CutShort],
    ) -> Experience:
        settings, task = self.settings, self.envs.task
        rewards, lost_life = outcomes.unbind(dim=1)
        is_last = reset[1:] | (lost_life.bool() & settings.lives_count)
        future = torch.where(is_last, 0.0, arrival_value(choices, heads, settings.deliberation_cost)[1:])
        if cut_short:  # The clock ended these episodes, not the agent, so what lay ahead still has value.
            places, readings, states = zip(*cut_short, strict=True)
            future[tuple(np.concatenate(places, axis=1))] = self._arrival_values(_joined(readings), _joined(states))
        rewards = rewards / task.max_reward
        return Experience(
            reset=reset[:-1],
            is_last=is_last,
            last_option=torch.cat([first_option[None], choices.option[:-2]]),
            switched=choices.switched[:-1],
            option=choices.option[:-1],
            action=choices.action[:-1],
            log_prob=self.network.options.log_prob(choices.probabilities, choices.action)[:-1],
            expert_action=expert_action,
            value=pick(heads.values, choices.option)[:-1],
            reward=(rewards.clamp(-1, 1) if task.clips_rewards else rewards) * settings.reward_scale,
            future=future,
        )

    def _arrival_values(self, raw: Readings, state: State) -> Tensor:
        count, values = len(state["option"]), []
        size = count if state["option"].is_cpu else len(self.envs)  # a CUDA graph takes only that many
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
