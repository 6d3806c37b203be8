"""The report's video: what each camera saw beside what the policy saw of it, with the sound."""

from __future__ import annotations

from fractions import Fraction
from typing import IO, Any

import av
import cv2
import numpy as np

from casl_runtime.policy.contract import Contract
from casl_runtime.sensors.readings import Moment

RATE_HZ = 16_000
HEIGHT, SCENE_WIDTH = 192, 288
MAX_ROWS = 4
BACKGROUND = 40
BUDGET_BITS = 8 * 40e6  # for the pictures of a whole recording, so that the page still opens
MAX_BIT_RATE = 600_000
SOUND_BIT_RATE = 24_000
KEYFRAME_STEPS = 50


class Film:
    """A WebM with a row for each sensor that is drawn."""

    def __init__(self, file: IO[bytes], contract: Contract, duration_s: float) -> None:
        self._drawn = [sensor for sensor in contract.sensors if sensor.is_drawn][:MAX_ROWS]
        self._container = av.open(file, "w", format="webm")
        options = {"deadline": "realtime", "cpu-used": "-12", "lag-in-frames": "0", "qmax": "63"}
        self._video: Any = self._container.add_stream("libvpx", max(round(contract.rate_hz), 1), options)
        codec = self._video.codec_context
        self._shape = codec.height, codec.width = HEIGHT * max(len(self._drawn), 1), SCENE_WIDTH + HEIGHT
        codec.bit_rate = round(min(MAX_BIT_RATE, BUDGET_BITS / max(duration_s, 1)))
        codec.time_base = Fraction(1, 1000)
        codec.gop_size = KEYFRAME_STEPS
        self._audio: Any = self._container.add_stream("libopus", RATE_HZ, {"compression_level": "0"}, layout="mono")
        self._audio.codec_context.bit_rate = SOUND_BIT_RATE
        self._samples = 0

    def add(self, moment: Moment, sound: np.ndarray) -> float:
        """Append the sound that led up to this moment, and then its picture. Returns the picture's time."""
        block = av.AudioFrame.from_ndarray(np.clip(sound, -1, 1)[None], format="flt", layout="mono")
        block.sample_rate = RATE_HZ
        block.pts = self._samples
        block.time_base = Fraction(1, RATE_HZ)
        self._samples += len(sound)
        planes: Any = cv2.cvtColor(self._compose(moment), cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.pts = self._samples * 1000 // RATE_HZ
        frame.time_base = Fraction(1, 1000)
        self._container.mux([*self._audio.encode(block), *self._video.encode(frame)])
        return frame.pts / 1000

    def close(self) -> None:
        if self._samples:
            self._container.mux([*self._audio.encode(None), *self._video.encode(None)])
        self._container.close()

    def _compose(self, moment: Moment) -> np.ndarray:
        canvas = np.full((*self._shape, 3), BACKGROUND, np.uint8)
        for row, sensor in zip(np.split(canvas, len(canvas) // HEIGHT), self._drawn, strict=False):
            snapshot = moment.snapshots.get(sensor.name)
            scene = sensor.draw_value(snapshot.original, SCENE_WIDTH, HEIGHT) if snapshot else None
            if scene is not None:
                height, width, _ = scene.shape
                top, left = (HEIGHT - height) // 2, (SCENE_WIDTH - width) // 2
                row[top : top + height, left : left + width] = scene
            if sensor.name in moment.inputs:
                seen = sensor.draw(moment.inputs[sensor.name])
                row[:, SCENE_WIDTH:] = cv2.resize(seen, (HEIGHT, HEIGHT), interpolation=cv2.INTER_NEAREST)
        return canvas
