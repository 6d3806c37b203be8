"""Learning from an expert's action at each step: `--learner.algorithm guided`."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from casl_training.algorithms.base import Learner, Targets
from casl_training.collection.rollout import Experience

CHANGE_STEPS = 2
REST_STEPS = 20  # of standing still, after which an expert is at rest and not only pausing


class Dagger(Learner):
    """Copies the expert. In a simulator that is DAgger (Ross et al., 2011), and on recordings behaviour cloning."""

    @cached_property
    def _standing_still(self) -> Tensor:
        return self.network.options.standing_still(self.network.interface.actions)

    @cached_property
    def _steps_stood(self) -> Tensor:
        """The steps for which each world's expert has stood, up to the end of the last rollout."""
        return torch.zeros(self.settings.worlds, device=self.network.device)

    def _targets(self, experience: Experience, entropy_bonus: Tensor) -> Targets:
        """The advantage of the expert's action is 1, or `rest_weight` where the expert is at rest."""
        returns, _, _ = super()._targets(experience, entropy_bonus)
        advantages = torch.ones_like(returns)
        if self.settings.rest_weight != 1:
            still_shares = (self.network.options.shares(experience.expert_action) * self._standing_still).sum(dim=-1)
            is_still = still_shares.reshape(*returns.shape, -1).amin(dim=2) > 0.5
            stood = self._steps_stood
            for t in range(len(returns)):
                stood.add_(1 + REST_STEPS * experience.reset[t]).mul_(is_still[t])
                advantages[t].masked_fill_(stood > REST_STEPS, self.settings.rest_weight)
        return Targets(returns, advantages, entropy_bonus)

    def _policy_loss(self, probabilities: Tensor, value: Tensor, experience: Experience, targets: Targets) -> Tensor:
        shares = self.network.options.shares(experience.expert_action)
        losses = -(shares * (probabilities + 1e-12).log()).flatten(2).sum(dim=2)
        if self.settings.mean_weight and self.network.options.is_continuous:
            levels = torch.linspace(-1, 1, shares.shape[-1], device=shares.device)
            losses = losses + self.settings.mean_weight * ((probabilities - shares) @ levels).square().sum(dim=2)
        # A change is a share that the action of CHANGE_STEPS before did not have (after Wen et al., 2021).
        before = torch.cat([shares[:1].expand(CHANGE_STEPS, *shares.shape[1:]), shares])[: len(shares)]
        changed = (shares - before).relu().sum(dim=-1).reshape(*losses.shape, -1)
        weights = 1 + self.settings.change_weight * changed.mean(dim=2)
        weights = weights * shares.flatten(2).any(dim=2)  # a step with no expert's action counts for nothing
        return (weights * targets.advantages * losses).sum() / weights.sum().clamp(min=1) / changed.shape[2]
