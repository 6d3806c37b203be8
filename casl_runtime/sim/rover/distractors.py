"""All that must not be taken for a whistle. Each kind differs from one in a way that can be heard within 0.3 s."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from casl_runtime.sim.rover.synthesis import (
    RAMP,
    RATE,
    STRETCH,
    Random,
    curve,
    decay,
    envelope,
    gain,
    log_uniform,
    noise,
    note,
    progress,
    wobble,
)

Events = Iterator[tuple[int, np.ndarray]]  # each sound, and the sample at which it starts
NEAR_WHISTLES_HZ = (780, 3400)  # a note whose own pitch is in this range must have strong overtones, or be brief
PURE = np.ones(1)


def _clatter(random: Random) -> Events:
    """Knocks, clinks or, when dense, applause."""
    rings = random.random() < 0.4
    for start in random.integers(STRETCH, size=random.choice([3, 10, 10 if rings else 60])):
        samples = int(random.integers(200, 3000 if rings else 1200))
        strike = noise(random, samples)
        if rings:
            modes = np.outer(random.uniform(0.1, 2.5, 3).astype(np.float32), RAMP[:samples])
            strike = 0.2 * strike + np.sin(modes).sum(axis=0)
        yield start, random.uniform(0.2, 1) * strike * np.exp(-6 * progress(samples))


def _speech(random: Random) -> Events:
    """Syllables: a gliding pitch under moving formants, and a consonant."""
    start = int(random.integers(4000))
    while start < STRETCH:
        pitch_hz = log_uniform(random, 85, 480)
        samples = int(random.integers(1200, 9000))
        harmonics_hz = pitch_hz * np.arange(1, 5000 // pitch_hz)
        formants_hz = random.uniform((300, 800, 2200), (1150, 2500, 3400)) * random.normal(1, 0.07, (2, 1, 3))
        resonance = 1 / (1 + ((harmonics_hz[:, None] - formants_hz) / random.uniform(50, 160)) ** 2)
        partials = (10 ** random.uniform((-0.4, -0.9, -1.4), (0, 0.1, -0.2)) * resonance).sum(axis=2)
        partials += log_uniform(random, 0.05, 0.6) * pitch_hz / harmonics_hz
        contour = pitch_hz * curve(random.normal(1, random.uniform(0.01, 0.1), 3), samples)
        loudness = gain(random.uniform(-10, 0))
        yield start, loudness * note(random, contour, partials) * envelope(samples, 0.03)
        hiss = random.uniform(0, 0.25) * loudness * np.diff(noise(random, 1501), int(random.integers(2)))
        yield start + samples, hiss * envelope(len(hiss), 0.02)
        start += samples + int(random.integers(7000))


def _cries(random: Random) -> Events:
    """Babies, animals, singers, horns and saws: long notes, in which one harmonic may stand far above the rest."""
    start = int(random.integers(6000))
    while start < STRETCH:
        pitch_hz = log_uniform(random, 280, random.choice([750, 2600]))
        samples = int(log_uniform(random, 4000, 22_000))
        partials = _peaked(random, pitch_hz)
        contour = curve(random.normal(1, random.uniform(0, 0.07), 5), samples) + wobble(random, samples, 0.02)
        if random.random() < 0.3:  # hoarse
            contour += curve(random.normal(0, 0.03, samples // 100), samples)
        wave = note(random, pitch_hz * contour, partials) + random.uniform(0, 0.1) * noise(random, samples)
        shape = envelope(samples, random.uniform(0.01, 0.1)) * curve(random.uniform(0.4, 1, 4), samples)
        yield start, gain(random.uniform(-8, 0)) * wave * shape
        start += samples + int(random.integers(8000))


def _peaked(random: Random, pitch_hz: float) -> np.ndarray:
    """Harmonics of which the strongest is 1. Those of a whistle are all above it, and at least 14 dB down."""
    count = int(RATE / 2.4 / pitch_hz)
    strongest = min(max(round(log_uniform(random, 800, 3200) / pitch_hz) - 1, 0), count - 1)
    distance = abs(np.arange(count) - strongest)
    partials = 10 ** ((random.normal(0, 6, count) - random.uniform(0, 8) * distance) / 20)
    partials[strongest] = 0
    rest_db = random.uniform(-26, 0) if strongest else random.uniform(-8, 2)
    partials *= gain(rest_db) / np.linalg.norm(partials)
    partials[strongest] = 1
    return partials


def _music(random: Random) -> Events:
    """A few parts, of any timbre. The highest may hold a whistle's pitch, but never above the others together."""
    root_hz = log_uniform(random, 65, 130)
    for octave in (0.5, 1.5, 2, random.uniform(2.5, 4.3))[random.integers(2) :]:
        partials = random.uniform(0.3, 1, 10) * np.arange(1, 11) ** random.uniform(-3.5, -0.5)
        partials *= random.uniform(0.7, 1) / np.linalg.norm(partials)
        fading, start = random.choice([0, 0, 20]) * (octave > 2), 0
        while start < STRETCH:
            samples = int(random.integers(2000, 20_000))
            pitch_hz = root_hz * 2 ** (octave + int(random.integers(-4, 9)) / 12)
            wave = note(random, pitch_hz * (1 + wobble(random, samples, 0.012)), partials)
            yield start, wave * envelope(samples, 0.04) * decay(samples, fading)
            start += samples - 600


