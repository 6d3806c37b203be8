"""Random sounds: whistles, and all that must not be taken for one. Each is float32 at RATE."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

RATE, LOOP = 16_000, 1 << 16  # a room's sound repeats after so many samples
WHISTLE_BANDS_HZ = ((900, 1400), (2000, 3000))
TABLE = 2048
_HZ = np.fft.rfftfreq(LOOP, 1 / RATE).astype(np.float32)
_OCTAVES = np.log2(np.maximum(_HZ, 20) / 1000)
_RAMP = np.arange(LOOP, dtype=np.float32)

Random = np.random.Generator
Events = Iterator[tuple[int, np.ndarray]]  # each sound, and the sample at which it starts


def whistle(random: Random, band: int) -> np.ndarray:
    (low, high), samples = WHISTLE_BANDS_HZ[band], round(RATE * max(random.uniform(0.2, 1), 0.3))
    pitch = random.uniform(0.97 * low, 1.03 * high)
    if random.random() < 0.3:  # as a machine would make it
        return _note(random, np.full(samples, pitch), np.ones(1)) * _envelope(samples, random.uniform(0.002, 0.03))
    wander = _curve(random.normal(0, random.uniform(0, 0.05), 4), samples) + _vibrato(random, samples, 0.02)
    partials = np.array([1, *10 ** random.uniform((-2.5, -3), (-0.7, -1))])
    wave = _note(random, (pitch * (1 + wander)).clip(0.96 * low, 1.04 * high), partials)
    breath = random.uniform(0, 0.15) * _noise(random, samples)
    return (
        (wave + breath) * _envelope(samples, random.uniform(0.005, 0.05)) * _curve(random.uniform(0.6, 1, 4), samples)
    )


def ambience(random: Random) -> np.ndarray:
    """The spectrum of a loop of unit power, from hiss and some of the other kinds."""
    loop, kinds = np.zeros(2 * LOOP, np.float32), [kind for kind, chance in KINDS if random.random() < chance]
    for kind in kinds:
        track = np.zeros_like(loop)
        for start, sound in kind(random):
            track[start : start + len(sound)] += sound
        loop += track * (10 ** random.uniform(-0.6, 0) / np.sqrt(2 * np.mean(track * track) + 1e-12))
    hiss = _noise(random, LOOP + 2).view(np.complex64) * 2 ** (_OCTAVES * np.float32(random.uniform(-1.1, 0.1)))
    hiss = unit(hiss * (_HZ > 60))
    if not kinds:
        return hiss
    return unit(unit(np.fft.rfft(loop[:LOOP] + loop[LOOP:])) + np.float32(10 ** random.uniform(-2.5, -0.2)) * hiss)


def room(random: Random) -> np.ndarray:
    """The frequency response of a room's echoes and of a microphone in it."""
    samples = round(RATE * random.uniform(0.05, 0.7))
    echoes = _noise(random, samples) * np.exp(-6.9 / samples * _RAMP[:samples])
    echoes *= random.choice([0, 0.3, 0.6, 0.9]) / np.linalg.norm(echoes)
    echoes[0] = 1
    gain = _curve(10 ** random.normal(0, 0.12, 14), len(_HZ))
    low, high = np.float32(random.choice([30, 100, 250])), np.float32(random.uniform(4000, 12_000))
    return np.fft.rfft(echoes, LOOP) * (gain * _HZ / (_HZ + low) / (1 + np.square(np.square(_HZ / high))))


