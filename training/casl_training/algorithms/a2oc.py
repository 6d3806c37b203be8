"""The advantage option-critic with a deliberation cost, as it was published."""

from __future__ import annotations

from torch import Tensor

from casl_training.algorithms.base import Learner, Targets
from casl_training.collection.rollout import Experience


class A2oc(Learner):
    """A2OC (Harb et al., 2018), in step over the worlds. With one option it is A3C's actor-critic."""

    returns_end_with_option = True

    def _policy_loss(self, probabilities: Tensor, value: Tensor, experience: Experience, targets: Targets) -> Tensor:
        log_prob = self.network.options.log_prob(probabilities, experience.action)
        return -(log_prob * (targets.returns - value)).mean()
