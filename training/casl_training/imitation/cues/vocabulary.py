"""The synthesised words that casl ships, as further examples: of a cue if it is one of them, or else of other talk.

A detector that has heard few other words obeys them all, and one that has heard few voices misses a stranger's.
"""

from __future__ import annotations

import numpy as np

from casl_runtime.sim.rover.synthesis import RATE
from casl_runtime.sim.track.words import shipped_clips
from casl_training.imitation.cues.likeness import Likeness
from casl_training.imitation.cues.remix import WHOLE_S, Remixer
from casl_training.pretrained.frozen import FrozenEncoder

LEAST_MATCH = 0.35  # of the cue's own score, that a word's clips must have on average to be taken for it
NEAR_MATCH = 0.9  # of the best word's. One so near may as well be the cue, and is no example of anything
NOISE_SHARE = 0.05  # added to a clip while it is matched, since an event is never heard in silence


class Vocabulary:
    def __init__(self, ears: FrozenEncoder, remixer: Remixer) -> None:
        self.texts = np.array([text for text, _ in shipped_clips()])
        self.clips = [remixer.padded(clip, RATE) for _, clip in shipped_clips()]
        windows = (remixer.plain(clip, np.mean(WHOLE_S)) for clip in self.clips)
        self._features = ears.encode_all(_with_noise(window, remixer.noise()) for window in windows)

    def matches(self, likeness: Likeness, is_cue: np.ndarray, weights: np.ndarray) -> list[str]:
        """Return the word that those events sound like, and then any that do nearly as much."""
        targets = is_cue[:, None] * 1.0
        scores = likeness.scores_of(self._features, targets, weights)[:, 0]
        means = {str(text): scores[self.texts == text].mean() for text in np.unique(self.texts)}
        best = max(means.values())
        if best < LEAST_MATCH * np.median(likeness.scores(targets, weights)[is_cue]):
            return []
        return sorted((text for text in means if means[text] >= NEAR_MATCH * best), key=lambda text: -means[text])


def _with_noise(window: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return window + noise * np.float32(NOISE_SHARE * window.std() / (noise.std() + 1e-9))
