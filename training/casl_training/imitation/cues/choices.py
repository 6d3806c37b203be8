"""Finds the moments at which the driver chose one way or another, where the eyes alone cannot tell which: forks.

The driver is in one of a few modes, and each adds its own term to what the eyes predict. Every prediction is of steps
that it was not fitted to, or any modes would seem to explain the driving.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from casl_training.imitation.ridge import FOLDS, FoldedRidge, components, mode_shares

SIGHT_COMPONENTS = 96
RIDGE = 3.0  # for features of unit length
FOLD_S = 15.0  # the driving is dealt out among the folds, so many seconds at a time
SLOT_S = 0.5  # within which the mode does not change
INDEPENDENT_S = 0.7  # a driver's errors are alike for about this long, and count as one
SWITCH_S = 30.0  # between two draws of the mode, on average
TELLING, DECISIVE = 0.3, 3.0  # log-odds for one mode over the next: of a slot, and of a choice
PAUSE_SLOTS = 3  # that tell nothing, between two choices of one mode
LEAST_GAIN, LEAST_CERTAINTY = 0.03, 2.0  # the share of the error that a further mode must remove, and its t statistic


@dataclass(frozen=True)
class Driving:
    """The steps at which the robot moved, one demonstration after another."""

    sights: np.ndarray  # [step, feature]
    commands: np.ndarray  # [step, axis], as shares of the top speeds
    times_s: np.ndarray  # on the events' timeline
    rate_hz: float


class ChoiceModel:
    def __init__(self, driving: Driving) -> None:
        self._independent_steps = INDEPENDENT_S * driving.rate_hz
        slots, self._slots = np.unique(driving.times_s // SLOT_S, return_inverse=True)
        self._slot_times_s = slots * SLOT_S
        self._kept = np.exp(-np.diff(self._slot_times_s) / SWITCH_S)
        self._blocks = (np.arange(len(driving.commands)) / (FOLD_S * driving.rate_hz)).astype(int)
        self._folds = [np.flatnonzero(self._blocks % FOLDS == fold) for fold in np.unique(self._blocks % FOLDS)]
        sights = driving.sights - driving.sights.mean(axis=0)
        sights = sights @ components(sights, SIGHT_COMPONENTS) if sights.size else sights
        sights /= np.sqrt(np.square(sights).sum(axis=1).mean()) + 1e-9
        self._sights = np.column_stack([sights, np.ones(len(sights))])
        self._commands = driving.commands - driving.commands.mean(axis=0)

    def choices_s(self, axis: int, beliefs: np.ndarray) -> list[np.ndarray]:
        """Return, for each mode, when it was chosen along that axis. `beliefs` is a guess at them, as [step, mode]."""
        commands = self._commands[:, [axis]]
        errors = np.square(commands - self._predicted(commands, beliefs)[..., 0])
        costs = errors / ((errors * beliefs).sum(axis=1).mean() + 1e-6) / (2 * self._independent_steps)
        return self._choices_s(-np.column_stack([np.bincount(self._slots, each) for each in costs.T]))

    def errors(self, modes: np.ndarray) -> np.ndarray:
        """Return the squared error at each step, given the mode at each."""
        predictions = self._predicted(self._commands, np.eye(modes.max() + 1)[modes])
        return np.square(self._commands - predictions[np.arange(len(modes)), modes]).sum(axis=1)

    def is_gain(self, before: np.ndarray, after: np.ndarray) -> bool:
        gains = np.bincount(self._blocks, before - after)
        is_certain = gains.sum() > LEAST_CERTAINTY * gains.std() * np.sqrt(len(gains))
        return bool(is_certain and gains.sum() > LEAST_GAIN * before.sum())

    def first_guess(self, axis: int, modes: int) -> np.ndarray:
        """Guess each step's mode by which way the driver leant, where the eyes are usually in doubt."""
        commands = self._commands[:, [axis]]
        one_mode = np.ones((len(commands), 1))
        residuals = commands - self._predicted(commands, one_mode)[:, 0]
        doubt = self._predicted(np.square(residuals), one_mode)[:, 0].clip(0)
        lean = np.bincount(self._slots, (residuals * doubt)[:, 0])
        lean = (lean / (np.percentile(abs(lean), 90) + 1e-12)).clip(-1, 1)
        return self._smoothed(_softmax(-np.square(lean[:, None] - np.linspace(-1, 1, modes))))[self._slots]

    def _predicted(self, targets: np.ndarray, beliefs: np.ndarray) -> np.ndarray:
        """Return [step, mode, axis]: each fold's targets, as a ridge regression on the other folds has them."""
        usual = beliefs.mean(axis=0)
        shares, pure = mode_shares(beliefs, usual), mode_shares(np.eye(len(usual)), usual)
        regression = FoldedRidge()
        for fold, steps in enumerate(self._folds):
            regression.add(fold, self._sights[steps], shares[steps], targets[steps])
        predictions = np.zeros((len(targets), len(usual), targets.shape[1]))
        for fold, steps in enumerate(self._folds):
            terms = self._sights[steps] @ regression.weights(RIDGE, without=fold)
            predictions[steps] = np.einsum("mt,tsa->sma", pure, terms)
        return predictions

    def _smoothed(self, likelihoods: np.ndarray) -> np.ndarray:
        """Return each slot's probability of each mode, by the forward-backward algorithm."""

        def passed(evidence: np.ndarray, kept: np.ndarray) -> np.ndarray:
            priors = np.full_like(evidence, 1 / evidence.shape[1])
            for slot, share in enumerate(kept):
                belief = priors[slot] * evidence[slot]
                priors[slot + 1] += share * (belief / belief.sum() - priors[slot + 1])
            return priors

        both_ways = passed(likelihoods, self._kept) * passed(likelihoods[::-1], self._kept[::-1])[::-1]
        return _normalised(both_ways * likelihoods)

    def _choices_s(self, evidence: np.ndarray) -> list[np.ndarray]:
        ranked = np.sort(evidence, axis=1)
        margins = ranked[:, -1] - ranked[:, -2]
        slots = np.flatnonzero(margins > TELLING)
        modes, times_s = evidence.argmax(axis=1)[slots], self._slot_times_s[slots]
        is_first = (np.diff(modes, prepend=-1) != 0) | (np.diff(times_s, prepend=-np.inf) > PAUSE_SLOTS * SLOT_S)
        is_decisive = np.bincount(is_first.cumsum(), margins[slots])[1:] > DECISIVE
        modes, times_s = modes[is_first][is_decisive], times_s[is_first][is_decisive]
        return [times_s[modes == mode] + SLOT_S for mode in range(evidence.shape[1])]


def _softmax(logits: np.ndarray) -> np.ndarray:
    return _normalised(np.exp(logits - logits.max(axis=1, keepdims=True)))


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=1, keepdims=True)
