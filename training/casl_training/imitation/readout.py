"""A linear readout of a pretrained camera's features: what the driver is likely to do, and a gist of the rest.

Minutes of driving cannot pin a network down on thousands of features, but ridge regression has one best answer. So the
network is given that answer, and learns only how far to trust it, when to stand still and what to remember. In
training, each step's answer comes from a fit to other steps, so it is as often wrong as it will be on the robot
(stacking; Wolpert, 1992).
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from casl_runtime.actuators.wheels import AXES
from casl_training.imitation.columns import Column
from casl_training.imitation.cues.modes import MOST_MODES
from casl_training.imitation.dataset import Demonstration
from casl_training.imitation.features import Features, sample, spread_of
from casl_training.imitation.ridge import FOLDS, FoldedRidge, components, mode_shares

AHEAD_S = ((0.0, 0.0), (0.15, 0.45), (0.5, 1.0))  # the spans over which the mean command is predicted
COMPONENTS, GIST = 384, 16  # of the features: that the regression has, and that the network has too
RIDGES = (1.0, 3.0, 10.0, 30.0)  # for features of unit length. Each prediction has the one that suits it
GIST_NOISE = 0.5  # in units of each component's spread
SAMPLED_STEPS, CHUNK_STEPS = 2000, 1024
TARGETS = len(AHEAD_S) * len(AXES)
PREDICTIONS = (1 + MOST_MODES) * TARGETS  # there is always room for every mode, so that a later run can find more


@dataclass(frozen=True)
class Stretch:
    """Some steps of one fold."""

    steps: Demonstration
    fold: int
    modes: np.ndarray
    targets: np.ndarray  # [step, target], as shares of the top speeds. NaN where the command is unknown

    def views(self, sensor: str) -> np.ndarray:
        """Return [view, step, feature]."""
        column, start = self.steps.columns[sensor], self.steps.start
        assert isinstance(column, Features)
        return np.stack([view[start : start + self.steps.length] for view in column.views])


@dataclass(frozen=True)
class Readout:
    weights: np.ndarray  # [feature, prediction or component]
    without_fold: Sequence[np.ndarray]  # the same, as fitted to the other folds

    @classmethod
    def as_it_was(cls, weights: np.ndarray) -> Readout:
        return cls(weights, [weights] * FOLDS)

    def columns(self, sensor: str, stretches: Sequence[Stretch], features: Collection[Column]) -> dict[Column, Column]:
        """Return what stands for each of a sensor's columns of features."""
        spread = GIST_NOISE * (sample([each.steps for each in stretches], sensor) @ self.weights).std(axis=0)
        spread[:PREDICTIONS] = 0
        values: dict[Column, np.ndarray] = {}
        found: dict[Column, Column] = {}
        for column in features:
            assert isinstance(column, Features)
            plain = column.views[0]
            chunks = [plain[start : start + CHUNK_STEPS] @ self.weights for start in range(0, len(plain), CHUNK_STEPS)]
            values[column] = np.stack([np.concatenate(chunks)] * len(column.views))
            found[column] = replace(column, views=tuple(values[column]), spread=spread)
        for stretch in stretches:
            steps = stretch.steps
            span = slice(steps.start, steps.start + steps.length)
            values[steps.columns[sensor]][:, span] = stretch.views(sensor) @ self.without_fold[stretch.fold]
        return found


def in_folds(
    training: Sequence[Demonstration], modes: Sequence[np.ndarray], top_speeds: np.ndarray, rate_hz: float
) -> list[Stretch]:
    """Each fold is one part of the driving, since neighbouring steps would give one another away."""
    fold_steps = -(-sum(each.length for each in training) // FOLDS)
    stretches, done = [], 0
    for demonstration, its_modes in zip(training, modes, strict=True):
        targets = _coming(demonstration.commands / np.where(top_speeds > 0, top_speeds, 1), rate_hz)
        start = 0
        while start < demonstration.length:
            fold, within = divmod(done + start, fold_steps)
            stop = start + min(fold_steps - within, CHUNK_STEPS)
            stretches.append(Stretch(demonstration.part(start, stop), fold, its_modes[start:stop], targets[start:stop]))
            start = stop
        done += demonstration.length
    return stretches


def fit_readout(sensor: str, stretches: Sequence[Stretch], earlier: np.ndarray | None = None) -> Readout:
    """With the weights of an earlier run, only what they get wrong is fitted, and their gist is kept."""
    seen = sample([each.steps for each in stretches], sensor, SAMPLED_STEPS)
    mean, scale = seen.mean(axis=0), spread_of(seen) * seen.shape[1] ** 0.5
    directions = components((seen - mean) / scale, COMPONENTS) / scale[:, None]
    if earlier is None:
        earlier = np.zeros((len(mean), PREDICTIONS + GIST), np.float32)
        earlier[:, PREDICTIONS:][:, : directions.shape[1]] = directions[:, :GIST]
    regression = _regression(sensor, stretches, mean, directions, earlier)
    best = np.argmax([regression.gain(ridge) for ridge in RIDGES], axis=0)

    def fitted(without: int | None) -> np.ndarray:
        weights = earlier.copy()
        for index in np.unique(best):
            slopes = directions @ regression.weights(RIDGES[index], without)[:, :-1]  # [term, feature, target]
            weights[:, : len(slopes) * TARGETS] += np.hstack(list(slopes * (best == index)))
        return weights

    return Readout(fitted(None), [fitted(fold) for fold in range(FOLDS)])


def _regression(
    sensor: str, stretches: Sequence[Stretch], mean: np.ndarray, directions: np.ndarray, earlier: np.ndarray
) -> FoldedRidge:
    """Its last feature is a constant, for the intercepts, which the network learns again."""
    modes = np.concatenate([each.modes for each in stretches])
    usual_modes = np.bincount(modes) / len(modes)
    usual_targets = np.nanmean(np.concatenate([each.targets for each in stretches]), axis=0)
    regression = FoldedRidge()
    for stretch in stretches:
        if not (is_known := stretch.steps.is_known).any():
            continue
        views = stretch.views(sensor)[:, is_known] - mean
        centred = np.concatenate(views)
        beliefs = np.eye(len(usual_modes))[np.tile(stretch.modes[is_known], len(views))]
        shares = mode_shares(beliefs, usual_modes).astype(np.float32)
        terms = (centred @ earlier[:, : shares.shape[1] * TARGETS]).reshape(*shares.shape, TARGETS)
        targets = np.tile(stretch.targets[is_known] - usual_targets, (len(views), 1))
        residuals = targets - np.einsum("st,sta->sa", shares, terms)
        reduced = np.pad(centred @ directions, ((0, 0), (0, 1)), constant_values=1)
        weight = len(views) ** -0.5  # a step counts once, however many views it has
        regression.add(stretch.fold, weight * reduced, shares, weight * residuals)
    return regression


def _coming(commands: np.ndarray, rate_hz: float) -> np.ndarray:
    """Return the mean command over each span ahead. Where that is not known, the present one stands for it."""
    means = []
    for span_s in AHEAD_S:
        first, last = (round(each * rate_hz) for each in span_s)
        ahead = commands[np.minimum(np.arange(len(commands))[:, None] + np.arange(first, last + 1), len(commands) - 1)]
        means.append(np.where(np.isnan(ahead), commands[:, None], ahead).mean(axis=1))
    return np.hstack(means).astype(np.float32)
