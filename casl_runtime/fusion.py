"""Time-aligned fusion: decides when a step is due, and gathers what each sensor had to say at that moment."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from casl_runtime.clock import REWIND_NS, SensorClock
from casl_runtime.contract import SECOND, AudioSensor, ImageSensor, Interface
from casl_runtime.errors import CaslError
from casl_runtime.health import Health
from casl_runtime.readings import Reading, SensorSettings
from casl_runtime.sound import Sound
from casl_runtime.tracks import READ_AHEAD_NS, Shot, ShotTrack, SoundTrack

MAX_IDLE_NS = 5 * SECOND  # with no camera to pace it, a replay skips a longer silence instead of stepping through


@dataclass(slots=True)
class Moment:
    """What one step perceives."""

    time_ns: int
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    shots: dict[str, Shot] = field(default_factory=dict)  # the frames and vectors that the inputs came from
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)  # the samples, counted at the policy's rate
    restart: bool = False
    faults: tuple[str, ...] = ()


class Pacer:
    """Picks the times that keep an uneven stream at the policy's rate."""

    def __init__(self, period_ns: int) -> None:
        self._period_ns = period_ns
        # A frame may be this early. No usual frame rate has a frame right on the edge, where rounding would decide.
        self._slack_ns = period_ns * 28 // 100
        self.due_ns: int | None = None

    def wants(self, time_ns: int) -> bool:
        return self.due_ns is None or time_ns >= self.due_ns - self._slack_ns

    def took(self, time_ns: int) -> None:
        if self.due_ns is None or time_ns - self.due_ns >= self._period_ns - self._slack_ns:
            self.due_ns = time_ns
        self.due_ns += self._period_ns


