"""Events: sounds that rise out of the room's and fall back, as a word, a whistle or a clatter does.

A motor that starts stays loud, so it is no event. That matters, since nothing else foretells a start so well.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from casl_training.imitation.columns import Windows
from casl_training.imitation.dataset import Demonstration

FRAME_S = 0.02
BAND_EDGES_HZ = np.geomspace(150, 6000, 13)
SYLLABLE_S = 0.25  # over which power is averaged. An event's centre is where that is greatest
LONGEST_S = 1.3  # what lasts longer is part of the room's sound
APART_S = 0.4  # of two centres that are nearer, the weaker is part of the stronger
LEAST_RISE_DB = 6.0  # over the room, on average across the bands
MOST_PER_MINUTE = 40  # and then the faintest are left out
CHUNK_FRAMES = 3000


@dataclass(frozen=True)
class Event:
    demonstration: int  # its index
    step: float  # at which its centre was heard
    sound: Windows
    centre: int  # in the sound's samples
    rise_db: float

    def around(self, before: int, after: int) -> np.ndarray:
        return self.sound.samples(self.centre - before, self.centre + after).mean(axis=1)


def sound_of(demonstration: Demonstration, sensor: str) -> tuple[Windows, np.ndarray]:
    """Return the sensor's sound, and the end of each step's window in it."""
    sound = demonstration.columns[sensor]
    assert isinstance(sound, Windows)
    return sound, sound.ends[demonstration.start : demonstration.start + demonstration.length]


def find_events(demonstrations: Sequence[Demonstration], sensor: str, rate_hz: int) -> list[Event]:
    """Return them in order of time."""
    frame = round(FRAME_S * rate_hz)
    events = []
    for index, demonstration in enumerate(demonstrations):
        sound, ends = sound_of(demonstration, sensor)
        frames = (ends[-1] - ends[0]) // frame
        if not frames:
            continue
        chunks = (
            sound.samples(ends[0] + start * frame, ends[0] + min(start + CHUNK_FRAMES, frames) * frame)
            for start in range(0, frames, CHUNK_FRAMES)
        )
        peaks, rises_db = _peaks(np.concatenate([_band_powers(chunk, frame, rate_hz) for chunk in chunks]))
        most = max(round(MOST_PER_MINUTE * frames * FRAME_S / 60), MOST_PER_MINUTE // 4)
        for kept in np.sort(np.argsort(-rises_db)[:most]):
            centre = int(ends[0] + peaks[kept] * frame + frame // 2)
            step = float(np.interp(centre, ends, np.arange(len(ends))))
            events.append(Event(index, step, sound, centre, float(rises_db[kept])))
    return events


def centre_of(clip: np.ndarray, rate_hz: int) -> int:
    """Return the centre of a clip that holds one word."""
    syllable = round(SYLLABLE_S * rate_hz)
    power = cv2.blur(np.pad(clip, syllable)[None] ** 2, (syllable, 1))[0]
    return int(power.argmax()) - syllable


def _band_powers(samples: np.ndarray, frame: int, rate_hz: int) -> np.ndarray:
    spectra = np.fft.rfft(samples.mean(axis=1).reshape(-1, frame) * np.hanning(frame))
    bands = np.digitize(np.fft.rfftfreq(frame, 1 / rate_hz), BAND_EDGES_HZ)
    is_in_band = bands[:, None] == np.arange(1, len(BAND_EDGES_HZ))
    return (abs(spectra) ** 2 @ is_in_band[:, is_in_band.any(axis=0)] + 1e-12).astype(np.float32)


def _peaks(powers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames at which events are centred, and how far each rises. `powers` is [frame, band]."""

    def lasting(seconds: float) -> np.ndarray:
        return np.ones((round(seconds / FRAME_S) | 1, 1), np.uint8)

    smooth = cv2.blur(powers, (1, len(lasting(SYLLABLE_S))))
    room = cv2.morphologyEx(smooth, cv2.MORPH_OPEN, lasting(LONGEST_S))
    excess = (smooth - room).sum(axis=1, keepdims=True)
    rises_db = 10 * np.log10(np.mean(smooth / room, axis=1))
    is_peak = (excess == cv2.dilate(excess, lasting(2 * APART_S)))[:, 0] & (rises_db > LEAST_RISE_DB)
    return np.flatnonzero(is_peak), rises_db[is_peak]
