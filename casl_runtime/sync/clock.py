"""Puts one sensor's stamps on the timeline that all sensors share: the receiver's clock."""

from __future__ import annotations

from casl_runtime.sensors.settings import SensorSettings
from casl_runtime.util.times import DEADBAND_NS, MS, SECOND

PLAUSIBLE_DELAY_NS = (-20 * MS, 90 * MS)  # stamps this near to their arrival are on our clock already
REWIND_NS = 300 * MS  # a step back this long is a bag starting over, not jitter
MOST_DRIFT = 1e-3  # real clocks keep closer than this. A delay that grows any faster is a reading's age


class SensorClock:
    """Follows the offset of one sensor's clock, and tells it from the age of its readings."""

    SETTLE_NS = 5 * SECOND

    def __init__(self, settings: SensorSettings) -> None:
        self._mode = settings.time
        self._last_stamp_ns = self._last_received_ns = 0
        self._lent_ns = 0  # added to the least delay while the stamps stood still or stepped back
        self._has_stepped_back = False
        self._transport_ns = self._settled_ns = 0
        self._least_delay_ns = 0  # arrival less stamp, without jitter or backlog
        self.delay_ns = 0  # arrival less stamp, of the last reading
        self.offset_ns = 0  # what is added to a stamp, as the error of the sensor's clock
        self.backlog_ns = 0  # how much later than usual the last reading came

    def place(self, stamp_ns: int, received_ns: int, duration_ns: int = 0) -> tuple[int, bool]:
        """Return when a reading began, and whether the sensor's time has just started over."""
        arrival_ns = received_ns - duration_ns
        self.backlog_ns = 0
        if stamp_ns <= 0:
            return arrival_ns, False
        rewound = stamp_ns < self._last_stamp_ns - REWIND_NS
        delay_ns = arrival_ns - stamp_ns
        if rewound or not self._last_stamp_ns:
            self._least_delay_ns, self._lent_ns = delay_ns, 0
            self._settled_ns = received_ns + self.SETTLE_NS
        else:
            self._follow(delay_ns, received_ns - self._last_received_ns, stamp_ns - self._last_stamp_ns)
        self._last_stamp_ns = stamp_ns
        self._last_received_ns = received_ns
        self.delay_ns = delay_ns
        if self._mode != "auto":
            return (stamp_ns if self._mode == "header" else arrival_ns), rewound
        least_ns = self._least_delay_ns
        if received_ns < self._settled_ns:
            # A block of sound may be stamped, or logged, at either of its ends.
            is_plausible = PLAUSIBLE_DELAY_NS[0] - duration_ns <= least_ns <= PLAUSIBLE_DELAY_NS[1]
            self.offset_ns = 0 if is_plausible and not self._lent_ns else least_ns
            self._transport_ns = least_ns - self.offset_ns
        elif abs(least_ns - self._transport_ns - self.offset_ns) > DEADBAND_NS:  # the two clocks drift apart
            self.offset_ns = least_ns - self._transport_ns
        self.backlog_ns = delay_ns - least_ns
        return stamp_ns + self.offset_ns, rewound

    def _follow(self, delay_ns: int, elapsed_ns: int, advance_ns: int) -> None:
        """The least delay falls at once, and rises only as fast as clocks drift.

        A stamp that has not advanced says nothing of age, so its reading is taken to be as old as the one before.
        That allowance is taken back when the stamps advance again, unless their clock turns out to have been set back.
        """
        growth_ns = delay_ns - self.delay_ns
        if advance_ns <= 0:
            change_ns = max(growth_ns, 0)
            self._lent_ns += change_ns
            self._has_stepped_back |= advance_ns < 0
        else:
            was_set_back = self._has_stepped_back and growth_ns > -self._lent_ns / 2  # and the stamps go on from there
            change_ns = 0 if was_set_back else -self._lent_ns
            self._lent_ns, self._has_stepped_back = 0, False
        drift_ns = round(max(elapsed_ns, 0) * MOST_DRIFT)
        self._least_delay_ns = min(delay_ns, self._least_delay_ns + change_ns + drift_ns)
