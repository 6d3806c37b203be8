"""Finds the sound that comes before some changes in the driving, such as the starts.

Of the events before each change, one at most is the cue, and it is the one that sounds like those before the others.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from casl_training.imitation.cues.likeness import Likeness

# From a cue's centre to the change. A later sound may be the motors' answer, so it can only be a cue by its likeness.
SHORTEST_LAG_S, LATE_S = -0.15, -0.8
ROUNDS = 4
FAINTER_DB = 10
TYPICAL_PERCENTILE = 60  # of the best score before each change
# Shares of the score of a typical cue.
FAINTEST, DOUBTFUL, CLEAR = 0.15, 0.4, 0.5
LEAST_SCORE = 0.1
FEWEST, LEAST_SHARE = 3, 0.3  # of the changes, that must follow a clear cue
LEAST_OBEYED = 0.4  # of the clear cues, that a change must follow
MOST_CHANCE = 1e-3  # that so many would, were the sound nothing to do with them


@dataclass(frozen=True)
class Timeline:
    """All the events."""

    times_s: np.ndarray  # in order, with a long gap between two demonstrations
    rises_db: np.ndarray
    likeness: Likeness
    duration_s: float  # without those gaps

    def before(self, changes_s: np.ndarray, shortest_s: float, longest_s: float) -> list[np.ndarray]:
        """Return the events that come so long before each change, for the changes that have any."""
        spans = np.searchsorted(self.times_s, changes_s[:, None] - (longest_s, shortest_s))
        return [np.arange(first, last) for first, last in spans if last > first]

    def marked(self, groups: list[np.ndarray]) -> np.ndarray:
        return np.isin(np.arange(len(self.times_s)), np.hstack([[], *groups]))

    def loudest(self, groups: list[np.ndarray]) -> np.ndarray:
        """Mark the events that are not much fainter than another in their group."""
        rises_db = self.rises_db
        return self.marked([group[rises_db[group] > rises_db[group].max() - FAINTER_DB] for group in groups])


class Precursor(NamedTuple):
    is_cue: np.ndarray  # for each event
    is_doubtful: np.ndarray  # it sounds like one, but nothing changed, as when "go" is said twice
    changes: int
    is_certain: bool  # the changes follow it far more often than by chance


def find_precursor(
    timeline: Timeline, changes_s: np.ndarray, longest_lag_s: float, rivals_s: np.ndarray | None = None
) -> Precursor:
    """`rivals_s` are changes of other kinds, if any of these may be mistaken. What comes before both is no cue."""
    before = timeline.before(changes_s, SHORTEST_LAG_S, longest_lag_s)
    near = timeline.before(changes_s, LATE_S, longest_lag_s)
    is_apart = ~timeline.marked(near)
    nothing = Precursor(timeline.marked([]), timeline.marked([]), len(changes_s), is_certain=False)
    if len(before) < FEWEST:
        return nothing

    targets = timeline.loudest(before) * 1.0
    weights = is_apart | (targets > 0)
    needed = np.where(timeline.marked(before), FAINTEST, CLEAR)
    if rivals_s is not None:
        rival_share = len(changes_s) / max(len(rivals_s), 1)
        targets -= rival_share * timeline.loudest(timeline.before(rivals_s, SHORTEST_LAG_S, longest_lag_s))
        needed[:] = CLEAR
    for _ in range(ROUNDS):
        scores = timeline.likeness.scores(targets[:, None], weights)[:, 0]
        typical = np.percentile([scores[group].max() for group in before], TYPICAL_PERCENTILE)
        if typical <= 0:
            return nothing
        is_cue = timeline.marked([group[scores[group].argmax()] for group in near]) & (scores > needed * typical)
        is_doubtful = ~is_cue & (scores > DOUBTFUL * typical)
        targets, weights = is_cue * 1.0, ~is_doubtful | (is_apart & (scores < typical))

    is_clear = scores > CLEAR * typical
    followed = sum(is_clear[group].any() for group in before)
    clear_per_s = max(is_clear.sum(), 1) / timeline.duration_s
    chance = _binomial_tail(followed, len(changes_s), -math.expm1(-clear_per_s * (longest_lag_s - SHORTEST_LAG_S)))
    is_usual = followed >= max(FEWEST, LEAST_SHARE * len(changes_s))
    is_obeyed = np.sum(is_clear & ~is_apart) >= LEAST_OBEYED * is_clear.sum()
    is_certain = typical > LEAST_SCORE and is_usual and is_obeyed and chance < MOST_CHANCE
    return Precursor(is_cue, is_doubtful, len(changes_s), bool(is_certain))


def _binomial_tail(hits: int, tries: int, chance: float) -> float:
    """Return the probability of at least so many hits."""
    counts = np.arange(1, tries + 1)
    log_ways = np.log((tries + 1 - counts) / counts).cumsum()
    log_odds = counts * math.log(chance) + (tries - counts) * math.log(max(1 - chance, 1e-12))
    return float(np.exp(log_ways + log_odds)[max(hits, 1) - 1 :].sum())