class Fusion:
    """`live` fusion never waits. Otherwise a step waits until every sensor has caught up with its frame."""

    def __init__(
        self,
        interface: Interface,
        live: bool,
        muted: Collection[str],
        settings: Mapping[str, SensorSettings],
        on_sound: Callable[[str, Sound, int, bool], None],
    ) -> None:
        for name in (*muted, *settings):
            interface.sensor(name)
        self._interface, self._live, self._on_sound = interface, live, on_sound
        self._sensors = {name: sensor for name, sensor in interface.by_name.items() if name not in muted}
        self._settings = {name: settings.get(name, SensorSettings()) for name in self._sensors}
        self._latency_ns = {name: round(each.latency_s * SECOND) for name, each in self._settings.items()}
        self.pacing_camera = next((n for n, sensor in self._sensors.items() if isinstance(sensor, ImageSensor)), None)
        self.sounds = {n: SoundTrack(sensor) for n, sensor in self._sensors.items() if isinstance(sensor, AudioSensor)}
        self.earliest_ns: int | None = None
        self.between_ns = (float("-inf"), float("inf"))  # no step is made outside these times
        self._start()

    def _start(self) -> None:
        period_ns = self._interface.period_ns
        keep_ns = SECOND // 4 + max(self._latency_ns.values(), default=0) + (0 if self._live else READ_AHEAD_NS)
        self.clocks = {name: SensorClock(settings) for name, settings in self._settings.items()}
        self.health = {name: Health(name, settings, period_ns) for name, settings in self._settings.items()}
        self._shots = {name: ShotTrack(keep_ns) for name in self._sensors if name not in self.sounds}
        self._shots.pop(self.pacing_camera or "", None)
        self._pacer = Pacer(period_ns)
        self._frames: deque[Shot] = deque(maxlen=1 if self._live else 4096)
        self._restarts_ns: deque[int] = deque(maxlen=64)
        self._now_ns: int | None = None

    def add(self, reading: Reading) -> None:
        name, value = reading.sensor, reading.value
        self._pass_time(reading.received_ns)
        if name not in self._sensors:
            self._interface.sensor(name)
            if reading.starts_episode:
                self._restarts_ns.append(reading.received_ns)
            return
        sensor, health = self._sensors[name], self.health[name]
        if isinstance(value, CaslError):
            health.drop(str(value))
            return
        duration_ns = reading.duration_ns
        placed_ns, rewound = self.clocks[name].place(reading.stamp_ns, reading.received_ns, duration_ns)
        time_ns, restart = placed_ns - self._latency_ns[name], rewound or reading.starts_episode
        self.earliest_ns = time_ns if self.earliest_ns is None else min(self.earliest_ns, time_ns)
        if restart:
            self._restarts_ns.append(time_ns + duration_ns)
        if isinstance(sensor, AudioSensor) and isinstance(value, Sound):
            if not len(value.samples):
                return
            try:
                self._hear(name, value, time_ns, restart)
            except CaslError as error:
                health.drop(str(error))
                return
            health.heard(value, placed_ns)
        elif isinstance(sensor, AudioSensor) or isinstance(value, Sound):
            raise CaslError(f"{name} is an {sensor.kind} sensor, and cannot take a {type(value).__name__}")
        elif name != self.pacing_camera:
            self._shots[name].add(Shot(sensor, value, time_ns, reading.stamp_ns), restart)
        else:
            if rewound and self._settings[name].time == "header":
                self._pacer.due_ns = None
            if self._pacer.wants(time_ns):
                self._frames.append(Shot(sensor, value, time_ns, reading.stamp_ns))
        health.arrived(placed_ns, placed_ns + duration_ns, reading.received_ns, self.clocks[name].backlog_ns)

    def due(self, now_ns: int, wait: bool = True) -> Iterator[Moment]:
        """The moments that can be stepped by now."""
        self._pass_time(now_ns)
        wait = wait and not self._live
        while self._frames:
            shot = self._frames[0]
            is_wanted = self._pacer.wants(shot.time_ns)
            if is_wanted and wait and not self._is_ready(shot.time_ns, now_ns):
                return
            self._frames.popleft()
            if is_wanted and (moment := self._gather(shot.time_ns, shot)):
                self._pacer.took(shot.time_ns)
                yield moment
        if self.pacing_camera is None:
            yield from self._due_by_clock(now_ns, wait)

    def now(self, time_ns: int) -> Moment | None:
        """The moment at this time, due or not: for a simulator, which has just given every sensor's reading."""
        return self._gather(time_ns, self._frames.pop() if self._frames else None)

    def finish(self) -> Iterator[Moment]:
        """The moments that were waiting for readings that will now never come."""
        if self._now_ns is not None:
            for name, track in self.sounds.items():
                self._hear(name, Sound(track.sensor.blank()[:0], track.sensor.rate_hz), self._now_ns, False)
            yield from self.due(self._now_ns, wait=False)

    def faults(self, now_ns: int) -> tuple[str, ...]:
        return tuple(fault for health in self.health.values() if (fault := health.fault(now_ns)))

    def dropped(self) -> list[str]:
        healths = self.health.values()
        return [f"{each.name}: {each.dropped} readings dropped ({each.problem})" for each in healths if each.dropped]

    def doubts(self) -> dict[str, str]:
        """By sensor: an offset that is taken for its clock's error, and might as well be its readings' age."""
        return {
            name: f"{name}'s readings are stamped {clock.offset_ns / SECOND:.1f} s before they arrive. That is taken"
            " for a wrong clock; if they are really that old, the robot is acting on the past"
            for name, clock in self.clocks.items()
            if clock.offset_ns > self.health[name].timeout_ns
        }

    def _pass_time(self, now_ns: int) -> None:
        if self._live and self._now_ns is not None and now_ns < self._now_ns - REWIND_NS:
            # Simulated time has started over, as when a bag loops. Nothing that we hold has happened yet.
            healthy = [name for name, health in self.health.items() if not health.fault(self._now_ns)]
            self._start()
            for name in healthy:
                self.health[name].arrived(now_ns, now_ns, now_ns)
            for name, track in self.sounds.items():
                self._hear(name, Sound(track.sensor.blank()[:0], track.sensor.rate_hz), now_ns, True)
            self._restarts_ns.append(0)
        self._now_ns = now_ns

    def _hear(self, name: str, sound: Sound, start_ns: int, restart: bool) -> None:
        self.sounds[name].add(sound, start_ns, restart)
        self._on_sound(name, sound, start_ns, restart)

    def _is_ready(self, time_ns: int, now_ns: int) -> bool:
        tracks: list[SoundTrack | ShotTrack] = [*self.sounds.values(), *self._shots.values()]
        return now_ns - time_ns > READ_AHEAD_NS or all(track.reaches(time_ns) for track in tracks)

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

    def _gather(self, time_ns: int, frame: Shot | None) -> Moment | None:
        if not self.between_ns[0] <= time_ns < self.between_ns[1]:
            return None
        moment = Moment(time_ns)
        if self.pacing_camera and not (frame and self._take(self.pacing_camera, frame, moment)):
            return None
        for name, shots in self._shots.items():
            while (shot := shots.at(time_ns)) and not self._take(name, shot, moment):
                shots.discard()
        for name, track in self.sounds.items():
            end = track.window_end(time_ns)
            behind_ns = (end - track.end) * SECOND // track.sensor.rate_hz
            if self._live and behind_ns <= self.health[name].timeout_ns:
                end = min(end, track.end)
            moment.spans[name] = (end - track.sensor.samples, end)
            moment.inputs[name] = track.read(*moment.spans[name])
        while self._restarts_ns and self._restarts_ns[0] <= time_ns:
            self._restarts_ns.popleft()
            moment.restart = True
        moment.faults = self.faults(time_ns + self._latency_ns.get(self.pacing_camera or "", 0))
        return moment

    def _take(self, name: str, shot: Shot, moment: Moment) -> bool:
        try:
            moment.inputs[name] = shot.fitted()
        except CaslError as error:
            self.health[name].drop(str(error))
            return False
        moment.shots[name] = shot
        self.health[name].saw(shot, shot.time_ns + self._latency_ns[name])
        return True
