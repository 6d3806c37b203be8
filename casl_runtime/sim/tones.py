"""The few sounds of the gridworlds."""

from __future__ import annotations

import numpy as np

from casl_runtime.sensors.audio import AudioSensor

MICROPHONE = AudioSensor()

# Each sound is two partials, in Hz. The first row is never heard: out of earshot there is only noise.
NOISE, GOLD, IRON, JINGLE = range(4)
_PARTIALS_HZ = np.array([[0, 0], [1320, 2640], [440, 880], [1980, 3300]])
_ANGLES = 2 * np.pi * _PARTIALS_HZ[..., None] * np.arange(MICROPHONE.samples) / MICROPHONE.rate_hz
_WAVES = np.concatenate([np.sin(_ANGLES), np.cos(_ANGLES)], axis=1).astype(np.float32)  # [sound, 4, sample]


def play(random: np.random.Generator, sounds: np.ndarray) -> np.ndarray:
    """Make those sounds, with fresh noise, phase and loudness for each world."""
    draws = random.random((len(sounds), 4), np.float32)
    phases = 2 * np.pi * draws[:, :2]
    loudness = 0.05 + 0.25 * draws[:, 2:3]
    hiss = 0.01 + 0.09 * draws[:, 3:]
    mix = loudness * np.concatenate([np.cos(phases), np.sin(phases)], axis=1)
    # Random bits are uniform noise already, at a quarter of the price of drawing each sample.
    wave = random.bit_generator.random_raw((len(sounds), MICROPHONE.samples // 4)).view(np.int16) * hiss
    heard = np.flatnonzero(sounds != NOISE)
    wave[heard] += (32767 * mix[heard, None] @ _WAVES[sounds[heard]])[:, 0]
    return wave.astype(np.int16)[..., None]
