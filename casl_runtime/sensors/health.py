"""Whether one sensor can be trusted, and the figures that say why."""

from __future__ import annotations

from collections import deque

from casl_runtime.sensors.settings import SensorSettings
from casl_runtime.util.times import MS, SECOND

# Each leaves time for a step and a command to follow, within half a second of the fault.
STALE_NS = 300 * MS
UNCHANGED_NS = 250 * MS
STALE_STEPS = 2.5  # of a slow policy, which is given longer
RATE_READINGS = 64  # over which a rate is measured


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
    """One sensor's faults: readings that are missing, late or malformed, or a signal that has stopped changing."""

    def __init__(self, name: str, settings: SensorSettings, period_ns: int, stuck_fault: str) -> None:
        self.name = name
        self.timeout_ns = round(settings.timeout_s * SECOND) or max(STALE_NS, round(STALE_STEPS * period_ns))
        self.checks_signal = settings.check_signal
        self._stuck_fault = stuck_fault
        self.clear()

    def clear(self) -> None:
        self.used = self.dropped = 0
        self.problem = ""  # why the last reading was dropped, or why none is coming
        self._arrivals_ns: deque[int] = deque(maxlen=RATE_READINGS)
        self._delivery = Activity(self.timeout_ns)
        self._change = Activity(UNCHANGED_NS)
        self._is_malformed = False
        self._is_on_trust = False  # its readings are not decoded as they arrive
        self._backlog_ns = 0
        self._examined_ns: int | None = None  # how far the signal has been checked for change

    def arrived(self, start_ns: int, end_ns: int, received_ns: int, backlog_ns: int = 0) -> None:
        self._arrivals_ns.append(received_ns)
        self._backlog_ns = backlog_ns
        # Frames are only decoded when used, so trust them as far as the last one.
        if not self._is_malformed and backlog_ns <= self.timeout_ns:
            self._delivery.note(start_ns, min(end_ns, received_ns + end_ns - start_ns))

    def drop(self, problem: str) -> None:
        self.dropped += 1
        if not self._is_malformed and self._is_on_trust and self._examined_ns and self._delivery.last_ns:
            # The frames since the last step were taken on trust, and may have been malformed too.
            self._delivery.last_ns = max(self._examined_ns, self._delivery.last_ns - STALE_NS // 3)
        self.problem, self._is_malformed = problem, True

    def used_snapshot(self, time_ns: int) -> None:
        """Note that a step has decoded the snapshot of that time."""
        self.used += 1
        self._is_on_trust = True
        self._examined_ns = time_ns
        if self._is_malformed:
            self._is_malformed = False
            self._delivery.note(time_ns, time_ns)

    def used_block(self, end_ns: int) -> None:
        """Note that a block of a stream has been decoded, as it arrived."""
        self.used += 1
        self._is_malformed = False
        self._examined_ns = end_ns

    def changed(self, start_ns: int, end_ns: int) -> None:
        """Note that the signal was alive between those times."""
        self._change.note(start_ns, end_ns)

    def fault(self, time_ns: int) -> str | None:
        if self._delivery.has_lapsed(time_ns):
            is_missing = self._delivery.last_ns is None
            detail = f" ({self.problem})" if self.problem and (self._is_malformed or is_missing) else ""
            if not detail and self._backlog_ns > self.timeout_ns / 2:
                detail = " (its stamps have fallen behind their arrival)"
            return f"{self.name} {'missing' if is_missing else 'stale'}{detail}"
        examined_ns = self._examined_ns
        if self.checks_signal and examined_ns is not None and self._change.has_lapsed(min(time_ns, examined_ns)):
            return f"{self.name} {self._stuck_fault}"
        return None

    def age_s(self, now_ns: int) -> float | None:
        return None if self._delivery.last_ns is None else (now_ns - self._delivery.last_ns) / SECOND

    def rate_hz(self, now_ns: int) -> float:
        """Return the rate of the recent readings. It falls away when they stop."""
        times = self._arrivals_ns
        if len(times) < 2:
            return 0.0
        end_ns = times[-1] if now_ns - times[-1] <= self.timeout_ns else now_ns
        return (len(times) - 1) * SECOND / max(end_ns - times[0], 1)
