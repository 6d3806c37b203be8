"""What every source hands to the agent, and what a step is given of it."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np


@dataclass(slots=True)
class Reading:
    """One frame, vector or block of a sensor.

    The value is whatever its kind takes. A CaslError stands for a malformed message. A snapshot may be a function,
    which is called only if a step uses it, and may raise CaslError. A block of a stream has `duration_ns`, `nbytes`
    and `copy`.
    """

    sensor: str
    value: Any
    received_ns: int  # on the clock that all of an agent's readings share; for a block, just after its end
    stamp_ns: int = 0  # on the sensor's own clock, if it has one; for a block, its start
    starts_episode: bool = False

    @property
    def duration_ns(self) -> int:
        return getattr(self.value, "duration_ns", 0)


class SnapshotFormat(Protocol):
    """What a Snapshot needs of its sensor."""

    def loaded(self, value: Any) -> Any: ...

    def fit(self, value: Any) -> np.ndarray: ...

    def payload(self, value: Any) -> np.ndarray: ...


class Snapshot:
    """One reading of an instant, such as a frame. It is decoded when it is first used."""

    __slots__ = ("_fitted", "_format", "_is_loaded", "_value", "stamp_ns", "time_ns")

    def __init__(self, sensor: SnapshotFormat, value: Any, time_ns: int, stamp_ns: int = 0) -> None:
        self.time_ns = time_ns  # on the shared timeline
        self.stamp_ns = stamp_ns  # as the sensor stamped it
        self._format = sensor
        self._value = value
        self._is_loaded = False
        self._fitted: np.ndarray | None = None

    @property
    def original(self) -> Any:
        if not self._is_loaded:
            value = self._value() if callable(self._value) else self._value
            self._value = self._format.loaded(value)
            self._is_loaded = True
        return self._value

    @property
    def payload(self) -> np.ndarray:
        return self._format.payload(self.original)

    def fitted(self) -> np.ndarray:
        """Return it as the policy takes it. Raises CaslError if it is malformed."""
        if self._fitted is None:
            self._fitted = self._format.fit(self.original)
        return self._fitted

    def checksum(self) -> int:
        return zlib.crc32(self.payload.data)


@dataclass(slots=True)
class Moment:
    """What one step perceives."""

    time_ns: int
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    snapshots: dict[str, Snapshot] = field(default_factory=dict)  # those that the inputs came from
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)  # of streams, in samples at the policy's rate
    restart: bool = False
    faults: tuple[str, ...] = ()
    stamp_ns: int = 0  # of the frame that paced it, as its camera stamped it, or 0
