"""The rover's camera: a backdrop, things before it, and the faults of real cameras."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from casl_runtime.sensors.image import ImageSensor
from casl_runtime.sim.rover import scenery
from casl_runtime.sim.rover.scenery import BACKDROP, CORNERS, LAYERS, SUBPIXEL_BITS

CAMERA = ImageSensor(width=64, height=48, channels=3)
SIZE, CLUTTER = (CAMERA.width, CAMERA.height), 8
HORIZON_M = 100.0  # what is further away is not drawn
_GRAIN = np.random.default_rng(0).integers(0, 256, (512, CAMERA.width, 3), np.uint8)


@dataclass
class Look:
    """The backdrop, colours, exposure and faults of the camera for one episode."""

    backdrop: np.ndarray
    colours: list[list[list[float]]]  # [thing, layer]
    tint: np.ndarray  # exposure, white balance and glare, as one colour transform
    shadows: np.ndarray
    blur: float
    grain: float
    quality: int  # of JPEG, or 0 for none
    drop_chance: float


class Cameras:
    """One camera for each world."""

    def __init__(self, worlds: int) -> None:
        self.view, self._pitch, self._shake, self._pan = np.zeros((4, worlds))  # radians
        self.sizes_m, self._heights_m = np.zeros((2, worlds, 2 + CLUTTER))
        self._outlines = np.zeros((worlds, 2 + CLUTTER, LAYERS, CORNERS), complex)
        self._frames = np.zeros((worlds, CAMERA.height, CAMERA.width, 3), np.uint8)
        self._looks: dict[int, Look] = {}
        self._is_new = np.ones(worlds, bool)

    def furnish(self, random: np.random.Generator, row: int, is_held: bool) -> None:
        # A search would end at anything much like a marker. Held ones are mostly in view, to be told from such things.
        likeness = random.uniform(0.3, 0.62 if is_held else 0.42)
        markers = scenery.things(random, scenery.marker_colours(random), stretch=0.17)
        clutter = scenery.things(random, scenery.other_colours(random, CLUTTER, likeness), stretch=0.4)
        self._outlines[row], colours = map(np.concatenate, zip(markers, clutter, strict=True))
        self.sizes_m[row] = [*random.uniform(0.3, 0.42, 2), *random.uniform(0.2, 1.2, CLUTTER)]
        self._heights_m[row] = random.uniform(-0.15, 0.15, 2 + CLUTTER) * (1 + 1.2 * is_held)
        self.view[row] = np.radians(random.uniform(55, 85))
        self._shake[row] = random.uniform(0, 0.012)
        self.cut(random, row)
        gains = np.exp(random.normal(0, 0.05, 3) + random.normal(0, 0.05) * np.array([1, 0, -1]))
        exposure = np.diag(gains * random.uniform(0.6, 1.25))
        desaturation = np.eye(3) + random.uniform(-0.1, 0.15) * (1 / 3 - np.eye(3))
        mixing = exposure @ desaturation
        backdrop = scenery.backdrop(random, likeness)
        shadows = cv2.resize(random.uniform(255 * random.uniform(0.55, 1), 255, (4, 5)).astype(np.uint8), SIZE)
        self._looks[row] = Look(
            backdrop=np.hstack([backdrop, backdrop[:, : BACKDROP[1] // 3]]),
            colours=colours.tolist(),
            tint=np.column_stack([mixing, np.full(3, random.uniform(-12, 14))]),
            shadows=cv2.merge([shadows] * 3),
            blur=random.choice([0, 0, 0.5, 0.8]),
            grain=random.uniform(0, 0.25) ** 2 * 2,
            quality=int(random.integers(55, 96)) * (random.random() < 0.2),
            drop_chance=random.choice([0, 0.03, 0.15]),
        )
        self._is_new[row] = True

    def cut(self, random: np.random.Generator, row: int) -> None:
        self._pan[row] = random.uniform(0, 2 * np.pi)
        self._pitch[row] = random.uniform(-0.1, 0.1)

    def film(self, random: np.random.Generator, rows: np.ndarray, heading: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Return their frames. `seen` is [row, thing]: each one's place, with ahead real and left imaginary."""
        per_radian = CAMERA.width / self.view[rows]
        draws = random.random((len(rows), 2))
        pitch = self._pitch[rows] + self._shake[rows] * random.standard_normal(len(rows))
        ranges = np.maximum(abs(seen), 0.1)
        centres = -np.angle(seen) + 1j * (pitch[:, None] - self._heights_m[rows] / ranges)
        spans = self.sizes_m[rows] / ranges
        angles = centres[..., None, None] + spans[..., None, None] * self._outlines[rows]
        outlines = scenery.points(complex(*SIZE) / 2 - (0.5 + 0.5j) + per_radian[:, None, None, None] * angles)
        in_view = ((abs(centres.real) - 1.5 * spans < self.view[rows, None] / 2) & (ranges < HORIZON_M)).tolist()
        ranges[:, :2] -= HORIZON_M  # clutter never hides a marker
        order = np.argsort(-ranges, axis=1).tolist()

        # The backdrop is far away, so only turning moves it.
        scale = BACKDROP[1] / (2 * np.pi)
        warps = np.zeros((len(rows), 2, 3))
        warps[:, 0, 0] = warps[:, 1, 1] = scale / per_radian
        warps[:, 0, 2] = (self._pan[rows] - heading) % (2 * np.pi) * scale
        warps[:, 1, 2] = BACKDROP[0] / 2 - scale * (pitch + CAMERA.height / 2 / per_radian)
        for index, (row, (drop, grain)) in enumerate(zip(rows.tolist(), draws.tolist(), strict=True)):
            look = self._looks[row]
            if drop < look.drop_chance and not self._is_new[row]:
                continue
            frame = cv2.warpAffine(look.backdrop, warps[index], SIZE, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
            for thing in filter(in_view[index].__getitem__, order[index]):
                for layer, colour in enumerate(look.colours[thing]):
                    if not layer or colour != look.colours[thing][0]:
                        cv2.fillConvexPoly(frame, outlines[index, thing, layer], colour, cv2.LINE_8, SUBPIXEL_BITS)
            self._frames[row] = _developed(frame, look, int(grain * (len(_GRAIN) - CAMERA.height)))
        self._is_new[rows] = False
        return self._frames[rows]


def _developed(frame: np.ndarray, look: Look, grain_row: int) -> np.ndarray:
    frame = cv2.transform(cv2.multiply(frame, look.shadows, scale=1 / 255), look.tint)
    if look.blur:
        frame = cv2.GaussianBlur(frame, (3, 3), look.blur)
    frame = cv2.addWeighted(frame, 1, _GRAIN[grain_row : grain_row + CAMERA.height], look.grain, -128 * look.grain)
    if look.quality:
        _, packed = cv2.imencode(".jpg", frame[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, look.quality))
        return cv2.imdecode(packed, cv2.IMREAD_COLOR)[..., ::-1]  # type: ignore[index]
    return frame
