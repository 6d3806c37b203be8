"""The base of sensors whose readings are of one instant, and of which a step takes the latest."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from casl_runtime.errors import CaslError
from casl_runtime.messages import layouts
from casl_runtime.messages.layouts import Read, Wire
from casl_runtime.messages.topics import EPISODE_START
from casl_runtime.sensors.base import BufferOptions, Decoder, Sensor, SensorBuffer
from casl_runtime.sensors.readings import Moment, Reading, Snapshot
from casl_runtime.sensors.settings import FormatHint
from casl_runtime.util.times import MS

MAX_SNAPSHOTS = 4096  # that one sensor keeps
TRIGGER_SPREAD_NS = 5 * MS  # cameras that are triggered together are stamped a little apart
MOST_EARLY_NS = 200 * MS  # a first snapshot is used by a step that is this long before it


class SnapshotSensor(Sensor):
    """A kind gives `blank`, `message_types`, `read_message`, `fit` and `message_fields`, and gets the rest."""

    @abstractmethod
    def read_message(self, message: Any, type_name: str) -> Any:
        """Return a deserialised message's value. Raises CaslError if it has none."""

    def is_stamped(self, type_name: str) -> bool:
        return True

    def can_read(self, load_first: Callable[[], Any]) -> bool:
        """Say whether a topic holds what the sensor needs. `load_first` gives its first value, or raises CaslError."""
        return True

    def loaded(self, value: Any) -> Any:
        """Return a reading's value in the form that the other methods take."""
        return value

    @abstractmethod
    def fit(self, value: Any) -> np.ndarray:
        """Return the value as the policy's input. Raises CaslError if it is malformed."""

    def payload(self, value: Any) -> np.ndarray:
        """Return the numbers that are recorded of a value, for their size and checksum."""
        return np.array(value, "<f8")

    def is_repeat(self, last: Snapshot, snapshot: Snapshot) -> bool:
        """Say whether two snapshots are more alike than a working sensor's could be."""
        return False

    def provenance(self, moment: Moment) -> dict[str, int]:
        snapshot = moment.snapshots.get(self.name)
        if snapshot is None:
            return {}
        return {f"stamp_ns.{self.name}": snapshot.time_ns, f"crc32.{self.name}": snapshot.checksum()}

    def buffer(self, options: BufferOptions) -> SnapshotBuffer:
        return SnapshotBuffer(self, options)

    def _decoder(self, type_name: str, wire: Wire, hint: FormatHint) -> Decoder:
        return SnapshotDecoder(self, type_name, wire)


class SnapshotDecoder(Decoder):
    """Reads only a message's header, until a step uses it."""

    def __init__(self, sensor: SnapshotSensor, type_name: str, wire: Wire) -> None:
        self._sensor = sensor
        self._type_name = type_name
        self._wire = wire
        self._is_stamped = sensor.is_stamped(type_name)

    def decode(self, read: Read, received_ns: int) -> Reading:
        name = self._sensor.name
        load = partial(self._load, read)
        if not self._is_stamped:
            return Reading(name, load, received_ns)
        try:
            stamp_ns, frame_id = layouts.read_header(read(layouts.HEADER_BYTES), self._wire)
        except CaslError as error:
            return Reading(name, error, received_ns)
        return Reading(name, load, received_ns, stamp_ns, starts_episode=frame_id == EPISODE_START.encode())

    def can_read(self, read_first: Read) -> bool:
        return self._sensor.can_read(partial(self._load, read_first))

    def _load(self, read: Read) -> Any:
        message = layouts.deserialise(read(None), self._type_name, self._wire)
        return self._sensor.read_message(message, self._type_name)


class SnapshotBuffer(SensorBuffer):
    def __init__(self, sensor: SnapshotSensor, options: BufferOptions) -> None:
        self.sensor = sensor
        self._options = options
        self._snapshots: deque[Snapshot] = deque(maxlen=MAX_SNAPSHOTS)
        self._last_used: Snapshot | None = None

    def snapshot(self, reading: Reading, time_ns: int) -> Snapshot:
        if hasattr(reading.value, "duration_ns"):  # which only a stream's blocks have
            raise self.sensor.wrong_value(reading.value)
        return Snapshot(self.sensor, reading.value, time_ns, reading.stamp_ns)

    def add(self, reading: Reading, time_ns: int, restart: bool) -> bool:
        snapshot = self.snapshot(reading, time_ns)
        if restart:
            self._snapshots.clear()
        self._snapshots.append(snapshot)
        self._keep_from(time_ns - self._options.keep_ns)
        return True

    def reaches(self, time_ns: int) -> bool:
        return bool(self._snapshots) and self._snapshots[-1].time_ns >= time_ns

    def gather(self, moment: Moment) -> None:
        """Use the last snapshot taken by then. If that is malformed, the next takes its place."""
        self._keep_from(moment.time_ns + TRIGGER_SPREAD_NS)
        while self._snapshots and self._snapshots[0].time_ns <= moment.time_ns + MOST_EARLY_NS:
            if self.use(self._snapshots[0], moment):
                return
            self._snapshots.popleft()

    def use(self, snapshot: Snapshot, moment: Moment) -> bool:
        """Decode the snapshot into the moment. Returns False if it is malformed."""
        name, health = self.sensor.name, self._options.health
        try:
            moment.inputs[name] = snapshot.fitted()
        except CaslError as error:
            health.drop(str(error))
            return False
        moment.snapshots[name] = snapshot
        last, self._last_used = self._last_used, snapshot
        if snapshot is not last:
            arrival_ns = snapshot.time_ns + self._options.latency_ns
            health.used_snapshot(arrival_ns)
            if last is None or not self.sensor.is_repeat(last, snapshot):
                health.changed(arrival_ns, arrival_ns)
        return True

    def start_over(self, now_ns: int) -> None:
        self._snapshots.clear()
        self._last_used = None

    def restore(self, reading: Reading) -> None:
        self.add(reading, reading.stamp_ns, restart=True)

    def recall(self, moment: Moment, provenance: Mapping[str, str], recorded: Sensor) -> str | None:
        name = self.sensor.name
        if f"stamp_ns.{name}" not in provenance:  # the step had none
            return None
        if not self._snapshots or self._snapshots[-1].time_ns != int(provenance[f"stamp_ns.{name}"]):
            return f"its {name} reading is missing from the recording"
        snapshot = self._snapshots[-1]
        try:
            moment.inputs[name] = snapshot.fitted()
        except CaslError as error:
            return f"its {name} reading is damaged ({error})"
        moment.snapshots[name] = snapshot
        if snapshot.checksum() != int(provenance[f"crc32.{name}"]):
            return f"its {name} reading is not the one that was recorded"
        return None

    def _keep_from(self, time_ns: int) -> None:
        """Let go of the snapshots that a later one had replaced by that time."""
        while len(self._snapshots) > 1 and self._snapshots[1].time_ns <= time_ns:
            self._snapshots.popleft()
