"""Decides when a step is due, and gathers what each sensor had to say at that moment."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from casl_runtime.errors import CaslError
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.base import READ_AHEAD_NS, BufferOptions, OnBlock, SensorBuffer
from casl_runtime.sensors.health import STALE_NS, Health
from casl_runtime.sensors.readings import Moment, Reading, Snapshot
from casl_runtime.sensors.settings import SensorSettings
from casl_runtime.sensors.snapshot import MAX_SNAPSHOTS, SnapshotBuffer
from casl_runtime.sync.clock import REWIND_NS, SensorClock
from casl_runtime.sync.pacer import Pacer
from casl_runtime.util.times import SECOND

MAX_IDLE_NS = 5 * SECOND  # with no camera to pace it, a replay skips a longer silence instead of stepping through
KEEP_NS = SECOND // 4  # of snapshots, beyond the sensors' latency and any reading ahead
MAX_RESTARTS = 64  # that can be waiting for their steps
ALWAYS = (-math.inf, math.inf)


class SensorStatus(NamedTuple):
    fault: str | None
    doubt: str | None  # an offset that is taken for its clock's error, and might as well be its readings' age
    rate_hz: float
    age_s: float | None  # None until a reading has come
    dropped: int  # malformed readings
    problem: str  # why the last was dropped, or why none is coming
    delay_ns: int  # arrival less stamp


class Synchroniser:
    """A `live` one never waits. Otherwise a step waits until every sensor has caught up with its frame.

    The first sensor that can pace, a camera, says when steps are. With none, the clock does. No step is made outside
    `between_ns`.
    """

    def __init__(
        self,
        interface: Interface,
        *,
        live: bool,
        muted: Collection[str],
        settings: Mapping[str, SensorSettings],
        on_block: OnBlock = lambda *_: None,
        between_ns: tuple[float, float] = ALWAYS,
    ) -> None:
        for name in (*muted, *settings):
            interface.sensor(name)
        self._interface = interface
        self._live = live
        self._between_ns = between_ns
        self.sensors = {name: sensor for name, sensor in interface.by_name.items() if name not in muted}
        self.earliest_ns: int | None = None
        self._settings = {name: settings.get(name, SensorSettings()) for name in self.sensors}
        self._latency_ns = {name: round(each.latency_s * SECOND) for name, each in self._settings.items()}

        keep_ns = KEEP_NS + max(self._latency_ns.values(), default=0) + (0 if live else READ_AHEAD_NS)
        self._health: dict[str, Health] = {}
        self._buffers: dict[str, SensorBuffer] = {}
        self._pacing: SnapshotBuffer | None = None
        for name, sensor in self.sensors.items():
            self._health[name] = health = Health(name, self._settings[name], interface.period_ns, sensor.stuck_fault)
            buffer = sensor.buffer(BufferOptions(health, on_block, live, keep_ns, self._latency_ns[name]))
            self._buffers[name] = buffer
            if self._pacing is None and sensor.can_pace and isinstance(buffer, SnapshotBuffer):
                self._pacing = buffer
        self._following = [buffer for buffer in self._buffers.values() if buffer is not self._pacing]
        self._pacing_latency_ns = self._latency_ns[self._pacing.sensor.name] if self._pacing else 0
        self._start_timeline()

    def _start_timeline(self) -> None:
        self._clocks = {name: SensorClock(settings) for name, settings in self._settings.items()}
        self._pacer = Pacer(self._interface.period_ns)
        self._frames: deque[Snapshot] = deque(maxlen=1 if self._live else MAX_SNAPSHOTS)
        self._restarts_ns: deque[int] = deque(maxlen=MAX_RESTARTS)
        self._now_ns: int | None = None

    @property
    def is_paced_by_sensor(self) -> bool:
        return self._pacing is not None

    def add(self, reading: Reading) -> None:
        name = reading.sensor
        self._pass_time(reading.received_ns)
        if name not in self.sensors:  # muted, unless it is a mistake
            self._interface.sensor(name)
            if reading.starts_episode:
                self._restarts_ns.append(reading.received_ns)
            return
        clock = self._clocks[name]
        health = self._health[name]
        buffer = self._buffers[name]
        if isinstance(reading.value, CaslError):
            health.drop(str(reading.value))
            return
        duration_ns = reading.duration_ns
        placed_ns, rewound = clock.place(reading.stamp_ns, reading.received_ns, duration_ns)
        time_ns = placed_ns - self._latency_ns[name]
        self.earliest_ns = time_ns if self.earliest_ns is None else min(self.earliest_ns, time_ns)
        restart = rewound or reading.starts_episode
        if restart:
            self._restarts_ns.append(time_ns + duration_ns)
        if self._pacing and buffer is self._pacing:
            frame = self._pacing.snapshot(reading, time_ns)
            if rewound and self._settings[name].time == "header":
                self._pacer.due_ns = None
            if self._pacer.wants(time_ns):
                self._frames.append(frame)
        elif not buffer.add(reading, time_ns, restart):
            return
        health.arrived(placed_ns, placed_ns + duration_ns, reading.received_ns, clock.backlog_ns)

    def due(self, now_ns: int, wait: bool = True) -> Iterator[Moment]:
        """Yield the moments that can be stepped by now."""
        self._pass_time(now_ns)
        wait = wait and not self._live
        return self._due_by_frames(now_ns, wait) if self._pacing else self._due_by_clock(now_ns, wait)

    def now(self, time_ns: int) -> Moment | None:
        """Return the moment at this time, due or not: for a simulator, which has just given every sensor's reading."""
        return self._gather(time_ns, self._frames.pop() if self._frames else None)

    def finish(self) -> Iterator[Moment]:
        """Yield the moments that were waiting for readings that will now never come."""
        if self._now_ns is not None:
            for buffer in self._buffers.values():
                buffer.flush(self._now_ns)
            yield from self.due(self._now_ns, wait=False)

    def faults(self, now_ns: int) -> tuple[str, ...]:
        return tuple(fault for health in self._health.values() if (fault := health.fault(now_ns)))

    def statuses(self, now_ns: int) -> dict[str, SensorStatus]:
        return {name: self._status(name, now_ns) for name in self.sensors}

    @property
    def longest_timeout_ns(self) -> int:
        return max((health.timeout_ns for health in self._health.values()), default=STALE_NS)

    def explain_absence(self, sensor: str, problem: str) -> None:
        self._health[sensor].problem = problem

    def losses(self) -> list[str]:
        """Describe the readings that were dropped."""
        damaged = [health for health in self._health.values() if health.dropped]
        return [f"{health.name}: {health.dropped} readings dropped ({health.problem})" for health in damaged]

    def unusable(self) -> str | None:
        """Say so if every reading of some sensor was malformed."""
        for health in self._health.values():
            if health.dropped and not health.used:
                return f"no reading of {health.name} could be used: {health.problem}"
        return None

    def _status(self, name: str, now_ns: int) -> SensorStatus:
        health, clock = self._health[name], self._clocks[name]
        doubt = None
        if clock.offset_ns > health.timeout_ns:
            doubt = (
                f"{name}'s readings are stamped {clock.offset_ns / SECOND:.1f} s before they arrive. That is taken"
                " for a wrong clock; if they are really that old, the robot is acting on the past"
            )
        return SensorStatus(
            fault=health.fault(now_ns),
            doubt=doubt,
            rate_hz=health.rate_hz(now_ns),
            age_s=health.age_s(now_ns),
            dropped=health.dropped,
            problem=health.problem,
            delay_ns=clock.delay_ns,
        )

    def _pass_time(self, now_ns: int) -> None:
        if self._live and self._now_ns is not None and now_ns < self._now_ns - REWIND_NS:
            self._start_over(self._now_ns, now_ns)
        self._now_ns = now_ns

    def _start_over(self, before_ns: int, now_ns: int) -> None:
        """Forget all that is held, because simulated time has gone back, as when a bag loops."""
        self._start_timeline()
        for name, health in self._health.items():
            was_healthy = not health.fault(before_ns)
            health.clear()
            if was_healthy:
                health.arrived(now_ns, now_ns, now_ns)
            self._buffers[name].start_over(now_ns)
        self._restarts_ns.append(0)

    def _is_ready(self, time_ns: int, now_ns: int) -> bool:
        return now_ns - time_ns > READ_AHEAD_NS or all(buffer.reaches(time_ns) for buffer in self._following)

    def _due_by_frames(self, now_ns: int, wait: bool) -> Iterator[Moment]:
        while self._frames:
            frame = self._frames[0]
            is_wanted = self._pacer.wants(frame.time_ns)
            if is_wanted and wait and not self._is_ready(frame.time_ns, now_ns):
                return
            self._frames.popleft()
            if is_wanted and (moment := self._gather(frame.time_ns, frame)):
                self._pacer.took(frame.time_ns)
                yield moment

    def _due_by_clock(self, now_ns: int, wait: bool) -> Iterator[Moment]:
        pacer, period_ns = self._pacer, self._interface.period_ns
        if pacer.due_ns is None:
            pacer.due_ns = min(now_ns, self.earliest_ns or now_ns) + period_ns
        if now_ns - pacer.due_ns > (period_ns if self._live else MAX_IDLE_NS):
            pacer.due_ns = now_ns
        while (time_ns := pacer.due_ns) <= now_ns and (not wait or self._is_ready(time_ns, now_ns)):
            pacer.due_ns += period_ns
            if moment := self._gather(time_ns, None):
                yield moment

    def _gather(self, time_ns: int, frame: Snapshot | None) -> Moment | None:
        if not self._between_ns[0] <= time_ns < self._between_ns[1]:
            return None
        moment = Moment(time_ns)
        if self._pacing:
            if frame is None or not self._pacing.use(frame, moment):
                return None
            moment.stamp_ns = max(frame.stamp_ns, 0)
        for buffer in self._following:
            buffer.gather(moment)
        while self._restarts_ns and self._restarts_ns[0] <= time_ns:
            self._restarts_ns.popleft()
            moment.restart = True
        moment.faults = self.faults(time_ns + self._pacing_latency_ns)
        return moment
