"""For bags that were not logged in real time: a slow simulation's, or one converted from another format.

Their log times say nothing of how fast the world moved, so one sensor's header stamps take their place.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from casl_runtime.sensors.readings import Reading
from casl_runtime.util.times import SECOND

# The pace is judged over so long, from at least so many of the sensor's stamps among at most so many readings.
SAMPLE_NS, FEWEST_STAMPS, MOST_READINGS = 3 * SECOND, 7, 20_000
SLOWEST_PACE, FASTEST_PACE = 0.8, 1.25  # of a bag that was logged in real time
LEAST_DIFFERENCE_NS = SECOND // 2
SAME_CLOCK_NS = 10 * SECOND  # a stamp further than this from the present has jumped, or is on another clock


def pace(readings: Iterable[Reading], sensor: str) -> float | None:
    """Return how many seconds of the sensor's stamps pass in a second of log time, if that is steadily far from 1."""
    pairs: list[tuple[int, int]] = []
    for reading in islice(readings, MOST_READINGS):
        if reading.sensor == sensor:
            pairs.append((reading.stamp_ns, reading.received_ns))
            if len(pairs) >= FEWEST_STAMPS and max(np.subtract(pairs[-1], pairs[0])) >= SAMPLE_NS:
                break
    stamps = [stamp for stamp, _ in pairs]
    if len(stamps) < FEWEST_STAMPS or (np.diff([0, *stamps]) <= 0).any():
        return None
    # In both halves, so that one jump of a clock, or one burst, does not count.
    stamped, logged = np.diff([pairs[0], pairs[len(pairs) // 2], pairs[-1]], axis=0).T
    is_off = (stamped < SLOWEST_PACE * logged).all() or (stamped > FASTEST_PACE * logged).all()
    if not is_off or abs((stamped - logged).sum()) <= LEAST_DIFFERENCE_NS:
        return None
    return float(stamped.sum() / max(logged.sum(), 1))


def retimed(readings: Iterable[Reading], sensor: str, start_ns: int) -> Iterator[Reading]:
    """Yield them as if they had arrived when `sensor`'s clock says. Those on other clocks keep their order."""
    now_ns, offset_ns = start_ns, None
    for reading in readings:
        if reading.stamp_ns > 0:
            end_ns = reading.stamp_ns + reading.duration_ns
            is_near = offset_ns is not None and abs(end_ns + offset_ns - now_ns) < SAME_CLOCK_NS
            if offset_ns is None or (reading.sensor == sensor and not is_near):
                offset_ns, is_near = now_ns - reading.stamp_ns, True
            now_ns = max(now_ns, end_ns + offset_ns) if is_near else now_ns
            reading = replace(reading, stamp_ns=reading.stamp_ns + offset_ns if is_near else 0)
        yield replace(reading, received_ns=now_ns)
