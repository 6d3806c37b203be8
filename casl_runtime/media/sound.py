"""Blocks of PCM, and their conversion to what a policy hears."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from casl_runtime.errors import CaslError
from casl_runtime.util.times import SECOND

MIN_AUDIO_RATE_HZ = 1_000
MAX_AUDIO_RATE_HZ = 384_000
MAX_AUDIO_CHANNELS = 64
PCM = "audio/pcm"  # begins the format of a CompressedImage that carries sound
MAX_BLOCK_S = 600


@dataclass(slots=True)
class Sound:
    """A block of PCM."""

    samples: np.ndarray  # [sample, channel], integers at full scale or floats in -1..1
    rate_hz: int

    def __post_init__(self) -> None:
        if self.samples.ndim != 2:
            raise CaslError(f"sound is [sample, channel], not {self.samples.shape}; for mono, use samples[:, None]")
        check_format(self.rate_hz, self.samples.shape[1])
        if len(self.samples) > MAX_BLOCK_S * self.rate_hz:
            raise CaslError(f"one block of audio is longer than the limit of {MAX_BLOCK_S} s")
        if self.samples.dtype.kind == "f" and not np.isfinite(self.samples).all():
            raise CaslError("the audio holds samples that are not finite")

    @property
    def duration_ns(self) -> int:
        return len(self.samples) * SECOND // self.rate_hz

    @property
    def nbytes(self) -> int:
        return self.samples.nbytes

    def copy(self) -> Sound:
        return Sound(self.samples.copy(), self.rate_hz)


def check_format(rate_hz: int, channels: int) -> None:
    if not (MIN_AUDIO_RATE_HZ <= rate_hz <= MAX_AUDIO_RATE_HZ and 1 <= channels <= MAX_AUDIO_CHANNELS):
        raise CaslError(
            f"audio of {channels} channels at {rate_hz} Hz is outside the limits:"
            f" 1-{MAX_AUDIO_CHANNELS} channels at {MIN_AUDIO_RATE_HZ}-{MAX_AUDIO_RATE_HZ} Hz"
        )


def to_float(samples: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Convert PCM of any sample type to float32 in -1..1. Signed integers can be written into `out`."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    full_scale = 1 << (8 * samples.dtype.itemsize - 1)
    scaled = np.multiply(samples, np.float32(1 / full_scale), out, dtype=np.float32)
    return scaled - 1 if samples.dtype.kind == "u" else scaled


def mix(samples: np.ndarray, channels: int) -> np.ndarray:
    """A mono policy hears the mean of all channels. Any other needs its own number of them."""
    offered = samples.shape[1]
    if offered == channels:
        return samples
    if channels != 1:
        raise CaslError(f"the policy hears {channels} channels but the audio has {offered}")
    return (np.einsum("sc->s", samples) / np.float32(offered))[:, None]


def from_av(frame: Any) -> np.ndarray:
    """Return a PyAV audio frame as [sample, channel]."""
    array = frame.to_ndarray()
    return np.ascontiguousarray(array.T) if frame.format.is_planar else array.reshape(frame.samples, -1)
