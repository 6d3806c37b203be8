"""The rover's microphone: a room's sound, the motors and the whistles, mixed a step at a time."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from casl_runtime.contract import AudioSensor
from casl_runtime.sim.rover import sounds
from casl_runtime.sim.rover.sounds import LOOP, RATE

MICROPHONE = AudioSensor(rate_hz=RATE)
STEP, CALL = MICROPHONE.samples, LOOP // 2  # samples in a step, and in a whistle with its lag and echoes
# A whistle that counts is at least NEAR, of full scale, or CLEAR times the room. One that does not is at most FAINT, or
# no louder than the room.
NEAR, FAINT, CLEAR = 10 ** (-34 / 20), 10 ** (-38 / 20), 10
NAMED_AFTER = round(0.27 * RATE)  # samples of a whistle that tell it from a chirp


class Microphones:
    def __init__(self, worlds: int) -> None:
        self._loops, self._calls, self._hums = (np.zeros((worlds, n + STEP), np.float32) for n in (LOOP, CALL, 0))
        self._loop_at, self._call_at, self._named_at, self._band, self._jitter = np.zeros((5, worlds), int)
        self._level, self._swell, self._is_steady = np.zeros((3, worlds), np.float32)
        self._rooms = np.zeros((worlds, CALL // 2 + 1), np.complex64)

    def furnish(self, random: np.random.Generator, row: int) -> None:
        room = sounds.room(random)
        loop = np.fft.irfft(sounds.unit(sounds.ambience(random) * room))
        self._level[row], self._swell[row] = 10 ** random.uniform(-3.1, -1), 0
        self._is_steady[row], self._jitter[row] = random.random() < 0.5, random.choice([0, 0, 160])
        if self._is_steady[row] and random.random() < 0.7:  # a far whistle or a piccolo, which is meant for no one
            self._level[row] = 10 ** random.triangular(-2.8, -2.3, -1)
            for start in np.arange(random.integers(1, 4)) * 20_000 + random.integers(8_000):
                far = sounds.whistle(random, int(random.integers(2)))
                gain = min(10 ** (random.triangular(-8, 7, 9) / 20), max(FAINT / self._level[row], 1))
                loop[start : start + len(far)] += far * (gain / far.std())
        self._loops[row, :LOOP], self._loops[row, LOOP:], self._rooms[row] = loop, loop[:STEP], room[::2]
        self._hums[row] = sounds.hum(random, STEP) * 10 ** random.uniform(-1.5, 0)
        self._loop_at[row], self._call_at[row], self._band[row] = random.integers(LOOP), CALL, -1

    def whistle(self, random: np.random.Generator, row: int, band: int) -> None:
        """It begins within the next step, and is heard up to 0.15 s late."""
        dry, delay = sounds.whistle(random, band), random.integers(STEP) + random.integers(round(0.15 * RATE))
        wet = np.fft.irfft(np.fft.rfft(dry, CALL) * self._rooms[row])
        over_the_room = 10 ** (random.triangular(6, 9, 36) / 20 + self._swell[row]) + self._hums[row].std()
        over_the_room = max(over_the_room, min(NEAR / self._level[row], CLEAR))
        gain = min(over_the_room, 0.6 / self._level[row]) / wet[: len(dry)].std()
        self._calls[row, :delay], self._calls[row, delay:CALL] = 0, gain * wet[: CALL - delay]
        self._call_at[row], self._named_at[row], self._band[row] = 0, delay + NAMED_AFTER, band

    def named(self) -> np.ndarray:
        """The band of each world's last whistle, once enough of it has been heard. Until then, -1."""
        return np.where(self._call_at + STEP >= self._named_at, self._band, -1)

    def pass_time(self, random: np.random.Generator) -> None:
        """Live windows overlap or skip a little, and a room grows louder and quieter."""
        passed = STEP + random.integers(-self._jitter, self._jitter + 1)
        self._loop_at, self._call_at = (self._loop_at + passed) % LOOP, np.minimum(self._call_at + passed, CALL)
        self._swell += (random.normal(0, 0.04, len(passed)) - 0.02 * self._swell) * (1 - self._is_steady)

    def listen(self, rows: np.ndarray, effort: np.ndarray) -> np.ndarray:
        """The last step's sound, with the motors working that hard."""
        mixed = (
            sliding_window_view(self._loops, STEP, axis=1)[rows, self._loop_at[rows]] * 10 ** self._swell[rows, None]
        )
        mixed += sliding_window_view(self._calls, STEP, axis=1)[rows, self._call_at[rows]]
        mixed += self._hums[rows] * effort[:, None].astype(np.float32)
        mixed *= 32767 * self._level[rows, None]
        return mixed.clip(-32767, 32767, mixed).astype(np.int16)[..., None]
