"""Three learners on the same rollouts: A2OC as published, an option-critic with PPO's clipped ratio, and a copier."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from casl_training import gpu
from casl_training.memory import State
from casl_training.muon import Muon
from casl_training.network import Network, Readings
from casl_training.options import Heads, pick
from casl_training.rollout import Experience, Rollout
from casl_training.settings import LearnerSettings
from casl_training.worlds import parts

MIN_SPREAD = 1e-3  # of advantages
CHANGE_STEPS = 2
REST_STEPS = 20  # of standing still, after which a driver is at rest and not only pausing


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


class Crew:
    """The processes that learn together. This one is alone."""

    rank, size = 0, 1

    def losses(self, learner: Learner) -> Callable[..., tuple[dict[str, Tensor], Heads, Tensor]]:
        return learner.losses

    def gradients(self, loss: Tensor, weights: list[nn.Parameter]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(loss, weights)

    def mean(self, own: Tensor) -> Tensor:
        return own


ALONE = Crew()


class Learner(ABC):
    returns_end_with_option = False

    def __init__(
        self, network: Network, settings: LearnerSettings, threads: int = 1, crew: Crew = ALONE, graphs: bool = False
    ) -> None:
        self.network, self.settings, self._threads, self.crew = network, settings, threads, crew
        # Each takes its share of a minibatch right through the network. PyTorch's own threads would meet after every
        # layer, and gain half as much.
        pool = ThreadPoolExecutor(threads, "casl-learner", torch.set_flush_denormal, (True,))
        self._map = pool.map if threads > 1 else map
        self._weights = list(network.parameters())
        hidden = {each for each in self._weights if each.dim() > 1} - {network.options.heads.weight}
        evened = [each for each in self._weights if each in hidden and settings.optimiser == "muon"]
        plain = [each for each in self._weights if each not in set(evened)]
        # A tensor, so that a CUDA graph sees it change.
        rate, on_gpu = torch.zeros((), device=network.device), network.device.type == "cuda"
        adam = torch.optim.Adam([{"params": plain, "lr": rate}], eps=1e-5, fused=True, capturable=on_gpu)
        self.optimisers: list[torch.optim.Optimizer] = [adam, Muon(evened, rate)] if evened else [adam]
        self._losses = crew.losses(self)
        self._learn = (gpu.replayed if graphs and crew is ALONE else gpu.plain)(self._update, network.device)

    def _targets(self, experience: Experience, entropy_bonus: Tensor) -> Targets:
        returns = lambda_returns(experience, self.settings, self.returns_end_with_option)
        return Targets(returns, returns - experience.value, entropy_bonus)

    @abstractmethod
    def _policy_loss(self, probabilities: Tensor, value: Tensor, played: Experience, targets: Targets) -> Tensor:
        """Given the network's present probabilities and Q, under the option that was followed."""

    def update(self, rollout: Rollout, remaining: float) -> dict[str, Tensor]:
        """Learn from one rollout, without waiting for a GPU. `remaining` falls from 1 to 0. Returns figures to log."""
        return self._learn(rollout._replace(episodes=[]), torch.tensor(remaining if self.settings.anneal else 1.0))

    def _update(self, rollout: Rollout, remaining: Tensor) -> dict[str, Tensor]:
        settings, experience = self.settings, rollout.experience
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"].copy_(settings.learning_rate * remaining)
        returns, advantages, bonus = self._targets(experience, settings.entropy * remaining)

        def gradients(worlds: range, among: range) -> tuple[tuple[Tensor, ...], dict[str, Tensor], Heads, Tensor]:
            rows = slice(worlds.start, worlds.stop)
            losses, heads, attention = self._losses(
                {name: readings[rows] for name, readings in rollout.readings.items()},
                {name: tensor[rows] for name, tensor in rollout.first_state.items()},
                Experience(*(tensor[:, rows].contiguous() for tensor in experience)),
                Targets(returns[:, rows].contiguous(), advantages[:, rows].contiguous(), bonus),
            )
            share = torch.stack(list(losses.values())).sum() * (len(worlds) / len(among))
            return self.crew.gradients(share, self._weights), losses, heads, attention

        # Worlds are independent, so shuffling them would gain little, and would copy every reading.
        for minibatch in parts(range(settings.worlds), settings.minibatches) * settings.epochs:
            (total, losses, heads, attention), *others = self._map(
                partial(gradients, among=minibatch), parts(minibatch, self._threads)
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
            "policy": self._policy_loss(probabilities, value.detach(), played, targets),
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
            "options/divergence": entropy(policies.mean(dim=2)) - entropy(policies),  # Jensen-Shannon
        }
        for option in range(policies.shape[2]):
            figures[f"options/usage_{option}"] = (experience.option == option).float().mean()
        for name, weight in zip(self.network.interface.by_name, attention.mean(dim=(0, 1)), strict=True):
            figures[f"attention/{name}"] = weight
        return figures


