"""What a user can say about any sensor."""

from __future__ import annotations

from typing import Literal, NamedTuple

from pydantic import Field

from casl_runtime.util.records import Record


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


TIMING = {"time", "latency_s"}  # the settings that decide what a step perceives, and so travel in a policy


class FormatHint(NamedTuple):
    """What the user says of a topic whose messages do not describe themselves. 0 is not known."""

    rate_hz: int = 0
    channels: int = 0


NO_HINT = FormatHint()
