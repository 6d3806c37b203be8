"""Finds sounds that change how the driver drives for a while, as "left" does at the next fork."""

from __future__ import annotations

import numpy as np

from casl_training.imitation.cues.choices import ChoiceModel, Driving
from casl_training.imitation.cues.precursors import Precursor, Timeline, find_precursor

MOST_MODES = 4
ROUNDS = 3
LONGEST_LAG_S = 6.0  # from a word to the choice that it names


def find_modes(driving: Driving, timeline: Timeline) -> list[Precursor]:
    """Return each mode's cue, or none. Modes are added for as long as they make the driving more predictable."""
    model = ChoiceModel(driving)
    segments = np.searchsorted(timeline.times_s, driving.times_s)
    found: list[Precursor] = []
    errors = model.errors(np.zeros(len(segments), int))
    for count in range(2, MOST_MODES + 1):
        for axis in range(driving.commands.shape[1]):
            beliefs = model.first_guess(axis, count)
            # The choices show which sounds are cues, and the cues then show the choices more clearly.
            for _ in range(ROUNDS):
                cues = _cues_of(model.choices_s(axis, beliefs), timeline)
                beliefs = np.eye(count)[latched(_classes_of(cues))[segments]]
            if all(cue.is_certain for cue in cues):
                with_cues = model.errors(latched(_classes_of(cues))[segments])
                if model.is_gain(errors, with_cues):
                    found, errors = cues, with_cues
        if count > 2 and len(found) < count:  # three modes are tried even if two fail, since both may be mixtures
            break
    return found


def _cues_of(choices_s: list[np.ndarray], timeline: Timeline) -> list[Precursor]:
    return [
        find_precursor(timeline, own_s, LONGEST_LAG_S, np.hstack([each for each in choices_s if each is not own_s]))
        for own_s in choices_s
    ]


def _classes_of(cues: list[Precursor]) -> np.ndarray:
    """Return the number of the cue that each event is likeliest to be, from 1, or 0 for none."""
    strengths = np.column_stack([2 * each.is_cue + each.is_doubtful for each in cues])
    return np.where(strengths.any(axis=1), strengths.argmax(axis=1) + 1, 0)


def latched(classes: np.ndarray) -> np.ndarray:
    """Return the mode before the first event and after each, given their classes."""
    classes = np.append(1, classes)
    return classes[np.maximum.accumulate(np.arange(len(classes)) * (classes > 0))] - 1