class A2oc(Learner):
    """Harb et al., 2018, in step over the worlds. With one option it is advantage actor-critic, as in A3C and GA3C."""

    returns_end_with_option = True

    def _policy_loss(self, probabilities: Tensor, value: Tensor, played: Experience, targets: Targets) -> Tensor:
        return -(self.network.options.log_chance(probabilities, played.action) * (targets.returns - value)).mean()


class Clipped(Learner):
    def _targets(self, experience: Experience, entropy_bonus: Tensor) -> Targets:
        returns, advantages, _ = super()._targets(experience, entropy_bonus)
        advantages = advantages - self.crew.mean(advantages.mean())
        spread = self.crew.mean(advantages.square().mean()).sqrt().clamp(min=MIN_SPREAD)
        # Scaled with the advantages, the bonus keeps one price in reward. Otherwise it is dearest while returns are
        # pure luck, which holds the policy at guessing, and cheapest later, when exploring is all that is left to do.
        return Targets(returns, advantages / spread, entropy_bonus / spread)

    def _policy_loss(self, probabilities: Tensor, value: Tensor, played: Experience, targets: Targets) -> Tensor:
        ratio = (self.network.options.log_chance(probabilities, played.action) - played.log_chance).exp()
        clipped = ratio.clamp(1 - self.settings.clip, 1 + self.settings.clip)
        return -torch.minimum(ratio * targets.advantages, clipped * targets.advantages).mean()


class Guided(Learner):
    """Copies the driver. In a simulator that is DAgger (Ross et al., 2011), and on recordings behaviour cloning."""

    @cached_property
    def _standing_still(self) -> Tensor:
        """That action, as probabilities."""
        action = self.network.interface.actions.from_twists(np.zeros((1, 3)))
        return self.network.options.shares(torch.tensor(action, dtype=torch.float32, device=self.network.device))

    @cached_property
    def _steps_stood(self) -> Tensor:
        """By each world's driver, up to the end of the last rollout."""
        return torch.zeros(self.settings.worlds, device=self.network.device)

    def _targets(self, experience: Experience, entropy_bonus: Tensor) -> Targets:
        """The advantage of the driver's action is 1, or `rest_weight` where the driver is at rest."""
        returns, _, _ = super()._targets(experience, entropy_bonus)
        advantages = torch.ones_like(returns)
        if self.settings.rest_weight != 1:
            still_shares = (self.network.options.shares(experience.advice) * self._standing_still).sum(dim=-1)
            is_still, stood = still_shares.reshape(*returns.shape, -1).amin(dim=2) > 0.5, self._steps_stood
            for t in range(len(returns)):
                stood.add_(1 + REST_STEPS * experience.reset[t]).mul_(is_still[t])
                advantages[t].masked_fill_(stood > REST_STEPS, self.settings.rest_weight)
        return Targets(returns, advantages, entropy_bonus)

    def _policy_loss(self, probabilities: Tensor, value: Tensor, played: Experience, targets: Targets) -> Tensor:
        shares = self.network.options.shares(played.advice)
        losses = -(shares * (probabilities + 1e-12).log()).flatten(2).sum(dim=2)
        # A change is a share that the action of CHANGE_STEPS before did not have (after Wen et al., 2021).
        before = torch.cat([shares[:1].expand(CHANGE_STEPS, *shares.shape[1:]), shares])[: len(shares)]
        changed = (shares - before).relu().sum(dim=-1).reshape(*losses.shape, -1)
        weights = 1 + self.settings.change_weight * changed.mean(dim=2)
        weights = weights * shares.flatten(2).any(dim=2)  # a step with no advice counts for nothing
        return (weights * targets.advantages * losses).sum() / weights.sum().clamp(min=1) / changed.shape[2]


def make_learner(
    network: Network, settings: LearnerSettings, threads: int = 1, crew: Crew = ALONE, graphs: bool = False
) -> Learner:
    kinds: dict[str, Callable[..., Learner]] = {"a2oc": A2oc, "clipped": Clipped, "guided": Guided}
    return kinds[settings.algorithm](network, settings, threads, crew, graphs)
