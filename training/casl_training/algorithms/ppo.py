"""An option-critic with PPO's clipped ratio (Schulman et al., 2017): `--learner.algorithm clipped`."""

from __future__ import annotations

import torch
from torch import Tensor

from casl_training.algorithms.base import Learner, Targets
from casl_training.collection.rollout import Experience

MIN_SPREAD = 1e-3  # of advantages


class Ppo(Learner):
    def _targets(self, experience: Experience, entropy_bonus: Tensor) -> Targets:
        returns, advantages, _ = super()._targets(experience, entropy_bonus)
        advantages = advantages - self.replicas.mean(advantages.mean())
        spread = self.replicas.mean(advantages.square().mean()).sqrt().clamp(min=MIN_SPREAD)
        # Scaled with the advantages, the bonus keeps one price in reward. Otherwise it is dearest while returns are
        # pure luck, which holds the policy at guessing, and cheapest later, when exploring is all that is left to do.
        return Targets(returns, advantages / spread, entropy_bonus / spread)

    def _policy_loss(self, probabilities: Tensor, value: Tensor, experience: Experience, targets: Targets) -> Tensor:
        ratio = (self.network.options.log_prob(probabilities, experience.action) - experience.log_prob).exp()
        clipped = ratio.clamp(1 - self.settings.clip, 1 + self.settings.clip)
        return -torch.minimum(ratio * targets.advantages, clipped * targets.advantages).mean()
