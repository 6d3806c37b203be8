"""Whether one sensor can be trusted, and the figures that say why."""

from __future__ import annotations

from collections import deque

import numpy as np

from casl_runtime.clock import MS
from casl_runtime.contract import SECOND
from casl_runtime.frames import Picture
from casl_runtime.readings import SensorSettings
from casl_runtime.sound import Sound
from casl_runtime.tracks import Shot

# Each leaves time for a step and a command to follow, within half a second of the fault.
STALE_NS = 300 * MS
UNCHANGED_NS = 250 * MS


class Activity:
    """When something was going on. It answers for the recent past too, since a replay reads ahead of its steps."""

    def __init__(self, patience_ns: int) -> None:
        self.patience_ns = patience_ns
        self.last_ns: int | None = None
        self._lapses: deque[tuple[float, int]] = deque(maxlen=16)

    def note(self, start_ns: int, end_ns: int) -> None:
        if self.last_ns is None:
            self._lapses.append((float("-inf"), start_ns - self.patience_ns))
        elif start_ns > self.last_ns + self.patience_ns:
            self._lapses.append((self.last_ns + self.patience_ns, start_ns))
        self.last_ns = end_ns

    def has_lapsed(self, time_ns: int) -> bool:
        if self.last_ns is None or time_ns > self.last_ns + self.patience_ns:
            return True
        return time_ns < self._lapses[-1][1] and any(start < time_ns < end for start, end in self._lapses)


class Health:
    def __init__(self, name: str, settings: SensorSettings, period_ns: int) -> None:
        self.name = name
        self.timeout_ns = round(settings.timeout_s * SECOND) or max(STALE_NS, period_ns * 5 // 2)
        self.used = self.dropped = 0
        self.problem = ""  # why the last reading was dropped, or why none is coming
        self._checks_signal = settings.check_signal
        self._arrivals_ns: deque[int] = deque(maxlen=64)
        self._delivery, self._change = Activity(self.timeout_ns), Activity(UNCHANGED_NS)
        self._is_malformed = False
        self._backlog_ns = 0
        self._examined_ns: int | None = None  # how far the signal has been checked for change
        self._last_shot: Shot | None = None
        self._last_sample = b""

    def arrived(self, start_ns: int, end_ns: int, received_ns: int, backlog_ns: int = 0) -> None:
        self._arrivals_ns.append(received_ns)
        self._backlog_ns = backlog_ns
        # Frames are only decoded when used, so trust them as far as the last one.
        if not self._is_malformed and backlog_ns <= self.timeout_ns:
            self._delivery.note(start_ns, min(end_ns, received_ns + end_ns - start_ns))

    def drop(self, problem: str) -> None:
        self.dropped += 1
        if not self._is_malformed and self._last_shot and self._examined_ns and self._delivery.last_ns:
            # The frames since the last step were taken on trust, and may have been malformed too.
            self._delivery.last_ns = max(self._examined_ns, self._delivery.last_ns - STALE_NS // 3)
        self.problem, self._is_malformed = problem, True

    def saw(self, shot: Shot, time_ns: int) -> None:
        """A step has used this shot."""
        last, self._last_shot = self._last_shot, shot
        if shot is last:
            return
        self.used += 1
        if self._is_malformed:
            self._is_malformed = False
            self._delivery.note(time_ns, time_ns)
        self._examined_ns = time_ns
        if last is None or not _identical(last, shot):
            self._change.note(time_ns, time_ns)

    def heard(self, sound: Sound, start_ns: int) -> None:
        self.used += 1
        self._is_malformed = False
        self._examined_ns = start_ns + sound.duration_ns
        if not self._checks_signal:
            return
        samples, before = sound.samples, self._last_sample
        first, self._last_sample = samples[0].tobytes(), samples[-1].tobytes()
        changes_at_start = before not in (first, b"")
        if sound.duration_ns <= UNCHANGED_NS and changes_at_start and samples[-2:-1].tobytes() != self._last_sample:
            self._change.note(start_ns, self._examined_ns)  # the usual case, which needs no search
            return
        changes = np.flatnonzero(np.append(changes_at_start, (samples[1:] != samples[:-1]).any(axis=1)))
        times_ns = start_ns + changes * SECOND // sound.rate_hz
        for stretch in np.split(times_ns, np.flatnonzero(np.diff(times_ns) > UNCHANGED_NS) + 1) if len(changes) else ():
            self._change.note(int(stretch[0]), int(stretch[-1]))

    def fault(self, time_ns: int) -> str | None:
        if self._delivery.has_lapsed(time_ns):
            is_missing = self._delivery.last_ns is None
            detail = f" ({self.problem})" if self.problem and (self._is_malformed or is_missing) else ""
            if not detail and self._backlog_ns > self.timeout_ns / 2:
                detail = " (its stamps have fallen behind their arrival)"
            return f"{self.name} {'missing' if is_missing else 'stale'}{detail}"
        examined_ns = self._examined_ns
        if self._checks_signal and examined_ns is not None and self._change.has_lapsed(min(time_ns, examined_ns)):
            return f"{self.name} {'frozen (identical frames)' if self._last_shot else 'dead (constant samples)'}"
        return None

    def age_s(self, now_ns: int) -> float | None:
        return None if self._delivery.last_ns is None else (now_ns - self._delivery.last_ns) / SECOND

    def rate_hz(self, now_ns: int) -> float:
        """Of the recent readings. It falls away when they stop."""
        times = self._arrivals_ns
        if len(times) < 2:
            return 0.0
        end_ns = times[-1] if now_ns - times[-1] <= self.timeout_ns else now_ns
        return (len(times) - 1) * SECOND / max(end_ns - times[0], 1)


def _identical(one: Shot, other: Shot) -> bool:
    """Sensor noise can average away in the small picture, so the originals have the last word."""
    if one.fitted().tobytes() != other.fitted().tobytes():
        return False
    first, second = one.original, other.original  # vectors never count: a robot at rest repeats its joint angles
    return isinstance(first, Picture) and isinstance(second, Picture) and np.array_equal(first.octets, second.octets)
