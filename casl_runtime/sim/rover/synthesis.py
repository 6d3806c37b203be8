"""The pieces that the rover's sounds are made of. Each sound is float32 at RATE."""

from __future__ import annotations

import numpy as np

RATE = 16_000
STRETCH = 1 << 16  # samples of a room's sound that are made at a time
TABLE = 2048  # samples in one period of a note's wave
RAMP = np.arange(STRETCH, dtype=np.float32)

Random = np.random.Generator


def note(random: Random, pitch_hz: np.ndarray, partials: np.ndarray) -> np.ndarray:
    """Make a wave that follows `pitch_hz`, with harmonics of these amplitudes. With two rows, those change."""
    partials = np.atleast_2d(partials)[:, : int(RATE / 2 / pitch_hz.max())]
    count = partials.shape[1]
    spectra = np.zeros((len(partials), TABLE // 2 + 1), np.complex64)
    spectra[:, 1 : count + 1] = TABLE / 2 * partials * np.exp(2j * np.pi * random.random(count))
    phase = np.cumsum(pitch_hz * (TABLE / RATE), dtype=float).astype(int) & (TABLE - 1)
    first, *others = (table.take(phase) for table in np.fft.irfft(spectra))
    return first + (others[0] - first) * progress(len(phase)) if others else first


def progress(samples: int) -> np.ndarray:
    """Return a line from 0 to 1."""
    return RAMP[:samples] / np.float32(samples)


def wobble(random: Random, samples: int, most: float) -> np.ndarray:
    """Draw a sine of 4 to 8 Hz, as in a vibrato, of any size up to `most`."""
    return random.uniform(0, most) * np.sin(random.uniform(4, 8) * 2 * np.pi / RATE * RAMP[:samples])


def curve(knots: np.ndarray, samples: int) -> np.ndarray:
    """Return straight lines through evenly spaced values."""
    span = -(-samples // (len(knots) - 1))
    heights = np.asarray(knots, np.float32)[:, None]
    return (heights[:-1] + (heights[1:] - heights[:-1]) * progress(span)).ravel()[:samples]


def envelope(samples: int, edge_s: float) -> np.ndarray:
    """Return a loudness that rises and falls in `edge_s`."""
    return np.minimum(np.minimum(RAMP[:samples], samples - RAMP[:samples]) / np.float32(edge_s * RATE), 1)


def decay(samples: int, decibels_per_s: float) -> np.ndarray:
    return np.exp(np.float32(-decibels_per_s * np.log(10) / 20 / RATE) * RAMP[:samples])


def noise(random: Random, samples: int) -> np.ndarray:
    return random.random(samples, np.float32) * 2 - 1


def gain(decibels: float) -> float:
    return 10 ** (float(decibels) / 20)


def log_uniform(random: Random, low: float, high: float) -> float:
    return low * (high / low) ** random.random()


def level(wave: np.ndarray) -> float:
    """Return the root of the mean square, and never zero."""
    return float(np.sqrt(wave @ wave / len(wave))) + 1e-12
