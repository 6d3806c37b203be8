"""What a policy file says about itself: its sensors, actions, rate and state.

The contract is stored as JSON under one metadata key of the ONNX file. docs/policy-file.md describes it.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from casl_runtime.errors import CaslError, explain

FORMAT_VERSION = 1
METADATA_KEY = "casl"
SECOND = 1_000_000_000  # every time in casl is a whole number of nanoseconds
MAX_AUDIO_RATE_HZ = 384_000
MAX_AUDIO_CHANNELS = 64
MAX_STATE_VALUES = 1 << 24

# Sensor names become topic, parameter, column and array names, so they are identifiers.
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]
Twist = tuple[float, float, float]  # forward m/s, left m/s, anticlockwise rad/s
STOP: Twist = (0.0, 0.0, 0.0)
AXES = {"forward": (1.0, 0.0, 0.0), "left": (0.0, 1.0, 0.0), "turn": (0.0, 0.0, 1.0)}
Action = int | np.ndarray  # the index of a discrete one, or a float32 for each part of a continuous one


class Record(BaseModel):
    """A checked, unchanging value. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _no_truth_for_a_number(cls, given: Any) -> Any:
        """pydantic would take true for 1. As text, it is refused by name like any other word."""
        if not isinstance(given, dict):
            return given
        numbers = {name for name, field in cls.model_fields.items() if field.annotation in (int, float)}
        return given | {name: str(given[name]).lower() for name in numbers if isinstance(given.get(name), bool)}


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


# A vector sensor with just these fields of a nav_msgs/Odometry tells a network where it is.
POSE = VectorSensor(
    name="pose",
    fields=(*(f"pose.pose.position.{axis}" for axis in "xy"), *(f"pose.pose.orientation.{axis}" for axis in "xyzw")),
)


def is_pose(sensor: Sensor) -> bool:
    return isinstance(sensor, VectorSensor) and sensor.fields == POSE.fields


class _Actions(Record):
    names: tuple[str, ...] = Field(min_length=1, max_length=4096)
    twists: dict[str, Twist] = {}  # what each name means to a wheeled base

    @model_validator(mode="after")
    def _consistent(self) -> _Actions:
        if len(set(self.names)) < len(self.names) or not set(self.twists) <= set(self.names):
            raise ValueError("action names must differ, and each twist must belong to one")
        return self

    def _table(self) -> np.ndarray:
        return np.array([self.twists[name] for name in self.names])


class DiscreteActions(_Actions):
    """One of the names at each step."""

    kind: Literal["discrete"] = "discrete"

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def text(self, action: Action) -> str:
        return self.names[action]

    def parse(self, text: str) -> Action:
        return self.names.index(text)

    def command(self, action: Action, twists: Mapping[str, Twist]) -> Twist:
        return twists.get(self.names[action], STOP)

    def to_twists(self, actions: np.ndarray) -> np.ndarray:
        return self._table()[actions]

    def from_twists(self, twists: np.ndarray) -> np.ndarray:
        """The nearest actions, with each axis measured against the fastest that any action moves along it."""
        table = self._table()
        scale = np.where(table.any(axis=0), abs(table).max(axis=0), np.inf)
        return np.square((twists[:, None] - table) / scale).sum(axis=2).argmin(axis=1)


class ContinuousActions(_Actions):
    """A number for each name at each step. The command is the sum of each number times its name's twist."""

    kind: Literal["continuous"] = "continuous"
    low: tuple[float, ...]
    high: tuple[float, ...]

    @model_validator(mode="after")
    def _bounded(self) -> ContinuousActions:
        if not len(self.names) == len(self.low) == len(self.high) or not np.less(self.low, self.high).all():
            raise ValueError("each continuous action needs a low and a higher high")
        if any(len(name.split()) != 1 for name in self.names):
            raise ValueError("the name of a continuous action is one word")
        return self

    @classmethod
    def of_wheels(cls, fastest: Twist) -> ContinuousActions:
        """One action, both ways, for each axis along which the base moves."""
        high = {name: speed for name, speed in zip(AXES, fastest, strict=True) if speed}
        low, twists = tuple(-speed for speed in high.values()), {name: AXES[name] for name in high}
        return cls(names=tuple(high), low=low, high=tuple(high.values()), twists=twists)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.names),)

    def text(self, action: Action) -> str:
        return " ".join(f"{name}={value!s}" for name, value in zip(self.names, np.float32(action), strict=True))  # type: ignore[call-overload]

    def parse(self, text: str) -> Action:
        return np.array([word.rpartition("=")[2] for word in text.split()], np.float32).reshape(self.shape)

    def command(self, action: Action, twists: Mapping[str, Twist]) -> Twist:
        return tuple(np.dot(action, [twists.get(name, STOP) for name in self.names]).tolist())

    def to_twists(self, actions: np.ndarray) -> np.ndarray:
        return actions @ self._table()

    def from_twists(self, twists: np.ndarray) -> np.ndarray:
        return (twists @ np.linalg.pinv(self._table())).clip(self.low, self.high)


Actions = DiscreteActions | ContinuousActions


class Interface(Record):
    """What a task offers and a policy needs."""

    sensors: tuple[Annotated[Sensor, Field(discriminator="kind")], ...] = Field(min_length=1)
    actions: Actions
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
    def noise_size(self) -> int:
        """The random numbers that a step takes: for the termination, the option, and each part of the action."""
        return 2 + math.prod(self.actions.shape)

    @property
    def by_name(self) -> dict[str, Sensor]:
        return {sensor.name: sensor for sensor in self.sensors}

    def sensor(self, name: str) -> Sensor:
        if name not in self.by_name:
            raise CaslError(f"the policy has no sensor called {name!r}; use one of: {', '.join(self.by_name)}")
        return self.by_name[name]

    def some(self, names: Collection[str]) -> tuple[Sensor, ...]:
        """Those sensors, in the interface's order. No names means all."""
        if unknown := set(names) - set(self.by_name):
            raise CaslError(f"the task has no sensor called {min(unknown)!r}; use some of: {', '.join(self.by_name)}")
        return tuple(sensor for sensor in self.sensors if not names or sensor.name in names)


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
