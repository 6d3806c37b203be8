"""Which weights a run's checkpoint holds: the latest, or those that did best in validation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from casl_runtime.sim.base import Episode
from casl_training.models.network import Network


class Review(NamedTuple):
    episodes: list[Episode]  # for the learning curve
    should_save: bool


class KeepLatest:
    """Saves when a checkpoint is due, and at the end. The curve is of the episodes that were collected."""

    def begin(self, network: Network, steps: int, is_resumed: bool) -> None:
        pass

    def review(self, steps: int, episodes: list[Episode], is_checkpoint_due: bool, is_last: bool) -> Review:
        """Judge the weights after an update, or once more as the run ends, however it does."""
        return Review(episodes, is_checkpoint_due or is_last)


class KeepScored(KeepLatest):
    """Scores the weights every so many steps and at the end, and saves them each time. The curve is of the scores."""

    def __init__(self, score: Callable[[Network], float], every_steps: int) -> None:
        self._score = score
        self._every_steps = every_steps

    def begin(self, network: Network, steps: int, is_resumed: bool) -> None:
        self._network = network
        self._validated_steps = steps
        self._has_scored = is_resumed

    def review(self, steps: int, episodes: list[Episode], is_checkpoint_due: bool, is_last: bool) -> Review:
        is_due = steps // self._every_steps > self._validated_steps // self._every_steps
        is_unscored = steps > self._validated_steps or not self._has_scored
        if not (is_due or (is_last and is_unscored)):
            return Review([], should_save=False)
        score = self._score(self._network)
        self._validated_steps = steps
        self._has_scored = True
        return Review([Episode(score, None)], should_save=True)


class KeepBest(KeepScored):
    """Saves only the weights whose score beats all before."""

    def begin(self, network: Network, steps: int, is_resumed: bool) -> None:
        super().begin(network, steps, is_resumed)
        self._best = self._score(network) if is_resumed else -math.inf

    def review(self, steps: int, episodes: list[Episode], is_checkpoint_due: bool, is_last: bool) -> Review:
        review = super().review(steps, episodes, is_checkpoint_due, is_last)
        is_best = review.should_save and review.episodes[0].total_reward >= self._best
        if is_best:
            self._best = review.episodes[0].total_reward
        return review._replace(should_save=is_best)
