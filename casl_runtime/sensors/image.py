"""The image sensor: a camera."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import cv2
import numpy as np
from pydantic import Field

from casl_runtime.media import pixels
from casl_runtime.media.capture import Camera, Device
from casl_runtime.media.pixels import Picture
from casl_runtime.media.sound import PCM
from casl_runtime.messages import layouts
from casl_runtime.sensors.base import Check, Checkup, Sensor, SensorSection
from casl_runtime.sensors.readings import Snapshot
from casl_runtime.sensors.snapshot import SnapshotSensor
from casl_runtime.util.records import Name

USUAL_ASPECT = 4 / 3  # at which a compressed frame is drawn
# A picture is nearly blank with less contrast, or with a brightness outside this range.
LEAST_CONTRAST = 2
DARKEST, BRIGHTEST = 8, 247
# The most by which augmentation varies a picture.
EXPOSURE, WHITE_BALANCE = 0.3, 0.07  # logarithms of gains
BLACK_LEVEL = 12
SHAKE = 0.025  # of its width and height, at each step
PITCH_IN_SHAKES = 3  # through a whole episode


class ImageSensor(SnapshotSensor):
    """Its values are Pictures or uint8 arrays of any size, and its input is uint8 [height, width, channel]."""

    message_types: ClassVar[tuple[str, ...]] = (layouts.IMAGE, layouts.COMPRESSED_IMAGE)
    role: ClassVar[str] = "camera"
    default_device: ClassVar[str] = "0"
    can_pace: ClassVar[bool] = True
    is_drawn: ClassVar[bool] = True
    stuck_fault: ClassVar[str] = "frozen (identical frames)"

    kind: Literal["image"] = "image"
    name: Name = "camera"
    height: int = Field(84, ge=1, le=2048)
    width: int = Field(84, ge=1, le=2048)
    channels: Literal[1, 3] = 1  # grey or RGB

    def blank(self) -> np.ndarray:
        return np.zeros((self.height, self.width, self.channels), np.uint8)

    def __str__(self) -> str:
        return f"{self.name} ({self.width}x{self.height} {'grey' if self.channels == 1 else 'RGB'})"

    @classmethod
    def content(cls, type_name: str, first_message: Callable[[], Any]) -> str | None:
        if type_name not in cls.message_types:
            return None
        message = first_message()
        encoding = "" if message is None else _picture_in(message, type_name).encoding
        if encoding.startswith(PCM):
            return None
        return "depth" if pixels.is_depth(encoding) else cls.kind_name()

    def read_message(self, message: Any, type_name: str) -> Picture:
        return _picture_in(message, type_name)

    def message_fields(self, value: Picture) -> tuple[str, tuple[Any, ...]]:
        if value.width is None:
            return layouts.COMPRESSED_IMAGE, (value.encoding, value.octets)
        return layouts.IMAGE, (value.height, value.width, value.encoding, value.is_bigendian, value.step, value.octets)

    def loaded(self, value: Any) -> Picture:
        if isinstance(value, np.ndarray):
            return Picture.of(value)
        if not isinstance(value, Picture):
            raise self.wrong_value(value)
        return value

    def fit(self, value: Picture) -> np.ndarray:
        return pixels.fit(value, self)

    def payload(self, value: Picture) -> np.ndarray:
        return value.octets

    def is_repeat(self, last: Snapshot, snapshot: Snapshot) -> bool:
        """Sensor noise can average away in the small picture, so the originals have the last word."""
        if last.fitted().tobytes() != snapshot.fitted().tobytes():
            return False
        return np.array_equal(last.payload, snapshot.payload)

    def open_device(self, name: str, wake: Callable[[], None]) -> Device:
        return Camera(name, wake)

    def checkup(self) -> Checkup:
        return ImageCheckup()

    def draw(self, policy_input: np.ndarray) -> np.ndarray:
        return policy_input.repeat(3 // self.channels, axis=2)

    def draw_value(self, value: Picture, width: int, height: int) -> np.ndarray:
        aspect = value.width / value.height if value.width else USUAL_ASPECT
        shown_width = max(min(width, round(height * aspect)), 1)
        shown_height = max(min(height, round(width / aspect)), 1)
        return pixels.fit(value, ImageSensor(width=shown_width, height=shown_height, channels=3))

    @classmethod
    def of_array(cls, name: str, shape: tuple[int, ...], dtype: np.dtype, rate_hz: float) -> Sensor | None:
        is_picture = len(shape) > 2 or (len(shape) == 2 and dtype == np.uint8)
        if not is_picture:
            return None
        if dtype != np.uint8 or shape[2:] not in ((), (1,), (3,)):
            raise ValueError(f"{name} is {dtype} {shape}; a picture is uint8 [height, width, 1 or 3]")
        return cls(name=name, height=shape[0], width=shape[1], channels=3 if shape[2:] == (3,) else 1)

    def as_value(self, array: np.ndarray) -> Picture:
        return Picture.of(array)

    def can_be_fed_by(self, offered: Sensor) -> bool:
        return isinstance(offered, ImageSensor)

    def noise(self, random: np.random.Generator, inputs: np.ndarray) -> np.ndarray:
        return np.frombuffer(random.bytes(inputs.size), np.uint8).reshape(inputs.shape)

    def augment(self, random: np.random.Generator, inputs: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Vary the exposure, white balance and black level, and shake the camera. Never mirror: left is not right."""
        count, height, width, channels = inputs.shape
        exposure = draws[:, :1]
        balance = draws[:, 1 : 1 + channels]
        black = draws[:, 4:5]
        pitch = draws[:, 5:]
        gains = np.exp(EXPOSURE * exposure + WHITE_BALANCE * balance)
        offsets = np.repeat(BLACK_LEVEL * black[..., None], channels, axis=1)
        tints = np.concatenate([gains[:, None] * np.eye(channels), offsets], axis=2)
        shakes = random.uniform(-1, 1, (count, 2)) + (0, PITCH_IN_SHAKES) * pitch
        warps = np.tile(np.eye(2, 3), (count, 1, 1))
        warps[:, :, 2] = SHAKE * shakes * (width, height)
        for picture, tint, warp in zip(inputs, tints, warps, strict=True):
            moved = cv2.warpAffine(picture, warp, (width, height), borderMode=cv2.BORDER_REPLICATE)
            picture[:] = cv2.transform(moved, tint).reshape(picture.shape)
        return inputs


