"""Puts one sensor's stamps on the timeline that all sensors share: the receiver's clock."""

from __future__ import annotations

from collections import deque

from casl_runtime.contract import SECOND
from casl_runtime.readings import SensorSettings

MS = SECOND // 1000
PLAUSIBLE_DELAY_NS = (-20 * MS, 90 * MS)  # stamps this near to their arrival are on our clock already
REWIND_NS = 300 * MS  # a step back this long is a bag starting over, not jitter
DEADBAND_NS = 15 * MS  # a smaller error is left alone, so that readings stay evenly spaced


class LeastDelay:
    """The least of the recent delays. Transport only ever adds delay, so this is the part that is not jitter."""

    def __init__(self, window_ns: int) -> None:
        self._window_ns = window_ns
        self._rising: deque[tuple[int, int]] = deque()

    def update(self, time_ns: int, delay_ns: int) -> int:
        while self._rising and self._rising[-1][1] >= delay_ns:
            self._rising.pop()
        self._rising.append((time_ns, delay_ns))
        while self._rising[0][0] < time_ns - self._window_ns:
            self._rising.popleft()
        return self._rising[0][1]


class SensorClock:
    WINDOW_NS = 5 * SECOND

    def __init__(self, settings: SensorSettings) -> None:
        self._mode = settings.time
        self._last_stamp_ns = 0
        self._offset_ns = 0
        self._anchor(0)
        self.stamp_offset_ns = 0  # arrival less stamp, without the jitter

    def place(self, stamp_ns: int, received_ns: int, duration_ns: int = 0) -> tuple[int, bool]:
        """When a reading began, and whether the sensor's time has just started over."""
        arrival_ns = received_ns - duration_ns
        if stamp_ns <= 0:
            return arrival_ns, False
        last_ns, self._last_stamp_ns = self._last_stamp_ns, stamp_ns
        if stamp_ns <= last_ns or not last_ns:
            self._anchor(received_ns)
        delay_ns = self.stamp_offset_ns = self._delays.update(received_ns, arrival_ns - stamp_ns)
        rewound = stamp_ns < last_ns - REWIND_NS
        if self._mode != "auto":
            return (stamp_ns if self._mode == "header" else arrival_ns), rewound
        if received_ns < self._settled_ns:
            # A block of sound may be stamped, or logged, at either of its ends.
            is_plausible = PLAUSIBLE_DELAY_NS[0] - duration_ns <= delay_ns <= PLAUSIBLE_DELAY_NS[1]
            self._offset_ns = 0 if is_plausible else delay_ns
            self._transport_ns = delay_ns - self._offset_ns
        elif abs(delay_ns - self._transport_ns - self._offset_ns) > DEADBAND_NS:  # the two clocks drift apart
            self._offset_ns = delay_ns - self._transport_ns
        return stamp_ns + self._offset_ns, rewound

    def _anchor(self, received_ns: int) -> None:
        self._delays = LeastDelay(self.WINDOW_NS)
        self._settled_ns = received_ns + self.WINDOW_NS
        self._transport_ns = 0
