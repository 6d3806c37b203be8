"""One track: a loop of tape that forks and joins again, the floor that it lies on, and the room round it.

Places are complex numbers, in metres. The two lanes lie on one another, except where they part round an island.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from casl_runtime.sim.rover import scenery, sounds
from casl_runtime.sim.rover.synthesis import RATE, Random, gain

SPACING_M = 0.02  # between two points of a lane
FORKS = 4
ISLAND_LENGTH_M, ISLAND_HALF_WIDTH_M = (1.9, 2.3), (0.28, 0.36)
RADIUS_M = (2.4, 2.7)  # the loop's mean
BENDS = {2: 0.12, 3: 0.07, 4: 0.035, 5: 0.015}  # the most that each harmonic adds, as a share of the radius
TAPE_WIDTH_M = (0.03, 0.05)
LEAST_CONTRAST = 70  # between the tape's grey and the floor's, of 255
FLOOR_M, FLOOR_PIXELS = 9.0, 1280  # each side of the floor's picture
MOTORS_DB = (-3, 3)  # at full speed, over the room's level
LEFT_LANE, RIGHT_LANE = 0, 1
GREY = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Course:
    lanes: np.ndarray  # [lane, point], in the direction of travel
    forks: np.ndarray  # the point at which each island begins
    floor: np.ndarray  # RGB, from above
    backdrop: np.ndarray  # RGB, a full turn wide
    echoes: np.ndarray  # the room's frequency response
    hum: np.ndarray  # of the robot's motors

    @classmethod
    def draw(cls, random: Random) -> Course:
        middle = _loop(random)
        island_points = round(random.uniform(*ISLAND_LENGTH_M) / SPACING_M)
        forks = np.arange(FORKS) * len(middle) // FORKS + random.integers(10, size=FORKS)
        spread = np.zeros(len(middle))
        for fork in forks:
            half_width_m = random.uniform(*ISLAND_HALF_WIDTH_M)
            spread[fork : fork + island_points] = half_width_m * np.sin(np.linspace(0, np.pi, island_points))
        leftward = 1j * _directions(middle)
        lanes = np.stack([middle + spread * leftward, middle - spread * leftward])
        floor = _taped(random, _floor(random), lanes)
        hum = sounds.hum(random, RATE // 10) * gain(random.uniform(*MOTORS_DB))
        return cls(lanes, forks, floor, scenery.backdrop(random, 1.0), sounds.room(random), hum)

    @property
    def points(self) -> int:
        return self.lanes.shape[1]

    def place(self, lane: int, point: int) -> complex:
        return complex(self.lanes[lane, point % self.points])

    def heading(self, lane: int, point: int) -> float:
        return float(np.angle(self.place(lane, point + 1) - self.place(lane, point - 1)))

    def nearest(self, place: complex, near: int) -> tuple[int, int, float]:
        """Return the lane and the point that are nearest to a place, among those about `near`, and the distance."""
        points = near + np.arange(-15, 16)
        distances_m = abs(self.lanes.take(points, axis=1, mode="wrap") - place)
        lane, index = np.unravel_index(distances_m.argmin(), distances_m.shape)
        return int(lane), int(points[index] % self.points), float(distances_m[lane, index])

    def to_fork_m(self, point: int) -> float:
        return float(((self.forks - point) % self.points).min() * SPACING_M)

    def past_fork_m(self, point: int) -> float:
        return float(((point - self.forks) % self.points).min() * SPACING_M)


def to_floor_pixels(places: np.ndarray) -> np.ndarray:
    """Return each place's column and row in the floor's picture, as the real and the imaginary part."""
    return (places / FLOOR_M + 0.5 + 0.5j) * FLOOR_PIXELS


def _loop(random: Random) -> np.ndarray:
    """Draw a closed curve, as evenly spaced points."""
    angles = np.linspace(0, 2 * np.pi, 2048)
    waves = (random.uniform(most / 2, most) * np.cos(k * angles + random.uniform(0, 7)) for k, most in BENDS.items())
    curve = random.uniform(*RADIUS_M) * (1 + sum(waves)) * np.exp(1j * angles * random.choice([-1, 1]))
    along_m = np.append(0, abs(np.diff(curve)).cumsum())
    return np.interp(np.arange(0, along_m[-1] - SPACING_M / 2, SPACING_M), along_m, curve)


def _directions(loop: np.ndarray) -> np.ndarray:
    chords = np.roll(loop, -1) - np.roll(loop, 1)
    return chords / abs(chords)


def _floor(random: Random) -> np.ndarray:
    """Draw a carpet, boards or tiles."""

    def mottle(rows: int, columns: int, blend: int = cv2.INTER_LINEAR) -> np.ndarray:
        coarse = random.standard_normal((rows, columns), np.float32)
        return cv2.resize(coarse, (FLOOR_PIXELS, FLOOR_PIXELS), interpolation=blend)

    shade = 1 + 0.05 * mottle(12, 12) + random.uniform(0.02, 0.08) * mottle(320, 320)
    kind = random.choice(["carpet", "boards", "tiles"])
    across = int(random.choice([20, 32, 64] if kind == "tiles" else [40, 64, 80]))
    joint = random.uniform(0.55, 0.9)
    if kind == "boards":
        shade += 0.08 * mottle(across, 8, cv2.INTER_NEAREST) + 0.05 * mottle(640, 24)
        shade[:: FLOOR_PIXELS // across] *= joint
    elif kind == "tiles":
        shade += 0.06 * mottle(across, across, cv2.INTER_NEAREST)
        shade[:: FLOOR_PIXELS // across] *= joint
        shade[:, :: FLOOR_PIXELS // across] *= joint
    hue = random.choice([random.normal(30, 8), random.uniform(0, 360)], 1)
    colour = scenery.rgb(hue, random.uniform(0, 0.55, 1), random.uniform(0.2, 0.85, 1))[0]
    return cv2.merge([cv2.convertScaleAbs(shade, alpha=float(part)) for part in colour])


def _taped(random: Random, floor: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    colours = scenery.rgb(random.uniform(0, 360, 64), random.choice([0.0, 0.9], 64), random.uniform(0, 1.2, 64))
    colours = np.vstack([colours, [(0, 0, 0), (255, 255, 255)]])  # one of these always stands out
    stands_out = abs((colours - floor[::16, ::16].mean(axis=(0, 1))) @ GREY) > LEAST_CONTRAST
    colour = colours[stands_out][0].tolist()
    width = round(random.uniform(*TAPE_WIDTH_M) / FLOOR_M * FLOOR_PIXELS)
    lines = list(scenery.points(to_floor_pixels(lanes[:, ::2])))
    return cv2.polylines(floor, lines, True, colour, width, cv2.LINE_AA, scenery.SUBPIXEL_BITS)