def hum(random: Random, samples: int) -> np.ndarray:
    """A motor, of unit power, that repeats after so many samples."""
    spectrum = np.zeros(samples // 2 + 1, complex)
    lines = spectrum[:: random.integers(6, 40)][1:]
    lines[:] = (
        random.normal(size=(len(lines), 2)) @ (1, 1j) * np.arange(1, len(lines) + 1) ** random.uniform(-1.8, -0.8)
    )
    wave = np.fft.irfft(spectrum)
    return (wave / wave.std()).astype(np.float32)


def unit(spectrum: np.ndarray) -> np.ndarray:
    """Scaled so that the loop's power is 1."""
    return spectrum * np.float32(LOOP / np.sqrt(2 * np.vdot(spectrum, spectrum).real + 1e-20))


def _clatter(random: Random) -> Events:
    """Knocks, clinks or, when dense, applause."""
    rings = random.random() < 0.4
    for start in random.integers(LOOP, size=random.choice([3, 10, 10 if rings else 60])):
        samples = int(random.integers(200, 3000 if rings else 1200))
        strike = _noise(random, samples)
        if rings:
            strike = 0.2 * strike + np.sin(np.outer(random.uniform(0.1, 2.5, 3).astype("f"), _RAMP[:samples])).sum(
                axis=0
            )
        yield start, random.uniform(0.2, 1) * strike * np.exp(-6 / samples * _RAMP[:samples])


def _voice(random: Random) -> Events:
    """Syllables: a gliding pitch, under formants."""
    pitch, start = 85 * 5 ** random.random(), int(random.integers(4000))
    while start < LOOP:
        samples, harmonics = int(random.integers(1200, 9000)), pitch * np.arange(1, 5000 // pitch)[:, None]
        formants = random.uniform((300, 850, 2200), (900, 2300, 3400))
        partials = (random.uniform((0.6, 0.15, 0.05), (1, 0.7, 0.3)) / (1 + ((harmonics - formants) / 130) ** 2)).sum(
            axis=1
        )
        wave = _note(
            random, pitch * _curve(random.normal(1, 0.09, 3), samples), partials + 0.3 * pitch / harmonics[:, 0]
        )
        yield start, wave * _envelope(samples, 0.03)
        yield start + samples, random.uniform(0, 0.25) * _noise(random, 900) * _envelope(900, 0.02)
        start += samples + int(random.integers(6000))


def _music(random: Random) -> Events:
    """A few parts, of any timbre. One may hold a whistle's pitch, but never above the others together."""
    root = 65 * 2 ** random.random()
    for octave in (0.5, 1.5, 2, random.uniform(2.5, 4))[random.integers(2) :]:
        partials = random.uniform(0.3, 1, 10) * np.arange(1, 11) ** random.uniform(-3.5, -0.5)
        loudness, fading, start = random.uniform(0.7, 1) / np.linalg.norm(partials), random.choice([0, 0, 2]), 0
        while start < LOOP:
            samples, pitch = int(random.integers(2000, 20_000)), root * 2 ** (octave + random.integers(-4, 9) / 12)
            wave = _note(random, pitch * (1 + _vibrato(random, samples, 0.008)), loudness * partials)
            yield start, wave * _envelope(samples, 0.04) * np.exp(-fading * (octave > 2) / samples * _RAMP[:samples])
            start += samples - 600


def _birds(random: Random) -> Events:
    """Chirps and trills, which are too short and sweep too far."""
    for start in random.integers(LOOP - 20_000, size=random.integers(1, 5)):
        samples, pitch = int(random.integers(400, 2000)), random.uniform(1800, 5500)
        sweep = pitch * _curve(random.permutation([0.78, 1, 1.25]) + random.normal(0, 0.05, 3), samples)
        chirp = _note(random, sweep, np.array([1, 0.1])) * _envelope(samples, 0.01)
        if random.random() < 0.15:  # a slide
            ends = random.permutation([random.uniform(600, 1700), random.uniform(3200, 4500)])
            slide = np.geomspace(ends[0], ends[1], 4 * samples)
            yield start, _note(random, slide, np.ones(1)) * _envelope(len(slide), 0.02)
            continue
        for repeat in range(random.integers(1, 7)):
            yield start + repeat * (samples + 500), chirp


def _beeps(random: Random) -> Events:
    """Pure tones that are too short, or at the wrong pitch."""
    for start in np.arange(random.integers(1, 4)) * 20_000 + random.integers(20_000):
        band = random.choice([(200, 760), (200, 760), (1620, 1760), (3500, 6500), (900, 3000)])
        samples = int(random.integers(300, 1300)) if band[0] == 900 else int(random.integers(1500, 18_000))
        yield start, _note(random, np.full(samples, random.uniform(*band)), np.ones(1)) * _envelope(samples, 0.01)


KINDS: tuple[tuple[Callable[[Random], Events], float], ...] = (
    (_clatter, 0.4),
    (_voice, 0.35),
    (_music, 0.4),
    (_birds, 0.25),
    (_beeps, 0.25),
)


def _note(random: Random, pitch_hz: np.ndarray, partials: np.ndarray) -> np.ndarray:
    partials = partials[: int(RATE / 2 / pitch_hz.max())]
    spectrum = np.zeros(TABLE // 2 + 1, np.complex64)
    spectrum[1 : len(partials) + 1] = TABLE / 2 * partials * np.exp(2j * np.pi * random.random(len(partials)))
    return np.fft.irfft(spectrum).take(np.cumsum(pitch_hz * (TABLE / RATE), dtype=float).astype(int) & (TABLE - 1))


def _vibrato(random: Random, samples: int, most: float) -> np.ndarray:
    return random.uniform(0, most) * np.sin(random.uniform(4, 8) * 2 * np.pi / RATE * _RAMP[:samples])


def _curve(knots: np.ndarray, samples: int) -> np.ndarray:
    return np.interp(_RAMP[:samples], np.linspace(0, samples, len(knots)), knots).astype(np.float32)


def _envelope(samples: int, edge_s: float) -> np.ndarray:
    return np.minimum(np.minimum(_RAMP[:samples], samples - _RAMP[:samples]) / np.float32(edge_s * RATE), 1)


def _noise(random: Random, samples: int) -> np.ndarray:
    return random.random(samples, np.float32) * 2 - 1
