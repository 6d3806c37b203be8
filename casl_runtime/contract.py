"""What a policy file says about itself: its sensors, actions, rate and state.

The contract is stored as JSON under one metadata key of the ONNX file. docs/policy-file.md describes it.
"""

from __future__ import annotations

import json
import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from casl_runtime.errors import CaslError

FORMAT_VERSION = 1
METADATA_KEY = "casl"
SECOND = 1_000_000_000  # every time in casl is a whole number of nanoseconds
MAX_AUDIO_RATE_HZ = 384_000
MAX_AUDIO_CHANNELS = 64
MAX_STATE_VALUES = 1 << 24

# Sensor names become topic, parameter, column and array names, so they are identifiers.
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]
Twist = tuple[float, float, float]  # forward m/s, left m/s, anticlockwise rad/s


class Record(BaseModel):
    """A checked, unchanging value. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class ImageSensor(Record):
    kind: Literal["image"] = "image"
    name: Name = "camera"
    height: int = Field(84, ge=1, le=2048)
    width: int = Field(84, ge=1, le=2048)
    channels: Literal[1, 3] = 1  # grey or RGB

    def blank(self) -> np.ndarray:
        return np.zeros((self.height, self.width, self.channels), np.uint8)

    def __str__(self) -> str:
        return f"{self.name} ({self.width}x{self.height} {'grey' if self.channels == 1 else 'RGB'})"


class AudioSensor(Record):
    kind: Literal["audio"] = "audio"
    name: Name = "microphone"
    rate_hz: int = Field(16_000, ge=1_000, le=MAX_AUDIO_RATE_HZ)
    samples: int = Field(1_600, ge=1, le=1 << 20)  # the window that each step hears
    channels: int = Field(1, ge=1, le=MAX_AUDIO_CHANNELS)
    lag_s: float = Field(0.0, ge=0.0, le=1.0)  # the window ends this long before the frame

    def blank(self) -> np.ndarray:
        return np.zeros((self.samples, self.channels), np.float32)

    def __str__(self) -> str:
        return f"{self.name} ({self.samples} samples x {self.channels} at {self.rate_hz} Hz)"


class VectorSensor(Record):
    kind: Literal["vector"] = "vector"
    name: Name
    fields: tuple[str, ...] = Field(min_length=1, max_length=4096)  # such as "linear_acceleration.x"

    def blank(self) -> np.ndarray:
        return np.zeros(len(self.fields), np.float32)

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(self.fields)})"


Sensor = ImageSensor | AudioSensor | VectorSensor


class DiscreteActions(Record):
    kind: Literal["discrete"] = "discrete"
    names: tuple[str, ...] = Field(min_length=1)
    twists: dict[str, Twist] = {}  # what each action means to a wheeled base

    @model_validator(mode="after")
    def _consistent(self) -> DiscreteActions:
        if len(set(self.names)) < len(self.names) or not set(self.twists) <= set(self.names):
            raise ValueError("action names must differ, and each twist must belong to one")
        return self


class Interface(Record):
    """What a task offers and a policy needs."""

    sensors: tuple[Annotated[Sensor, Field(discriminator="kind")], ...] = Field(min_length=1)
    actions: DiscreteActions
    rate_hz: float = Field(10.0, ge=0.1, le=1_000.0)

    @model_validator(mode="after")
    def _distinct(self) -> Interface:
        if len(self.by_name) < len(self.sensors):
            raise ValueError("sensor names must differ")
        return self

    @property
    def period_ns(self) -> int:
        return round(SECOND / self.rate_hz)

    @property
    def by_name(self) -> dict[str, Sensor]:
        return {sensor.name: sensor for sensor in self.sensors}

    def sensor(self, name: str) -> Sensor:
        if name not in self.by_name:
            raise CaslError(f"the policy has no sensor called {name!r}; use one of: {', '.join(self.by_name)}")
        return self.by_name[name]


class StateTensor(Record):
    """One piece of recurrent state. It starts as zeros."""

    name: Name
    shape: tuple[Annotated[int, Field(ge=1)], ...]  # without the batch
    dtype: Literal["float32", "int64"]

    @model_validator(mode="after")
    def _bounded(self) -> StateTensor:
        if math.prod(self.shape) > MAX_STATE_VALUES:
            raise ValueError(f"a state tensor holds at most {MAX_STATE_VALUES} values")
        return self


class Contract(Interface):
    format: int = FORMAT_VERSION
    options: int = Field(ge=1)
    state: tuple[StateTensor, ...]
    origin: dict[str, Any] = {}  # task, command, seed, steps, settings

    @classmethod
    def parse(cls, text: str, source: str) -> Contract:
        try:
            fields = json.loads(text)
            if fields["format"] > FORMAT_VERSION:
                raise CaslError(
                    f"{source} is a policy of format {fields['format']}, newer than this casl reads"
                    f" ({FORMAT_VERSION}); upgrade casl"
                )
            return cls.model_validate(fields)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise CaslError(f"{source} has a damaged casl description ({explain(error)}); export it again") from error


def explain(error: Exception) -> str:
    """An exception as one line."""
    if isinstance(error, ValidationError):
        problems = ((".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors())
        return "; ".join(f"{where}: {what}" if where else what for where, what in problems)
    return " ".join(str(error).split()) or type(error).__name__