def _picture_in(message: Any, type_name: str) -> Picture:
    if type_name == layouts.COMPRESSED_IMAGE:
        return Picture(message.data, message.format)
    shape = (message.width, message.height, message.step)
    return Picture(message.data, message.encoding, *shape, bool(message.is_bigendian))


class ImageCheckup(Checkup):
    def verdict(self, rate_hz: float, needed_hz: float, last_input: np.ndarray | None) -> tuple[str, list[Check]]:
        text, checks = super().verdict(rate_hz, needed_hz, last_input)
        if last_input is not None:
            brightness, contrast = last_input.mean(), last_input.std()
            text += f", brightness {brightness:.0f} of 255, contrast {contrast:.0f}"
            is_blind = contrast < LEAST_CONTRAST or not DARKEST < brightness < BRIGHTEST
            checks.append(Check(is_blind, "nearly blank", "uncover the lens, or change the light or the exposure"))
        return text, checks


class ImageSection(SensorSection):
    kind: ClassVar[str] = "image"
    alias: ClassVar[str] = "camera"
    name_hints: ClassVar[tuple[str, ...]] = ("cam", "image")

    width: int = Field(64, ge=8, le=512)
    height: int = Field(48, ge=8, le=512)
    channels: int = 3

    def sensor(self, name: str, rate_hz: float) -> Sensor:
        return ImageSensor.model_validate({"name": name} | self.model_dump(include={"width", "height", "channels"}))