def _chords(random: Random) -> Events:
    """Flutes or strings in harmony, at any pitch. No one of them is louder than the others together."""
    start = 0
    while start < STRETCH:
        samples = int(random.integers(4000, 18_000))
        top_hz = log_uniform(random, 700, 3200)
        partials = np.arange(1, 7) ** random.uniform(-5, -1)
        shape = envelope(samples, random.uniform(0.01, 0.1))
        for semitones in (0, *random.choice(np.arange(3, 25), 2, replace=False)):
            pitch_hz = top_hz * 2 ** (-int(semitones) / 12) * (1 + wobble(random, samples, 0.012))
            yield start, random.uniform(0.7, 1) * note(random, pitch_hz, partials) * shape
        start += samples + int(random.integers(4000))


def _struck(random: Random) -> Events:
    """Bells, glasses, pianos and mallets. They can be as pure as a whistle, but start at once and die away."""
    start = int(random.integers(4000))
    longest_rest = random.choice([4000, 9000, 20_000])
    while start < STRETCH:
        samples, pitch_hz = 12_000, log_uniform(random, 600, 3600)
        wave = np.sin(np.float32(2 * np.pi * pitch_hz / RATE) * RAMP[:samples])
        if (overtone_hz := pitch_hz * random.choice([2, 2.76, 4])) < RATE / 2:
            wave += gain(random.uniform(-30, -3)) * np.sin(np.float32(2 * np.pi * overtone_hz / RATE) * RAMP[:samples])
        wave[:200] += random.uniform(0, 0.5) * noise(random, 200)
        shape = decay(samples, log_uniform(random, 32, 120)) * (1 - progress(samples) ** 4)
        yield start, gain(random.uniform(-8, 0)) * wave * shape
        start += int(random.integers(2400, longest_rest))


def _tunes(random: Random) -> Events:
    """A ring tone or a quick run on a flute: pure notes that are each too short, with leaps between them."""
    start = int(random.integers(20_000))
    pitch_hz = log_uniform(random, 800, 3000)
    for _ in range(random.integers(3, 24)):
        samples = int(random.integers(900, 2200))
        yield start, note(random, np.full(samples, pitch_hz), np.array([1, 0.1])) * envelope(samples, 0.01)
        is_rising = random.random() < np.interp(pitch_hz, NEAR_WHISTLES_HZ, (0.8, 0))
        pitch_hz *= 2 ** (int(random.integers(4, 10)) / 12 * (1 if is_rising else -1))
        start += samples


def _birds(random: Random) -> Events:
    """Chirps and trills, which are too short, and slides, which sweep too far."""
    for start in random.integers(STRETCH - 20_000, size=random.integers(1, 5)):
        samples = int(random.integers(400, 2000))
        pitch_hz = random.uniform(1800, 5500)
        if random.random() < 0.15:
            ends_hz = random.permutation([random.uniform(600, 1700), random.uniform(3200, 4500)])
            slide = np.geomspace(ends_hz[0], ends_hz[1], 4 * samples)
            yield start, note(random, slide, PURE) * envelope(len(slide), 0.02)
            continue
        sweep = pitch_hz * curve(random.permutation([0.78, 1, 1.25]) + random.normal(0, 0.05, 3), samples)
        chirp = note(random, sweep, np.array([1, 0.1])) * envelope(samples, 0.01)
        for repeat in range(random.integers(1, 7)):
            yield start + repeat * (samples + 500), chirp


def _beeps(random: Random) -> Events:
    """Pure tones that are too short, or at the wrong pitch."""
    for start in np.arange(random.integers(1, 4)) * 20_000 + random.integers(20_000):
        band = random.choice([(50, 200), (200, 760), (200, 760), (1620, 1760), (3500, 6500), (900, 3000)])
        samples = int(random.integers(300, 1300)) if band[0] == 900 else int(random.integers(1500, 18_000))
        yield start, note(random, np.full(samples, random.uniform(*band)), PURE) * envelope(samples, 0.01)


def _blips(random: Random) -> Events:
    """Beeps at a whistle's pitch, which are too short, however long the room rings on."""
    for start in np.arange(random.integers(1, 7)) * 9000 + random.integers(9000):
        samples = int(random.integers(300, 1600))
        yield start, note(random, np.full(samples, log_uniform(random, 850, 3100)), PURE) * envelope(samples, 0.01)


def _gusts(random: Random) -> Events:
    """Noise through a resonance, such as a tap, a sneeze, a bark or a scrape. It is too wide to be a note."""
    samples, start = 1 << 14, int(random.integers(8000))
    hz = np.fft.rfftfreq(samples, 1 / RATE).astype(np.float32)
    while start < STRETCH:
        middle_hz = log_uniform(random, 500, 4000)
        response = 1 / (1 + np.square((hz / middle_hz - 1) / log_uniform(random, 0.12, 0.8)))
        wave = np.fft.irfft(noise(random, samples + 2).view(np.complex64) * response)[: random.integers(2500, samples)]
        yield start, gain(random.uniform(-10, 0)) * wave / wave.std() * envelope(len(wave), random.uniform(0.005, 0.2))
        start += len(wave) + int(random.integers(12_000))


Kind = Callable[[Random], Events]
# Each kind with how often it is heard, beside the others.
EVERYDAY: dict[Kind, float] = {_clatter: 4, _speech: 4, _music: 4, _birds: 2.5, _beeps: 2.5, _gusts: 1}
# These differ from a whistle only in what another sound would hide, so they are heard alone.
NEAR_MISSES: dict[Kind, float] = {
    _cries: 5,
    _speech: 4,
    _music: 3,
    _struck: 2,
    _blips: 2,
    _birds: 1.5,
    _chords: 1.5,
    _tunes: 1,
}
