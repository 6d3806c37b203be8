"""The report's video: what each camera saw beside what the policy saw of it, with the sound."""

from __future__ import annotations

from fractions import Fraction
from typing import IO, Any

import av
import cv2
import numpy as np

from casl_runtime import frames
from casl_runtime.contract import Contract, ImageSensor
from casl_runtime.frames import Picture
from casl_runtime.fusion import Moment

RATE_HZ = 16_000
HEIGHT, SCENE_WIDTH = 192, 288
MAX_CAMERAS = 4
BUDGET_BITS = 8 * 40e6  # for the pictures of a whole recording, so that the page still opens
MAX_BIT_RATE = 600_000


class Film:
    def __init__(self, file: IO[bytes], contract: Contract, duration_s: float) -> None:
        self._cameras = [sensor for sensor in contract.sensors if isinstance(sensor, ImageSensor)][:MAX_CAMERAS]
        self._container = av.open(file, "w", format="webm")
        options = {"deadline": "realtime", "cpu-used": "-12", "lag-in-frames": "0", "qmax": "63"}
        self._video: Any = self._container.add_stream("libvpx", max(round(contract.rate_hz), 1), options)
        codec = self._video.codec_context
        self._shape = codec.height, codec.width = HEIGHT * max(len(self._cameras), 1), SCENE_WIDTH + HEIGHT
        codec.bit_rate = round(min(MAX_BIT_RATE, BUDGET_BITS / max(duration_s, 1)))
        codec.time_base, codec.gop_size = Fraction(1, 1000), 50
        self._audio: Any = self._container.add_stream("libopus", RATE_HZ, {"compression_level": "0"}, layout="mono")
        self._audio.codec_context.bit_rate = 24_000
        self._samples = 0

    def add(self, moment: Moment, sound: np.ndarray) -> float:
        """Append the sound that led up to this moment, and then its picture. Returns the picture's time."""
        block = av.AudioFrame.from_ndarray(np.clip(sound, -1, 1)[None], format="flt", layout="mono")
        block.sample_rate, block.pts, block.time_base = RATE_HZ, self._samples, Fraction(1, RATE_HZ)
        self._samples += len(sound)
        planes: Any = cv2.cvtColor(self._compose(moment), cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.pts, frame.time_base = self._samples * 1000 // RATE_HZ, Fraction(1, 1000)
        self._container.mux([*self._audio.encode(block), *self._video.encode(frame)])
        return frame.pts / 1000

    def close(self) -> None:
        if self._samples:
            self._container.mux([*self._audio.encode(None), *self._video.encode(None)])
        self._container.close()

    def _compose(self, moment: Moment) -> np.ndarray:
        canvas = np.full((*self._shape, 3), 40, np.uint8)
        for row, sensor in zip(np.split(canvas, len(canvas) // HEIGHT), self._cameras, strict=False):
            if (shot := moment.shots.get(sensor.name)) and isinstance(picture := shot.original, Picture):
                aspect = picture.width / picture.height if picture.width else 4 / 3
                width, height = min(SCENE_WIDTH, round(HEIGHT * aspect)), min(HEIGHT, round(SCENE_WIDTH / aspect))
                scene = frames.fit(picture, ImageSensor(width=max(width, 1), height=max(height, 1), channels=3))
                top, left = (HEIGHT - scene.shape[0]) // 2, (SCENE_WIDTH - scene.shape[1]) // 2
                row[top : top + scene.shape[0], left : left + scene.shape[1]] = scene
                seen = cv2.resize(shot.fitted(), (HEIGHT, HEIGHT), interpolation=cv2.INTER_NEAREST)
                row[:, SCENE_WIDTH:] = seen.reshape(HEIGHT, HEIGHT, -1)
        return canvas
