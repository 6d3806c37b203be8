"""What a robot's microphone hears: the room, its own motors, and people who speak."""

from __future__ import annotations

import numpy as np

from casl_runtime.sim.rover import sounds
from casl_runtime.sim.rover.synthesis import RATE, STRETCH, Random, gain, level, progress
from casl_runtime.sim.track.words import Utterance, Words

QUIETEST_DB, LOUDEST_DB = -55, -40  # a room's level, under full scale
CROSSFADE = RATE // 10  # samples between two recordings of a room
FADE_IN = np.sin(np.pi / 2 * progress(CROSSFADE))


class Soundscape:
    """`echoes` is the room's frequency response, and `hum` a loop of the motors' sound, against the room's."""

    def __init__(self, random: Random, words: Words, echoes: np.ndarray, hum: np.ndarray) -> None:
        self._random = random
        self._noises = words.noises
        self._adds_echoes = words.is_dry
        self._echoes = echoes
        self._hum = hum
        self._level = gain(random.uniform(QUIETEST_DB, LOUDEST_DB))
        self._ahead = np.zeros(CROSSFADE, np.float32)  # what is yet to be heard. Its end is fading out
        self._heard = 0

    def say(self, utterance: Utterance, over_room_db: float) -> None:
        dry = wet = utterance.samples[:STRETCH]
        if self._adds_echoes:
            wet = np.fft.irfft(np.fft.rfft(dry, STRETCH) * self._echoes)[: len(dry) + RATE // 2]
        self._make(len(wet))
        self._ahead[: len(wet)] += wet * (gain(over_room_db) * np.linalg.norm(dry) / np.linalg.norm(wet))

    def listen(self, samples: int, effort: float) -> np.ndarray:
        """Return the next samples, with the motors working that hard, as int16 [sample, channel]."""
        self._make(samples)
        room, self._ahead = self._ahead[:samples], self._ahead[samples:]
        motors = self._hum[(self._heard + np.arange(samples)) % len(self._hum)] * effort
        self._heard += samples
        return (32767 * self._level * (room + motors)).clip(-32767, 32767).astype(np.int16)[:, None]

    def _make(self, samples: int) -> None:
        while len(self._ahead) < samples + CROSSFADE:
            stretch = self._stretch()
            stretch[:CROSSFADE] *= FADE_IN
            stretch[-CROSSFADE:] *= FADE_IN[::-1]
            self._ahead[-CROSSFADE:] += stretch[:CROSSFADE]
            self._ahead = np.concatenate([self._ahead, stretch[CROSSFADE:]])

    def _stretch(self) -> np.ndarray:
        """Make some more of the room's sound, at unit power."""
        random = self._random
        if not self._noises:
            return sounds.ambience(random, self._echoes).astype(np.float32)
        recorded = self._noises[random.integers(len(self._noises))]()
        start = random.integers(max(len(recorded) - STRETCH, 1))
        stretch = np.resize(recorded[start : start + STRETCH], np.clip(len(recorded), 4 * CROSSFADE, STRETCH))
        return stretch / np.float32(level(stretch))
