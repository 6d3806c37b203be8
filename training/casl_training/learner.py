"""A recurrent option-critic with clipped updates: A2OC's heads and termination loss, with PPO's ratio."""

from __future__ import annotations

import torch
from torch import Tensor

from casl_training.network import Network
from casl_training.options import Heads, pick
from casl_training.rollout import Experience, Rollout
from casl_training.settings import LearnerSettings

MIN_SPREAD = 1e-3  # of advantages, where the largest reward is 1


def lambda_returns(experience: Experience, settings: LearnerSettings) -> Tensor:
    """G_t = r_t + discount * ((1 - lambda) * future_t + lambda * (G_{t+1} - c * switched_{t+1})).

    Where the episode or the rollout ends there is no G_{t+1}, and the whole weight goes to the future's value.
    """
    returns = experience.reward + settings.discount * experience.future
    for t in reversed(range(len(returns) - 1)):
        onward = returns[t + 1] - settings.deliberation_cost * experience.switched[t + 1]
        surprise = torch.where(experience.reset[t + 1], 0.0, onward - experience.future[t])
        returns[t] += settings.discount * settings.trace_decay * surprise
    return returns


def termination_loss(heads: Heads, last_option: Tensor, reset: Tensor, settings: LearnerSettings) -> Tensor:
    """beta(s', o) * (Q(s', o) - V(s') + c + margin), where s' is the state that option o led to."""
    advantage = (pick(heads.values, last_option) - heads.state_value).detach()
    price = advantage + settings.deliberation_cost + settings.termination_margin
    return (pick(heads.terminations, last_option) * price * ~reset).mean()


def entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp(min=1e-12).log()).sum(dim=-1).mean()


class Learner:
    def __init__(self, network: Network, settings: LearnerSettings) -> None:
        self.network, self.settings = network, settings
        self.optimiser = torch.optim.Adam(network.parameters(), settings.learning_rate, eps=1e-5, fused=True)

    def update(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        """Learn from one rollout. `remaining` falls from 1 to 0 over the run. Returns figures to log."""
        settings, experience = self.settings, rollout.experience
        self.optimiser.param_groups[0]["lr"] = settings.learning_rate * remaining
        returns = lambda_returns(experience, settings)
        advantages = returns - experience.value
        spread = advantages.std(correction=0).clamp(min=MIN_SPREAD)
        advantages = (advantages - advantages.mean()) / spread
        # Scaled with the advantages, the bonus keeps one price in reward. Otherwise it is dearest while returns are
        # pure luck, which holds the policy at guessing, and cheapest later, when exploring is all that is left to do.
        bonus = settings.entropy * remaining / spread
        for _ in range(settings.epochs):
            for worlds in torch.randperm(settings.worlds).chunk(settings.minibatches):
                played = Experience(*(tensor[:, worlds] for tensor in experience))
                heads, attention = self.network.unroll(
                    {name: readings.index_select(1, worlds) for name, readings in rollout.readings.items()},
                    {name: tensor[worlds] for name, tensor in rollout.first_state.items()},
                    played.reset,
                )
                losses = self._losses(heads, attention, played, returns[:, worlds], advantages[:, worlds], bonus)
                self.optimiser.zero_grad()
                torch.stack(list(losses.values())).sum().backward()
                torch.nn.utils.clip_grad_norm_(self.network.parameters(), settings.max_gradient_norm, foreach=True)
                self.optimiser.step()
        figures = {f"loss/{name}": loss.item() for name, loss in losses.items()}
        return figures | self._behaviour(experience, heads, attention)

    def _losses(
        self, heads: Heads, attention: Tensor, played: Experience, returns: Tensor, advantages: Tensor, bonus: Tensor
    ) -> dict[str, Tensor]:
        settings = self.settings
        probabilities = heads.logits_under(played.option).softmax(dim=-1)
        ratio = pick(probabilities, played.action) / played.probability.clamp(min=1e-12)
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        return {
            "policy": -torch.minimum(ratio * advantages, clipped * advantages).mean(),
            "value": 0.5 * (returns - pick(heads.values, played.option)).square().mean(),
            "termination": termination_loss(heads, played.last_option, played.reset, settings),
            "entropy": -bonus * entropy(probabilities),
            "attention_entropy": -settings.attention_entropy * entropy(attention),
        }

    @torch.no_grad()
    def _behaviour(self, experience: Experience, heads: Heads, attention: Tensor) -> dict[str, float]:
        """Options collapse by becoming unused, one step long or alike, so log all three."""
        policies = heads.logits.softmax(dim=-1)
        figures = {
            "options/duration": 1 / (experience.switched | experience.reset).float().mean().clamp(min=1e-6),
            "options/divergence": entropy(policies.mean(dim=-2)) - entropy(policies),  # Jensen-Shannon
        }
        for option in range(policies.shape[-2]):
            figures[f"options/usage_{option}"] = (experience.option == option).float().mean()
        for name, weight in zip(self.network.interface.by_name, attention.mean(dim=(0, 1)), strict=True):
            figures[f"attention/{name}"] = weight
        return {name: figure.item() for name, figure in figures.items()}
