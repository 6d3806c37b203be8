"""Two recurrent option-critics on the same rollouts: A2OC as published, and one with PPO's clipped ratio."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from casl_training.memory import State
from casl_training.muon import Muon
from casl_training.network import Network, Readings
from casl_training.options import Heads, pick
from casl_training.rollout import Experience, Rollout
from casl_training.settings import LearnerSettings

MIN_SPREAD = 1e-3  # of advantages


class Targets(NamedTuple):
    returns: Tensor
    advantages: Tensor
    entropy_bonus: Tensor


def lambda_returns(experience: Experience, settings: LearnerSettings, ends_with_option: bool = False) -> Tensor:
    """G_t = r_t + discount * ((1 - lambda) * future_t + lambda * (G_{t+1} - c * switched_{t+1})).

    Where the episode or the rollout ends there is no G_{t+1}, and the whole weight goes to the future's value.
    """
    returns, switched = experience.reward + settings.discount * experience.future, experience.switched[1:]
    carried = settings.discount * settings.trace_decay * ~(experience.is_last[:-1] | (switched & ends_with_option))
    expected = experience.future[:-1] + settings.deliberation_cost * switched
    for t in reversed(range(len(carried))):
        returns[t].addcmul_(carried[t], returns[t + 1] - expected[t])
    return returns


def termination_loss(heads: Heads, last_option: Tensor, reset: Tensor, settings: LearnerSettings) -> Tensor:
    """beta(s', o) * (Q(s', o) - V(s') + c + margin), where s' is the state that option o led to."""
    advantage = (pick(heads.values, last_option) - heads.state_value).detach()
    price = advantage + settings.deliberation_cost + settings.termination_margin
    return (pick(heads.terminations, last_option) * price * ~reset).mean()


def entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp(min=1e-12).log()).sum(dim=-1).mean()


def _parts(whole: range, count: int) -> list[range]:
    """As even as can be, and none empty."""
    edges = [len(whole) * index // count for index in range(count + 1)]
    return [whole[start:stop] for start, stop in itertools.pairwise(edges) if stop > start]


class Learner(ABC):
    def __init__(self, network: Network, settings: LearnerSettings, threads: int = 1) -> None:
        self.network, self.settings, self._threads = network, settings, threads
        # Each takes its share of a minibatch right through the network. PyTorch's own threads would meet after every
        # layer, and gain half as much.
        pool = ThreadPoolExecutor(threads, "casl-learner", torch.set_flush_denormal, (True,))
        self._map = pool.map if threads > 1 else map
        self._weights = list(network.parameters())
        hidden = {each for each in self._weights if each.dim() > 1} - {network.options.heads.weight}
        evened = [each for each in self._weights if each in hidden and settings.optimiser == "muon"]
        plain = [each for each in self._weights if each not in set(evened)]
        self.optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(plain, eps=1e-5, fused=True)]
        if evened:
            self.optimisers.append(Muon(evened, settings.learning_rate))

    @abstractmethod
    def _targets(self, experience: Experience, entropy_bonus: float) -> Targets: ...

    @abstractmethod
    def _policy_loss(self, probability: Tensor, value: Tensor, played: Experience, targets: Targets) -> Tensor:
        """Given the network's present probability of each action that was taken, and Q of its option."""

    def update(self, rollout: Rollout, remaining: float) -> dict[str, Tensor]:
        """Learn from one rollout, without waiting for a GPU. `remaining` falls from 1 to 0. Returns figures to log."""
        settings, experience = self.settings, rollout.experience
        remaining = remaining if settings.anneal else 1.0
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = settings.learning_rate * remaining
        returns, advantages, bonus = self._targets(experience, settings.entropy * remaining)

        def gradients(worlds: range, among: range) -> tuple[tuple[Tensor, ...], dict[str, Tensor], Heads, Tensor]:
            rows = slice(worlds.start, worlds.stop)
            losses, heads, attention = self.losses(
                {name: readings[rows] for name, readings in rollout.readings.items()},
                {name: tensor[rows] for name, tensor in rollout.first_state.items()},
                Experience(*(tensor[:, rows].contiguous() for tensor in experience)),
                Targets(returns[:, rows].contiguous(), advantages[:, rows].contiguous(), bonus),
            )
            share = torch.stack(list(losses.values())).sum() * (len(worlds) / len(among))
            return torch.autograd.grad(share, self._weights), losses, heads, attention

        # Worlds are independent, so shuffling them would gain little, and would copy every reading.
        for minibatch in _parts(range(settings.worlds), settings.minibatches) * settings.epochs:
            (total, losses, heads, attention), *others = self._map(
                partial(gradients, among=minibatch), _parts(minibatch, self._threads)
            )
            for weight, first, *rest in zip(self._weights, total, *(other[0] for other in others), strict=True):
                weight.grad = sum(rest, first).contiguous()
            torch.nn.utils.clip_grad_norm_(self._weights, settings.max_gradient_norm)
            for optimiser in self.optimisers:
                optimiser.step()
        figures = {f"loss/{name}": loss.detach() for name, loss in losses.items()}
        return figures | self._behaviour(experience, heads, attention)

    def losses(
        self, readings: Readings, state: State, played: Experience, targets: Targets
    ) -> tuple[dict[str, Tensor], Heads, Tensor]:
        heads, attention = self.network.unroll(readings, state, played.reset)
        probabilities, value = heads.logits_under(played.option).softmax(dim=-1), pick(heads.values, played.option)
        losses = {
            "policy": self._policy_loss(pick(probabilities, played.action), value.detach(), played, targets),
            "value": 0.5 * (targets.returns - value).square().mean(),
            "entropy": -targets.entropy_bonus * entropy(probabilities),
        }
        if self.network.options.count > 1:
            losses["termination"] = termination_loss(heads, played.last_option, played.reset, self.settings)
        if self.network.attention.score:
            losses["attention_entropy"] = -self.settings.attention_entropy * entropy(attention)
        return losses, heads, attention

    @torch.no_grad()
    def _behaviour(self, experience: Experience, heads: Heads, attention: Tensor) -> dict[str, Tensor]:
        """Options collapse by becoming unused, one step long or alike, so log all three."""
        policies = heads.logits.softmax(dim=-1)
        figures = {
            "policy/entropy": entropy(policies),
            "options/duration": 1 / (experience.switched | experience.reset).float().mean().clamp(min=1e-6),
            "options/divergence": entropy(policies.mean(dim=-2)) - entropy(policies),  # Jensen-Shannon
        }
        for option in range(policies.shape[-2]):
            figures[f"options/usage_{option}"] = (experience.option == option).float().mean()
        for name, weight in zip(self.network.interface.by_name, attention.mean(dim=(0, 1)), strict=True):
            figures[f"attention/{name}"] = weight
        return figures


class A2oc(Learner):
    """Harb et al., 2018, in step over the worlds. With one option it is advantage actor-critic, as in A3C and GA3C."""

    def _targets(self, experience: Experience, entropy_bonus: float) -> Targets:
        returns = lambda_returns(experience, self.settings, ends_with_option=True)
        return Targets(returns, returns - experience.value, returns.new_full((), entropy_bonus))

    def _policy_loss(self, probability: Tensor, value: Tensor, played: Experience, targets: Targets) -> Tensor:
        return -(probability.clamp(min=1e-12).log() * (targets.returns - value)).mean()


class Clipped(Learner):
    def _targets(self, experience: Experience, entropy_bonus: float) -> Targets:
        returns = lambda_returns(experience, self.settings)
        advantages = returns - experience.value
        spread = advantages.std(correction=0).clamp(min=MIN_SPREAD)
        # Scaled with the advantages, the bonus keeps one price in reward. Otherwise it is dearest while returns are
        # pure luck, which holds the policy at guessing, and cheapest later, when exploring is all that is left to do.
        return Targets(returns, (advantages - advantages.mean()) / spread, entropy_bonus / spread)

    def _policy_loss(self, probability: Tensor, value: Tensor, played: Experience, targets: Targets) -> Tensor:
        ratio = probability / played.probability.clamp(min=1e-12)
        clipped = ratio.clamp(1 - self.settings.clip, 1 + self.settings.clip)
        return -torch.minimum(ratio * targets.advantages, clipped * targets.advantages).mean()


def make_learner(network: Network, settings: LearnerSettings, threads: int = 1) -> Learner:
    return (A2oc if settings.algorithm == "a2oc" else Clipped)(network, settings, threads)
