"""What every source hands to the agent."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
from pydantic import Field

from casl_runtime.contract import Contract, Record
from casl_runtime.errors import CaslError, explain
from casl_runtime.frames import Picture
from casl_runtime.sound import Sound

Snapshot = Picture | np.ndarray  # a frame or a vector
Lazy = Callable[[], Snapshot]  # called only if a step uses it, and may raise CaslError


@dataclass(slots=True)
class Reading:
    sensor: str
    value: Sound | Snapshot | Lazy | CaslError  # an error stands for a malformed message
    received_ns: int  # on the clock that all of an agent's readings share; for sound, just after its last sample
    stamp_ns: int = 0  # on the sensor's own clock, if it has one; for sound, its first sample
    starts_episode: bool = False

    @property
    def duration_ns(self) -> int:
        return self.value.duration_ns if isinstance(self.value, Sound) else 0


class SensorSettings(Record):
    """How to treat one sensor's readings."""

    time: Literal["auto", "header", "receive"] = Field(
        "auto", description="auto: header stamps, moved onto the receiving clock if they are off; or only one of them"
    )
    latency_s: float = Field(0.0, ge=-1, le=1, description="How long before its time a reading was really captured")
    timeout_s: float = Field(
        0.0, ge=0, le=60, description="The age at which the sensor is stale. 0: 0.3 s, or 2.5 steps if that is longer"
    )
    check_signal: bool = Field(True, description="Whether identical frames, or constant samples, are a fault")


Settings = TypeVar("Settings", bound=SensorSettings)
TIMING = {"time", "latency_s"}  # the settings that decide what a step perceives, and so travel in a policy


def as_trained(policy: Contract, given: Mapping[str, Settings], kind: type[Settings]) -> dict[str, Settings]:
    """Each sensor's settings: those given, over the timing that the policy was trained with."""
    try:
        trained = {
            name: SensorSettings.model_validate(fields).model_dump(include=TIMING)
            for name, fields in policy.origin.get("timing", {}).items()
        }
    except (ValueError, AttributeError) as error:
        raise CaslError(f"the policy's origin.timing is damaged ({explain(error)}); export it again") from error
    keys = set(kind.model_fields)
    stated = {
        policy.sensor(name).name: each.model_dump(include=keys, exclude_unset=True) for name, each in given.items()
    }
    return {name: kind(**trained.get(name, {}) | stated.get(name, {})) for name in policy.by_name}
