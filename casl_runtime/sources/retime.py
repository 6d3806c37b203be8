"""For bags that were not logged in real time: a slow simulation's, or one converted from another format.

Their log times say nothing of how fast the world moved, so one sensor's header stamps take their place.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from casl_runtime.contract import SECOND
from casl_runtime.readings import Reading

SAMPLE_NS = 3 * SECOND
SAME_CLOCK_NS = 10 * SECOND  # a stamp further than this from the present has jumped, or is on another clock


def pace(readings: Iterable[Reading], sensor: str) -> float | None:
    """How many seconds of the sensor's stamps pass in a second of log time, if that is steadily far from 1."""
    pairs: list[tuple[int, int]] = []
    for reading in islice(readings, 20_000):
        if reading.sensor == sensor:
            pairs.append((reading.stamp_ns, reading.received_ns))
            if len(pairs) >= 7 and max(np.subtract(pairs[-1], pairs[0])) >= SAMPLE_NS:
                break
    if len(pairs) < 7 or (np.diff([0, *(stamp for stamp, _ in pairs)]) <= 0).any():
        return None
    # In both halves, so that one jump of a clock, or one burst, does not count.
    stamped, logged = np.diff([pairs[0], pairs[len(pairs) // 2], pairs[-1]], axis=0).T
    is_off = (stamped < 0.8 * logged).all() or (stamped > 1.25 * logged).all()
    return (
        float(stamped.sum() / max(logged.sum(), 1)) if is_off and abs((stamped - logged).sum()) > SECOND // 2 else None
    )


def retimed(readings: Iterable[Reading], sensor: str, start_ns: int) -> Iterator[Reading]:
    """As if they had arrived when `sensor`'s clock says. Sensors on other clocks keep their place in the order."""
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
