"""Every time in casl is a whole number of nanoseconds."""

from __future__ import annotations

import time

SECOND = 1_000_000_000
MS = SECOND // 1000
DEADBAND_NS = 15 * MS  # a smaller error of timing is left alone, so that readings stay evenly spaced

_WALL_LESS_STEADY_NS = time.time_ns() - time.monotonic_ns()


def steady_ns() -> int:
    """Return a time that reads like the wall clock's, but never jumps when that is set."""
    return time.monotonic_ns() + _WALL_LESS_STEADY_NS
