"""Random sounds: whistles, motors, and the rooms in which they are heard."""

from __future__ import annotations

import numpy as np

from casl_runtime.sim.rover.distractors import EVERYDAY, NEAR_MISSES, PURE, Kind
from casl_runtime.sim.rover.synthesis import (
    RATE,
    STRETCH,
    Random,
    curve,
    decay,
    envelope,
    gain,
    level,
    noise,
    note,
    progress,
    wobble,
)

WHISTLE_BANDS_HZ = ((900, 1400), (2000, 3000))
SHORTEST_WHISTLE_S = 0.3
_HZ = np.fft.rfftfreq(STRETCH, 1 / RATE).astype(np.float32)
_OCTAVES = np.log2(np.maximum(_HZ, 20) / 1000)
_COUNT_SHARES = (0.12, 0.35, 0.33, 0.2)  # of stretches with no everyday sound in them, with one, two and three


def whistle(random: Random, band: int) -> np.ndarray:
    """Make a whistle as a machine would or, more often, as a person: sliding in, drifting, trembling and breathy."""
    low_hz, high_hz = WHISTLE_BANDS_HZ[band]
    samples = round(RATE * max(random.uniform(0.2, 1), SHORTEST_WHISTLE_S))
    pitch_hz = random.uniform(0.97 * low_hz, 1.03 * high_hz)
    if random.random() < 0.25:
        return note(random, np.full(samples, pitch_hz), PURE) * envelope(samples, random.uniform(0.002, 0.03))
    wander = curve(random.normal(0, random.uniform(0, 0.05), 4), samples) + wobble(random, samples, 0.04)
    wander += curve(random.normal(0, random.uniform(0, 0.01), samples // 300), samples)
    slide_in = random.uniform(-0.15, 0.03) * decay(samples, random.uniform(120, 400)) * (random.random() < 0.6)
    contour = (pitch_hz * (1 + wander)).clip(0.95 * low_hz, 1.05 * high_hz) * (1 + slide_in)
    wave = note(random, contour, np.array([1, *10 ** random.uniform((-2.5, -3), (-0.75, -1.1))]))
    breath = random.uniform(0, 0.2) * noise(random, samples)
    loudness = curve(random.uniform(0.6, 1, 4), samples) * (1 + wobble(random, samples, 0.2))
    return (wave + breath) * envelope(samples, random.uniform(0.005, 0.07)) * loudness


def ambience(random: Random, room: np.ndarray) -> np.ndarray:
    """Make a stretch of unit power, from hiss and everyday sounds, as heard in that room."""
    kinds = _draw(random, EVERYDAY, random.choice(len(_COUNT_SHARES), p=_COUNT_SHARES))
    return _mixed(random, kinds, gain(random.uniform(-50, -4)), room)


def near_miss(random: Random, room: np.ndarray) -> np.ndarray:
    """Make such a stretch from one sound that is almost a whistle."""
    return _mixed(random, _draw(random, NEAR_MISSES, 1), gain(random.uniform(-60, -22)), room)


def room(random: Random) -> np.ndarray:
    """Draw the frequency response of a room's echoes and of a microphone in it."""
    samples = round(RATE * random.uniform(0.05, 0.7))
    echoes = noise(random, samples) * np.exp(-6.9 * progress(samples))
    echoes *= random.choice([0, 0.3, 0.6, 0.9]) / np.linalg.norm(echoes)
    echoes[0] = 1
    colour = curve(10 ** random.normal(0, 0.12, 14), len(_HZ))
    low_hz = np.float32(random.choice([30, 100, 250]))
    high_hz = np.float32(random.uniform(4000, 12_000))
    passband = _HZ / (_HZ + low_hz) / (1 + np.square(np.square(_HZ / high_hz)))
    return np.fft.rfft(echoes, STRETCH) * (colour * passband)


def hum(random: Random, samples: int) -> np.ndarray:
    """Make a motor's hum, of unit power, that repeats after so many samples."""
    spectrum = np.zeros(samples // 2 + 1, complex)
    lines = spectrum[:: random.integers(6, 40)][1:]
    falloff = np.arange(1, len(lines) + 1) ** random.uniform(-1.8, -0.8)
    lines[:] = random.normal(size=(len(lines), 2)) @ (1, 1j) * falloff
    wave = np.fft.irfft(spectrum)
    return (wave / wave.std()).astype(np.float32)


def _draw(random: Random, weights: dict[Kind, float], count: int) -> list[Kind]:
    kinds = list(weights)
    shares = np.array(list(weights.values())) / sum(weights.values())
    return [kinds[index] for index in random.choice(len(kinds), count, replace=False, p=shares)]


def _mixed(random: Random, kinds: list[Kind], hiss: float, room: np.ndarray) -> np.ndarray:
    tilt = np.exp2(_OCTAVES * np.float32(random.uniform(-1.1, 0.1)))
    spectrum = _unit(noise(random, STRETCH + 2).view(np.complex64) * (tilt * (_HZ > 60)))
    events = np.zeros(STRETCH, np.float32)
    for kind in kinds:
        track = np.zeros(STRETCH, np.float32)
        for start, sound in kind(random):
            track[start : start + len(sound)] += sound[: max(STRETCH - start, 0)]
        events += track * (gain(random.uniform(-12, 0)) / level(track))
    if kinds:
        spectrum = _unit(np.fft.rfft(events)) + hiss * spectrum
    return np.fft.irfft(_unit(spectrum * room))


def _unit(spectrum: np.ndarray) -> np.ndarray:
    """Scale a spectrum so that the stretch's power is 1."""
    return spectrum * np.float32(STRETCH / np.sqrt(2 * np.vdot(spectrum, spectrum).real + 1e-20))
