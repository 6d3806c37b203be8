"""How much each event sounds like those of a class, judged by all the others: leave-one-out ridge regression."""

from __future__ import annotations

import numpy as np

from casl_training.imitation.ridge import components

COMPONENTS = 256
RIDGE = 0.3  # for features of unit length
LEAST_TYPICAL = 0.4  # of the median member's score
CONSTANT = 0.5  # a feature that every event has, for the intercept


class Likeness:
    def __init__(self, features: np.ndarray) -> None:
        self._mean, self._spread = features.mean(axis=0), features.std(axis=0) + 1e-6
        self._directions = components(self._unit(features), COMPONENTS)
        self._events = self._reduced(features)

    def scores(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return what each event's row of `targets` would be taken for, had it been left out."""
        solved = self._solved(weights)
        leverage = ((self._events * solved.T).sum(axis=1))[:, None]
        return (self._events @ (solved @ targets) - leverage * targets) / (1 - leverage)

    def typical(self, is_member: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Mark the members that sound like the rest. One clatter among thirty "go"s would teach a robot to obey it."""
        scores = self.scores(is_member[:, None] * 1.0, weights)[:, 0]
        return is_member & (scores >= LEAST_TYPICAL * np.median(scores[is_member]))

    def scores_of(self, features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return what other sounds would be taken for."""
        return self._reduced(features) @ (self._solved(weights) @ targets)

    def _solved(self, weights: np.ndarray) -> np.ndarray:
        weighted = self._events.T * weights
        return np.linalg.solve(weighted @ self._events + RIDGE * np.eye(len(weighted)), weighted)

    def _unit(self, features: np.ndarray) -> np.ndarray:
        standard = (features - self._mean) / self._spread
        return standard / (np.linalg.norm(standard, axis=1, keepdims=True) + 1e-6)

    def _reduced(self, features: np.ndarray) -> np.ndarray:
        return np.column_stack([self._unit(features) @ self._directions, np.full(len(features), CONSTANT)])
