"""The rover's microphone: a room's sound, the motors and the whistles, mixed a step at a time."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sim.rover import sounds
from casl_runtime.sim.rover.mistakes import CLIP, Mistakes
from casl_runtime.sim.rover.synthesis import RATE, STRETCH, gain, level

MICROPHONE = AudioSensor(rate_hz=RATE)
STEP = MICROPHONE.samples
CALL = STRETCH // 2  # samples in a whistle with its lag and echoes
AHEAD = 10_000  # samples of the room that are always ready, so that a whistle can be set against them
# A whistle that counts is at least 6 dB over the room, and at least NEAR, of full scale. One that does not is at most
# FAINT, or no louder than the room.
NEAR, FAINT = gain(-35), gain(-43)
LOUDEST = 0.6
LONGEST_LAG_S = 0.15
NEAR_MISS_SHARE = 0.45  # of stretches, in practice
# Of stretches. Practice has more, since a sound that is too faint to be a whistle teaches nothing about whistles.
LOUD_SHARE, PRACTICE_LOUD_SHARE = 0.25, 0.55
FAR_SHARE, PRACTICE_FAR_SHARE = 0.2, 0.5  # of everyday stretches, in which someone whistles far away
# A far whistle's least, likeliest and greatest level over the room. Practice goes past the task's, for a margin.
FAR_DB, PRACTICE_FAR_DB = (-15, -3, 0), (-12, 0, 2)
REPLAY_SHARE = 0.2  # of stretches, at most, that are made of the sounds of earlier false starts
SHORTEST = round(sounds.SHORTEST_WHISTLE_S * RATE)
NAMED_AFTER = SHORTEST + STEP  # samples from a whistle's start until the driver is sure of it


class Microphones:
    """Each world has a tape of its room's sound, which is made a stretch at a time and never repeats."""

    def __init__(self, worlds: int, practice: bool) -> None:
        self._near_miss_share = NEAR_MISS_SHARE * practice
        self._loud_share = PRACTICE_LOUD_SHARE if practice else LOUD_SHARE
        self._far_share = PRACTICE_FAR_SHARE if practice else FAR_SHARE
        self._far_db = PRACTICE_FAR_DB if practice else FAR_DB
        self._mistakes = Mistakes()
        self._is_replay = np.zeros(worlds, bool)
        self._tapes = np.zeros((worlds, AHEAD + STRETCH), np.float32)
        self._calls = np.zeros((worlds, CALL + STEP), np.float32)
        self._hums = np.zeros((worlds, STEP), np.float32)
        self._rooms = np.zeros((worlds, STRETCH // 2 + 1), np.complex64)
        self._tape_at, self._call_at, self._named_at, self._band, self._jitter = np.zeros((5, worlds), int)
        self._level = np.zeros(worlds)
        self.is_muted = np.zeros(worlds, bool)

    def furnish(self, random: np.random.Generator, row: int) -> None:
        self._rooms[row] = sounds.room(random)
        self._level[row] = gain(random.uniform(-62, -20))
        self._hums[row] = sounds.hum(random, STEP) * self._level[row] * gain(random.uniform(-30, 0))
        self._jitter[row] = random.choice([0, 0, 160])
        self._tapes[row, AHEAD:] = self._stretch(random, row)
        self._tape_at[row] = AHEAD
        self._call_at[row] = CALL
        self._band[row] = -1

    def whistle(self, random: np.random.Generator, row: int, band: int) -> None:
        """Begin a whistle within the next step. It is heard a little late."""
        dry = sounds.whistle(random, band)
        delay = random.integers(STEP) + random.integers(round(LONGEST_LAG_S * RATE))
        wet = np.fft.irfft(np.fft.rfft(dry, CALL) * self._rooms[row, ::2])
        room = level(self._tapes[row, self._tape_at[row] + delay :][:SHORTEST])
        over_the_room = max(room, self._level[row]) * gain(random.triangular(6, 9, 36)) + level(self._hums[row])
        loudness = min(max(over_the_room, NEAR * gain(random.uniform(0, 6))), LOUDEST)
        self._calls[row, :delay] = 0
        self._calls[row, delay:CALL] = wet[: CALL - delay] * (loudness / level(wet[: len(dry)]))
        self._call_at[row] = 0
        self._named_at[row] = delay + NAMED_AFTER
        self._band[row] = band

    def named(self) -> np.ndarray:
        """Return the band of each world's last whistle, once enough of it has been heard. Until then, -1."""
        return np.where(self._call_at + STEP >= self._named_at, self._band, -1)

    def note_false_start(self, row: int) -> None:
        """Keep what has just been heard, unless it was a whistle or has been kept before."""
        if self._call_at[row] < CALL or self._is_replay[row] or self.is_muted[row]:
            return
        end = max(self._tape_at[row] + 3 * STEP, CLIP)  # with the rest of the sound, which may show what it was
        self._mistakes.keep(self._tapes[row, end - CLIP : end])

    def pass_time(self, random: np.random.Generator) -> None:
        """Move on by a step, give or take a little, as live windows overlap or skip."""
        passed = STEP + random.integers(-self._jitter, self._jitter + 1)
        self._tape_at += passed
        self._call_at = np.minimum(self._call_at + passed, CALL)
        for row in np.flatnonzero(self._tape_at >= STRETCH).tolist():
            self._tapes[row, :AHEAD] = self._tapes[row, STRETCH:]
            self._tapes[row, AHEAD:] = self._stretch(random, row)
            self._tape_at[row] -= STRETCH

    def listen(self, rows: np.ndarray, effort: np.ndarray) -> np.ndarray:
        """Return the last step's sound, with the motors working that hard."""
        mixed = sliding_window_view(self._tapes, STEP, axis=1)[rows, self._tape_at[rows]]
        mixed += sliding_window_view(self._calls, STEP, axis=1)[rows, self._call_at[rows]]
        mixed += self._hums[rows] * effort[:, None].astype(np.float32)
        mixed *= np.float32(32767) * ~self.is_muted[rows, None]
        return mixed.clip(-32767, 32767, mixed).astype(np.int16)[..., None]

    def _stretch(self, random: np.random.Generator, row: int) -> np.ndarray:
        """Make more of a room's sound. Now and then it is loud, as when someone speaks right into the microphone."""
        self._is_replay[row] = self._mistakes.are_enough and random.random() < REPLAY_SHARE
        if self._is_replay[row]:
            return self._mistakes.stretch(random)
        is_close = random.random() < self._loud_share
        loudness = gain(random.uniform(-30, -15)) if is_close else self._level[row] * gain(random.normal(0, 3))
        if random.random() < self._near_miss_share:
            return sounds.near_miss(random, self._rooms[row]) * np.float32(loudness)
        stretch = sounds.ambience(random, self._rooms[row]) * np.float32(loudness)
        if random.random() < self._far_share:  # a far whistle or a piccolo, which is meant for no one
            for start in np.arange(random.integers(1, 4)) * 20_000 + random.integers(8_000):
                far = sounds.whistle(random, int(random.integers(2)))
                behind = stretch[start : start + len(far)]
                quietest = min(map(level, np.array_split(behind, len(behind) // STEP)))
                most = max(quietest, FAINT)
                behind += far * (most * gain(random.triangular(*self._far_db)) / level(far))
        return stretch
