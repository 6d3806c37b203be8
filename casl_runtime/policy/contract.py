"""What a policy file says about itself: its sensors, actions, rate and state.

The contract is stored as JSON under one metadata key of the ONNX file. docs/policy-file.md describes it.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from casl_runtime.errors import CaslError, explain
from casl_runtime.policy.actions import Actions
from casl_runtime.sensors.base import AnySensor, Sensor
from casl_runtime.util.records import Name, Record
from casl_runtime.util.times import SECOND

FORMAT_VERSION = 1
METADATA_KEY = "casl"
MAX_STATE_VALUES = 1 << 24


class Interface(Record):
    """What a task offers and a policy needs."""

    sensors: tuple[AnySensor, ...] = Field(min_length=1)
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
        """How many random numbers a step takes: for the termination, the option, and each part of the action."""
        return 2 + math.prod(self.actions.shape)

    @property
    def by_name(self) -> dict[str, Sensor]:
        return {sensor.name: sensor for sensor in self.sensors}

    def sensor(self, name: str) -> Sensor:
        if name not in self.by_name:
            raise CaslError(f"the policy has no sensor called {name!r}; use one of: {', '.join(self.by_name)}")
        return self.by_name[name]

    def some(self, names: Collection[str]) -> tuple[Sensor, ...]:
        """Return those sensors, in the interface's order. No names means all."""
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
    """An interface, with the state and the origin of the policy that has it."""

    format: int = FORMAT_VERSION
    options: int = Field(ge=1)
    state: tuple[StateTensor, ...]
    origin: dict[str, Any] = Field(default_factory=dict)  # task, command, seed, steps, settings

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
