"""The synthesised words that casl ships, as further examples: of a cue if it is one of them, or else of other talk.

A detector that has heard few other words obeys them all, and one that has heard few voices misses a stranger's.
"""

from __future__ import annotations

import numpy as np

from casl_runtime.sim.rover.synthesis import RATE
from casl_runtime.sim.track.words import COMMANDS, shipped_clips
from casl_training.imitation.cues.likeness import Likeness
from casl_training.imitation.cues.precursors import LEAST_SCORE
from casl_training.imitation.cues.remix import WHOLE_S, Remixer
from casl_training.pretrained.frozen import FrozenEncoder

LEAST_MATCH = 0.35  # of the cue's own score, that a word's clips must have on average to be taken for it
NEAR_MATCH = 0.95  # of the best word's
PREFERENCE = 1.25
NOISE_SHARE = 0.05  # added to a clip while it is matched, since an event is never heard in silence


class Vocabulary:
    def __init__(self, ears: FrozenEncoder, remixer: Remixer) -> None:
        self.texts = np.array([text for text, _ in shipped_clips()])
        self.clips = [remixer.padded(clip, RATE) for _, clip in shipped_clips()]
        windows = (remixer.plain(clip, sum(WHOLE_S) / 2) for clip in self.clips)
        self._features = ears.encode_all(_with_noise(window, remixer.noise()) for window in windows)

    def likenesses(self, likeness: Likeness, is_cue: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        """Return how much each word sounds like those events, where 1 is as much as they sound like one another."""
        targets = is_cue[:, None] * 1.0
        scores = likeness.scores_of(self._features, targets, weights)[:, 0]
        typical = np.fmax(np.median(likeness.scores(targets, weights)[is_cue]), LEAST_SCORE)
        return {str(text): scores[self.texts == text].mean() / typical for text in np.unique(self.texts)}


def matches(likenesses: dict[str, float]) -> list[str]:
    """Return the word that a cue is taken for, if any, and then those that it may as well be.

    A synthesised "gold" can be nearer to a person's "go" than a synthesised "go" is, so a command is preferred.
    """
    best = max(likenesses, key=lambda text: likenesses[text] * (PREFERENCE if text in COMMANDS else 1))
    if likenesses[best] < LEAST_MATCH:
        return []
    return [best, *(text for text in likenesses if likenesses[text] >= NEAR_MATCH * likenesses[best])]


def _with_noise(window: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return window + noise * np.float32(NOISE_SHARE * window.std() / (noise.std() + 1e-9))
