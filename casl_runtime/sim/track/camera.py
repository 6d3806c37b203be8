"""The track robot's camera, which looks ahead and down, and the light that it sees by."""

from __future__ import annotations

import cv2
import numpy as np

from casl_runtime.sim.rover.scenery import BACKDROP
from casl_runtime.sim.rover.synthesis import Random
from casl_runtime.sim.track.course import FLOOR_M, FLOOR_PIXELS, Course

HEIGHT_M, PITCH, VIEW = 0.22, np.radians(22), np.radians(85)  # above the floor, down from level, and side to side
WALL_M = 2.5  # the room's backdrop hides the floor from about this far
SHAKE = np.radians(0.4)  # of the pitch, at full speed
EXPOSURE, WHITE_BALANCE = (0.65, 1.3), 0.06
DEEPEST_SHADOW = 0.6
SHADOW_CELLS = 9  # along each side of the floor
GRAIN = (1.0, 4.0)  # of 255
SHADOW_SIZE = (16, 12)  # at which shadows are worked out


class Lens:
    """A camera in one light."""

    def __init__(self, random: Random, course: Course, size: tuple[int, int]) -> None:
        self._random = random
        self._course = course
        self._size = size
        self._gains = random.uniform(*EXPOSURE) * np.exp(random.normal(0, WHITE_BALANCE, 3))
        darkest = random.uniform(DEEPEST_SHADOW, 1)
        self._shadows = random.uniform(darkest, 1, (SHADOW_CELLS, SHADOW_CELLS)).astype(np.float32)
        self._grain = (random.uniform(*GRAIN) * random.standard_normal((2 * size[1], size[0], 3))).astype(np.int16)

    def film(self, place: complex, heading: float, effort: float) -> np.ndarray:
        """Return an RGB frame."""
        width, height = self._size
        pitch = PITCH + SHAKE * effort * self._random.standard_normal()
        focal = width / 2 / np.tan(VIEW / 2)
        inverse = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        on_floor = _to_floor(place, heading, pitch, self._size)
        to_pixels = np.diag([FLOOR_PIXELS, FLOOR_PIXELS, 1]) @ on_floor
        frame = cv2.warpPerspective(self._course.floor, to_pixels, self._size, None, inverse, cv2.BORDER_REFLECT)

        wall_rows = round(height / 2 + focal * np.tan(np.arctan(HEIGHT_M / WALL_M) - pitch))
        columns_per_radian = BACKDROP[1] / (2 * np.pi)
        scale = columns_per_radian / focal
        to_backdrop = np.array([[scale, 0, -heading * columns_per_radian], [0, scale, 60 - scale * wall_rows]])
        wall_size = (width, wall_rows)
        frame[:wall_rows] = cv2.warpAffine(
            self._course.backdrop, to_backdrop, wall_size, None, inverse, cv2.BORDER_WRAP
        )

        to_shadows = np.diag([SHADOW_CELLS, SHADOW_CELLS, 1]) @ _to_floor(place, heading, pitch, SHADOW_SIZE)
        shade = cv2.warpPerspective(self._shadows, to_shadows, SHADOW_SIZE, None, inverse, cv2.BORDER_REFLECT)
        first_on_floor = wall_rows * SHADOW_SIZE[1] // height + 1
        shade[:first_on_floor] = shade[first_on_floor]
        light = cv2.resize((shade[..., None] * self._gains * 128).astype(np.uint8), self._size)
        lit = cv2.multiply(frame, light, scale=1 / 128)
        grain_row = self._random.integers(height)
        return cv2.add(lit, self._grain[grain_row : grain_row + height], dtype=cv2.CV_8U)


def _to_floor(place: complex, heading: float, pitch: float, size: tuple[int, int]) -> np.ndarray:
    """Return the homography from a frame's pixels to the floor, which runs from 0 to 1 each way."""
    width, height = size
    focal = width / 2 / np.tan(VIEW / 2)
    to_ray = np.array([[1, 0, 0.5 - width / 2], [0, 1, 0.5 - height / 2], [0, 0, focal]])  # right, down and forward
    sin, cos = np.sin(pitch), np.cos(pitch)
    to_robot = np.array([[0, -HEIGHT_M * sin, HEIGHT_M * cos], [-HEIGHT_M, 0, 0], [0, cos, sin]])  # ahead and left
    sin, cos = np.sin(heading), np.cos(heading)
    to_room = np.array([[cos, -sin, place.real + FLOOR_M / 2], [sin, cos, place.imag + FLOOR_M / 2], [0, 0, FLOOR_M]])
    return to_room @ to_robot @ to_ray
