"""Each learner by its name in `--learner.algorithm`."""

from __future__ import annotations

from collections.abc import Callable

from casl_training.algorithms.a2oc import A2oc
from casl_training.algorithms.base import Learner
from casl_training.algorithms.dagger import Dagger
from casl_training.algorithms.ppo import Ppo
from casl_training.models.network import Network
from casl_training.settings import LearnerSettings
from casl_training.system.replicas import ALONE, Replicas

LEARNERS: dict[str, Callable[..., Learner]] = {"a2oc": A2oc, "clipped": Ppo, "guided": Dagger}


def make_learner(
    network: Network, settings: LearnerSettings, threads: int = 1, replicas: Replicas = ALONE, graphs: bool = False
) -> Learner:
    return LEARNERS[settings.algorithm](network, settings, threads, replicas, graphs)
