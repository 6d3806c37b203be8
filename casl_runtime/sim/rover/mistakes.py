"""Hard negative mining: a sound that set the rover off in practice is played again, a little changed.

Such sounds are too rare to learn from as they come, and a large weight on each would drown all else that is learned.
"""

from __future__ import annotations

import numpy as np

from casl_runtime.sim.rover.synthesis import RAMP, STRETCH, Random, gain

CLIPS_IN_A_STRETCH = 4
CLIP = STRETCH // CLIPS_IN_A_STRETCH  # samples, about a second
REPLAYS = 16  # of each clip
FEWEST, MOST = 128, 2048  # replays that wait. With fewer, a clip would be heard many times in a row
PITCH_CHANGE = 0.03  # at most. More could move a beep into a whistle's band
QUIETER_DB = 3  # at most. A louder far whistle could become one that counts


class Mistakes:
    """The clips that are waiting to be played again."""

    def __init__(self) -> None:
        self._clips: list[np.ndarray] = []

    @property
    def are_enough(self) -> bool:
        return len(self._clips) >= FEWEST

    def keep(self, clip: np.ndarray) -> None:
        if len(self._clips) < MOST:
            self._clips += [clip.copy()] * REPLAYS

    def stretch(self, random: Random) -> np.ndarray:
        """Take a few clips at random, and join them."""
        clips = [self._clips.pop(random.integers(len(self._clips))) for _ in range(CLIPS_IN_A_STRETCH)]
        return np.concatenate([_varied(random, clip) for clip in clips])


def _varied(random: Random, clip: np.ndarray) -> np.ndarray:
    speed = 1 + random.uniform(-PITCH_CHANGE, PITCH_CHANGE)
    resampled = np.interp(RAMP[:CLIP] * speed, RAMP[:CLIP], clip, right=0)
    return (resampled * gain(-random.uniform(0, QUIETER_DB))).astype(np.float32)
