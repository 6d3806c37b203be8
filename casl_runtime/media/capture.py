"""A live camera (OpenCV) and microphone (PortAudio). Each has a thread that captures, and reopens if unplugged."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from casl_runtime.errors import CaslError, explain
from casl_runtime.media.pixels import Picture
from casl_runtime.media.sound import Sound
from casl_runtime.util.times import SECOND, steady_ns

REOPEN_EVERY_S = 0.5
OPEN_TIMEOUT_MS, READ_TIMEOUT_MS = 10_000, 2_000  # of a camera's stream
KEPT_BLOCKS = 1024  # of sound, between two steps
SILENT_FOR_S = 1.5  # a device that gives nothing for this long is closed and opened again


class Device:
    """A capturing thread. Subclasses open the device in `_open`, and read it in `_capture` until that fails."""

    def __init__(self, name: str, depth: int, wake: Callable[[], None]) -> None:
        self.name = name
        self.captured: deque[tuple[Any, int]] = deque(maxlen=depth)  # each value, and when it came
        self._wake = wake
        self._closing = threading.Event()
        self._open()
        self._thread = threading.Thread(target=self._run, name=f"casl {type(self).__name__}", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=2 * SILENT_FOR_S)

    def _open(self) -> None:
        raise NotImplementedError

    def _capture(self) -> None:
        raise NotImplementedError

    def _run(self) -> None:
        self._capture()
        while not self._closing.wait(REOPEN_EVERY_S):
            try:
                self._open()
            except CaslError:
                continue  # the agent has seen the sensor go stale, and said so
            self._capture()


class Camera(Device):
    def __init__(self, name: str, wake: Callable[[], None]) -> None:
        super().__init__(name, 1, wake)  # the driver queues frames, so drain it and keep the newest

    def _open(self) -> None:
        if Path(self.name).is_file():
            raise CaslError(f"{self.name} is a file, not a camera; use: casl replay POLICY {self.name}")
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # silent. It moved in OpenCV 4.13
        if "://" in self.name:
            timeouts = [
                cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
                OPEN_TIMEOUT_MS,
                cv2.CAP_PROP_READ_TIMEOUT_MSEC,
                READ_TIMEOUT_MS,
            ]
            self._video = cv2.VideoCapture(self.name, cv2.CAP_FFMPEG, timeouts)
        else:
            self._video = cv2.VideoCapture(int(self.name) if self.name.isdecimal() else self.name)
        if not self._video.isOpened():
            present = ", ".join(cameras()) or "none found"
            raise CaslError(
                f"camera {self.name.rsplit('@', 1)[-1]} cannot be opened; check that it is plugged in and not in use,"
                f" and that you are in the video group (video devices: {present})"
            )

    def _capture(self) -> None:
        while not self._closing.is_set():
            is_good, pixels = self._video.read()
            if not is_good:
                break
            self.captured.append((Picture.of(pixels, "bgr8"), steady_ns()))
            self._wake()
        self._video.release()


class Microphone(Device):
    _portaudio = threading.Lock()
    _open_streams = 0

    def __init__(self, name: str, channels: int, wake: Callable[[], None]) -> None:
        self._channels = channels
        self._has_opened = False
        super().__init__(name, KEPT_BLOCKS, wake)

    def _open(self) -> None:
        audio = sounddevice()
        device = None if self.name == "default" else int(self.name) if self.name.isdecimal() else self.name
        with self._portaudio:
            try:
                if self._has_opened and not Microphone._open_streams:  # PortAudio lists devices only as it starts
                    audio._terminate()
                    audio._initialize()
                # Many microphones refuse any rate but their own, and some any number of channels.
                native = audio.query_devices(device, "input")
                self._rate_hz = round(native["default_samplerate"])
                channels = self._channels if self._channels > 1 else min(2, native["max_input_channels"])
                self._stream = audio.InputStream(
                    self._rate_hz, 0, device, channels, "float32", latency=0.01, callback=self._on_block
                )
                self._heard_ns = steady_ns()
                self._stream.start()
            except (audio.PortAudioError, ValueError) as error:
                present = ", ".join(microphones()) or "none found"
                raise CaslError(
                    f"microphone {self.name!r} cannot be opened ({explain(error)}); name another, or mute the sensor"
                    f" (microphones: {present})"
                ) from error
            self._has_opened = True
            Microphone._open_streams += 1

    def _on_block(self, samples: np.ndarray, *_details: object) -> None:
        self._heard_ns = steady_ns()
        try:
            self.captured.append((Sound(samples.copy(), self._rate_hz), self._heard_ns))
        except CaslError as error:
            self.captured.append((error, self._heard_ns))

    def _capture(self) -> None:
        while not self._closing.wait(0.1) and steady_ns() - self._heard_ns < SILENT_FOR_S * SECOND:
            pass
        with self._portaudio:
            self._stream.close()
            Microphone._open_streams -= 1


def sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise CaslError("a microphone needs PortAudio; run: sudo apt install libportaudio2") from error
    return sounddevice


def cameras() -> list[str]:
    return sorted(map(str, Path("/dev").glob("video*")))


def microphones() -> list[str]:
    return [device["name"] for device in sounddevice().query_devices() if device["max_input_channels"]]
