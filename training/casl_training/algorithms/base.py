"""What every learner shares: returns, the value and termination losses, minibatches and the optimisers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from casl_training.algorithms.muon import Muon
from casl_training.collection.rollout import Experience, Rollout
from casl_training.collection.vector_env import parts
from casl_training.memory import State
from casl_training.models.network import Network, Readings
from casl_training.models.options import Heads, pick
from casl_training.settings import LearnerSettings
from casl_training.system import gpu
from casl_training.system.replicas import ALONE, Replicas


class Targets(NamedTuple):
    returns: Tensor
    advantages: Tensor
    entropy_bonus: Tensor


def lambda_returns(experience: Experience, settings: LearnerSettings, ends_with_option: bool = False) -> Tensor:
    """G_t = r_t + discount * ((1 - lambda) * future_t + lambda * (G_{t+1} - c * switched_{t+1})).

    Where the episode or the rollout ends there is no G_{t+1}, and the whole weight goes to the future's value.
    """
    returns = experience.reward + settings.discount * experience.future
    switched = experience.switched[1:]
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


class Learner(ABC):
    """Updates a network from rollouts. An algorithm gives its `_policy_loss`, and may change the `_targets`."""

    returns_end_with_option = False

    def __init__(
        self,
        network: Network,
        settings: LearnerSettings,
        threads: int = 1,
        replicas: Replicas = ALONE,
        graphs: bool = False,
    ) -> None:
        self.network = network
        self.settings = settings
        self.replicas = replicas
        self._threads = threads
        # Each takes its share of a minibatch right through the network. PyTorch's own threads would meet after every
        # layer, and gain half as much.
        pool = ThreadPoolExecutor(threads, "casl-learner", torch.set_flush_denormal, (True,))
        self._map = pool.map if threads > 1 else map
        self._weights = list(network.parameters())
        hidden = {each for each in self._weights if each.dim() > 1} - {network.options.heads.weight}
        by_muon = [each for each in self._weights if each in hidden and settings.optimiser == "muon"]
        plain = [each for each in self._weights if each not in set(by_muon)]
        # A tensor, so that a CUDA graph sees it change.
        rate = torch.zeros((), device=network.device)
        on_gpu = network.device.type == "cuda"
        adam = torch.optim.Adam([{"params": plain, "lr": rate}], eps=1e-5, fused=True, capturable=on_gpu)
        self.optimisers: list[torch.optim.Optimizer] = [adam, Muon(by_muon, rate)] if by_muon else [adam]
        self._losses = replicas.synchronised(network, self.losses)
        on_device = gpu.replayed if graphs and replicas is ALONE else gpu.plain
        self._learn = on_device(self._update, network.device)

    def _targets(self, experience: Experience, entropy_bonus: Tensor) -> Targets:
        returns = lambda_returns(experience, self.settings, self.returns_end_with_option)
        return Targets(returns, returns - experience.value, entropy_bonus)

    @abstractmethod
    def _policy_loss(self, probabilities: Tensor, value: Tensor, experience: Experience, targets: Targets) -> Tensor:
        """Return the loss, given the network's present probabilities and Q under the option that was followed."""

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
            return self.replicas.gradients(share, self._weights), losses, heads, attention

        # VectorEnv are independent, so shuffling them would gain little, and would copy every reading.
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
        self, readings: Readings, state: State, experience: Experience, targets: Targets
    ) -> tuple[dict[str, Tensor], Heads, Tensor]:
        heads, attention = self.network.unroll(
            readings, state, self.network.forgets(experience.reset, experience.last_option)
        )
        probabilities = heads.logits_under(experience.option).softmax(dim=-1)
        value = pick(heads.values, experience.option)
        losses = {
            "policy": self._policy_loss(probabilities, value.detach(), experience, targets),
            "value": 0.5 * (targets.returns - value).square().mean(),
            "entropy": -targets.entropy_bonus * entropy(probabilities),
        }
        if self.network.options.count > 1 and not self.network.latch:
            losses["termination"] = termination_loss(heads, experience.last_option, experience.reset, self.settings)
        if self.network.attention.score:
            losses["attention_entropy"] = -self.settings.attention_entropy * entropy(attention)
        return losses, heads, attention

    @torch.no_grad()
    def _behaviour(self, experience: Experience, heads: Heads, attention: Tensor) -> dict[str, Tensor]:
        """Return figures that show options collapsing, which they do by becoming unused, one step long or alike."""
        policies = heads.logits.softmax(dim=-1)
        figures = {
            "policy/entropy": entropy(policies),
            "options/duration": 1 / (experience.switched | experience.reset).float().mean().clamp(min=1e-6),
            "options/divergence": entropy(policies.mean(dim=2)) - entropy(policies),  # Jensen-Shannon
        }
        for option in range(policies.shape[2]):
            figures[f"options/usage_{option}"] = (experience.option == option).float().mean()
        for name, weight in zip(self.network.attended, attention.mean(dim=(0, 1)), strict=True):
            figures[f"attention/{name}"] = weight
        return figures
