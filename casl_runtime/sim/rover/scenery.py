"""Random backdrops and things to look at."""

from __future__ import annotations

import cv2
import numpy as np

BACKDROP = (96, 384)  # a full turn wide
CORNERS, LAYERS = 12, 3  # of a thing: its body, its shaded side and a label
RED_HUES, BLUE_HUES = (-14, 11), (203, 248)
SUBPIXEL_BITS = 4
_CIRCLE = np.exp(2j * np.pi * (np.arange(CORNERS) + 0.5) / CORNERS)


def rgb(hue: np.ndarray, saturation: np.ndarray, value: np.ndarray) -> np.ndarray:
    hsv = np.stack(np.broadcast_arrays(hue % 360, saturation.clip(0, 1), value.clip(0, 1)), axis=-1, dtype=np.float32)
    return 255 * cv2.cvtColor(hsv[None], cv2.COLOR_HSV2RGB)[0]


def marker_colours(random: np.random.Generator) -> np.ndarray:
    """Draw a red and a blue."""
    hues = np.array([random.uniform(*RED_HUES), random.uniform(*BLUE_HUES)])
    return rgb(hues, random.triangular(0.6, 0.95, 1.1, 2), random.uniform(0.42, 1.05, 2))


def other_colours(random: np.random.Generator, count: int, likeness: float) -> np.ndarray:
    """Draw a scene's colours, which cluster round a few. Reds and blues are no more saturated than `likeness`."""
    warm, leafy, cool = random.normal((28, 90, 215), (10, 25, 15), (5, 3)).T
    hues = np.choose(random.choice(4, 5, p=(0.3, 0.2, 0.15, 0.35)), (warm, leafy, cool, random.uniform(0, 360, 5)))
    which = random.integers(5, size=count)
    vividness = random.choice([0, 0.5, 1, 1.5, 1.5], p=(0.08, 0.22, 0.3, 0.2, 0.2))
    hue = (hues[which] + random.normal(0, 8, count)) % 360
    saturation = vividness * random.beta(1.5, 2, 5)[which] * random.uniform(0.6, 1.2, count)
    value = random.uniform(0.15, 1, 5)[which] * random.uniform(0.5, 1.25, count)
    nearness = np.interp(hue, (0, 16, 28, 175, 192, 262, 285, 305, 332, 360), (1, 1, 0, 0, 1, 1, 0, 0, 1, 1))
    return rgb(hue, np.minimum(saturation, 1 - nearness * (1 - likeness)), value)


def backdrop(random: np.random.Generator, likeness: float) -> np.ndarray:
    """Draw dead leaves (Lee, Mumford and Huang, 2001), whose sizes follow a photograph's law, under 1/f light."""
    height, width = BACKDROP
    count = int(random.choice([25, 120, 300]))
    colours = other_colours(random, count + 2, likeness).tolist()
    picture = np.empty((height, width, 3), np.uint8)
    picture[:] = colours.pop()
    radii = np.sort(random.uniform(1 / 70, 1 / random.uniform(1.5, 6), count))[:, None] ** -1
    centres = random.uniform(0, width, (count, 1)) + 1j * random.uniform(0, height, (count, 1))
    outlines = points(centres + radii * _shapes(random, count, stretch=0.6, tilt=random.choice([0.03, 2])))
    for outline, colour in zip(outlines, colours, strict=False):
        cv2.fillConvexPoly(picture, outline, colour, cv2.LINE_8, SUBPIXEL_BITS)
    horizon = height // 2 + random.integers(-4, 12)
    if random.random() < 0.5:  # a floor
        picture[horizon:] = picture[horizon:] // 4 + 0.75 * np.array(colours[-1])
    if random.random() < 0.3:  # a sky, which is bluer than anything else but the marker
        skyline = horizon * random.uniform(0.5, 1) + 14 * _clouds(random, (1, width))[0]
        blues = random.uniform(0.1, likeness + 0.15) * np.linspace(1.1, 0.6, height)
        sky = rgb(random.uniform(192, 228, 1), blues, random.uniform(0.7, 1, 1)).astype(np.uint8)
        np.copyto(picture, sky[:, None], where=(np.arange(height)[:, None] < skyline)[..., None])
    light = cv2.exp(random.uniform(0.03, 0.4) * _clouds(random, BACKDROP))
    return cv2.multiply(picture, cv2.merge([light] * 3), dtype=cv2.CV_8U)


def things(random: np.random.Generator, colours: np.ndarray, stretch: float) -> tuple[np.ndarray, np.ndarray]:
    """Draw outlines [thing, layer, corner] of about unit area, and their colours [thing, layer, 3]."""
    count = len(colours)
    body = 0.5 * _shapes(random, count, stretch, tilt=random.choice([0.02, 0.2, 2]))
    lit = np.exp(2j * np.pi * random.random((count, 1)))
    turned = body * lit
    shade = (np.maximum(turned.real, random.uniform(-0.1, 0.3, (count, 1))) + 1j * turned.imag) / lit
    label = body * random.uniform(0.1, 0.45, (count, 1)) + 0.15 * lit * random.random((count, 1))
    shaded = colours * random.choice([1, 0.85, 0.65], (count, 1))
    labelled = np.where(random.random((count, 1)) < 0.25, random.uniform(0, 255, (count, 1)), colours)
    return np.stack([body, shade, label], axis=1), np.stack([colours, shaded, labelled], axis=1)


def _shapes(random: np.random.Generator, count: int, stretch: float, tilt: float) -> np.ndarray:
    """Draw boxes, discs, cones and whatever lies between: [shape, corner], complex."""
    power = random.choice([0.05, 0.05, 0.5, 1, 1], (count, 1))
    taper = random.choice([0, 0, 0, 0.3, 0.8], (count, 1))
    x, y = (np.sign(part) * abs(part) ** power * (1 + 0.13 * power) for part in (_CIRCLE.real, _CIRCLE.imag))
    aspect = np.exp(random.normal(0, stretch, (count, 1)).clip(-2 * stretch, 2 * stretch))
    return (x * (1 + taper * y) * aspect + 1j * y / aspect) * np.exp(1j * random.normal(0, tilt, (count, 1)))


def points(corners: np.ndarray) -> np.ndarray:
    """Return the corners as OpenCV takes them, in sixteenths of a pixel."""
    return ((1 << SUBPIXEL_BITS) * corners)[..., None].view(float).astype(np.int32)


def _clouds(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Draw noise with equal power in each octave."""
    cloud = np.zeros((1, 1), np.float32)
    for cell in (48, 24, 12, 6, 3):
        size = (max(shape[0] // cell, 1), shape[1] // cell)
        cloud = cv2.resize(cloud, size[::-1]) + 0.5 * random.standard_normal(size, np.float32)
    return cv2.resize(cloud, shape[::-1])
