"""Windows of sound to teach a detector with: each word at other speeds, in other rooms, and over other noise."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
import soxr

from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sim.rover import sounds
from casl_runtime.sim.rover.synthesis import RATE, curve, gain, level, progress
from casl_training.imitation.cues.events import Event, centre_of, sound_of
from casl_training.imitation.dataset import Demonstration

# How long before a window's end a word's centre lies, when it is whole in the window, and when it is in it at all.
WHOLE_S, PARTLY_S = (0.28, 0.52), (-0.1, 0.95)
MARGIN_S = 1.3  # of sound to each side of a centre, which is enough for any of those
SPEED = 0.15  # the logarithm of the most by which a word is made faster or slower, and higher or lower
COLOUR, COLOUR_KNOTS = 0.5, 8  # the spread of the logarithm of the gain, at so many frequencies
ECHO_SHARE, ECHO_S, ECHO_LEVEL = 0.5, (0.05, 0.5), (0.1, 0.8)
OVER_NOISE_DB = (10, 35)  # of a word's centre
ROOM_SHARE = 0.6  # of the noise that is the recording's own. The rest is synthesised
UNEVEN_SHARE, UNEVEN_DB, MISSING_SHARE = 0.4, (6, 40), 0.6
UNEVEN_ENDS = (0.5, 0.25, 0.25)  # the chances that the quiet part is at the start, at the end, or between
QUIET_DRAWS = 1500
SYNTHESISED_STRETCHES = 100


class Remixer:
    def __init__(
        self, sensor: AudioSensor, demonstrations: Sequence[Demonstration], loud: Sequence[Event], seed: int
    ) -> None:
        """The room's own sound is taken from where none of the `loud` events is heard."""
        self._sensor = sensor
        self._random = random = np.random.default_rng(seed)
        self.margin = round(MARGIN_S * sensor.rate_hz)
        self._rooms = self._quiet_windows(demonstrations, loud)
        stretches = (sounds.ambience(random, sounds.room(random)) for _ in range(SYNTHESISED_STRETCHES))
        self._synthesised = soxr.resample(np.concatenate(list(stretches), dtype=np.float32), RATE, sensor.rate_hz)

    def padded(self, clip: np.ndarray, rate_hz: int) -> np.ndarray:
        """Return a clip of one word as an event's would be: at the sensor's rate, with its centre in the middle."""
        clip = soxr.resample(clip, rate_hz, self._sensor.rate_hz)
        centre = centre_of(clip, self._sensor.rate_hz)
        return np.pad(clip, 2 * self.margin)[centre + self.margin :][: 2 * self.margin]

    def plain(self, clip: np.ndarray, before_end_s: float) -> np.ndarray:
        """Return the window that ends so long after the middle of a clip."""
        end = len(clip) // 2 + round(before_end_s * self._sensor.rate_hz)
        return self._as_input(np.pad(clip[:end], (self._sensor.samples, 0))[-self._sensor.samples :])

    def varied(self, clip: np.ndarray, is_whole: bool) -> np.ndarray:
        random, rate_hz = self._random, self._sensor.rate_hz
        clip = soxr.resample(clip, rate_hz * np.exp(random.uniform(-SPEED, SPEED)), rate_hz, "LQ")
        loudness = level(clip[len(clip) // 2 - rate_hz // 8 :][: rate_hz // 4])
        window = self.plain(clip, random.uniform(*(WHOLE_S if is_whole else PARTLY_S)))[:, 0] / loudness
        noise = self.noise()[:, 0]
        return self._as_input(self._coloured(window) + noise / level(noise) * gain(-random.uniform(*OVER_NOISE_DB)))

    def noise(self) -> np.ndarray:
        random, size = self._random, self._sensor.samples
        if self._rooms and random.random() < ROOM_SHARE:
            return self._rooms[random.integers(len(self._rooms))]
        return self._as_input(self._synthesised[random.integers(len(self._synthesised) - size) :][:size])

    def uneven_noise(self) -> np.ndarray:
        """Return noise of which a part may be quieter, or missing, as when a motor or the microphone starts."""
        random, noise = self._random, self.noise().copy()
        if random.random() < UNEVEN_SHARE:
            cut, other = random.integers(len(noise), size=2)
            start, stop = sorted([cut, random.choice([0, len(noise), other], p=UNEVEN_ENDS)])
            noise[start:stop] *= gain(-random.uniform(*UNEVEN_DB)) * (random.random() > MISSING_SHARE)
        return noise

    def _coloured(self, window: np.ndarray) -> np.ndarray:
        random = self._random
        size = cv2.getOptimalDFTSize((len(window) + round(ECHO_S[1] * self._sensor.rate_hz)) // 2 + 1) * 2
        spectrum = np.fft.rfft(window, size)
        gains = np.exp(curve(random.normal(0, COLOUR, COLOUR_KNOTS), 1024))
        spectrum *= gains[(1023 * np.sqrt(np.arange(len(spectrum)) / len(spectrum))).astype(int)]
        if random.random() < ECHO_SHARE:
            taps = round(random.uniform(*ECHO_S) * min(self._sensor.rate_hz, 2 * RATE))
            echoes = random.standard_normal(taps, np.float32) * np.exp(-6.9 * progress(taps))
            spectrum *= 1 + np.fft.rfft(echoes, size) * (random.uniform(*ECHO_LEVEL) / np.linalg.norm(echoes))
        return np.fft.irfft(spectrum)[: len(window)]

    def _as_input(self, window: np.ndarray) -> np.ndarray:
        return np.repeat(window[:, None], self._sensor.channels, axis=1).astype(np.float32)

    def _quiet_windows(self, demonstrations: Sequence[Demonstration], loud: Sequence[Event]) -> list[np.ndarray]:
        lengths = np.array([each.length for each in demonstrations])
        places, centres = np.array([(each.demonstration, each.centre) for each in loud]).reshape(-1, 2).T
        reach = self._sensor.samples // 2 + self._sensor.rate_hz // 3
        windows = []
        for index in self._random.choice(len(lengths), QUIET_DRAWS, p=lengths / lengths.sum()):
            sound, ends = sound_of(demonstrations[index], self._sensor.name)
            end = int(self._random.choice(ends))
            if not np.any((places == index) & (abs(centres - end + self._sensor.samples // 2) < reach)):
                windows.append(sound.samples(end - self._sensor.samples, end))
        return windows
