"""The command that was in force at each step. Where that is not known, the label is NaN, and never a stop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from casl_runtime.util.times import MS, SECOND

USUAL_TIMEOUT_S = 0.5  # for so long, any base keeps to a command. Then some stop, and others carry on
BEFORE_FIRST = "before the first command"
SILENT = f"over {USUAL_TIMEOUT_S} s after a command to move, with no other"
NOT_FINITE = "under a command that is NaN, infinite or malformed"
FLICKER = "among commands that flicker between zero and moving"
ABSURD = "under a command far faster than all others"
# In m/s or rad/s: a speed that any robot might have, and one that none has.
ORDINARY_SPEED, IMPOSSIBLE_SPEED = 3.0, 100.0
GLITCH_TIMES = 5  # the 99th percentile
# A person's stop or start can be this brief, or the two together, but not time after time.
BLIP_NS, BLIP_PAIR_NS = 60 * MS, 210 * MS
FLICKER_RUNS, FLICKER_BLIPS = 12, 5  # of so many runs of zeros or of motion in a row, so many are blips
FLICKER_NS = 3500 * MS  # and all lie within this time, unless it is the motion that comes in blips
STEADY_RUN_NS = 1250 * MS  # a longer run beside a flicker is no part of it


class Commands(NamedTuple):
    """All the commands on a topic, in order."""

    times_ns: np.ndarray  # when each was logged
    twists: np.ndarray  # [command, axis]


def speed_bounds(recorded: Sequence[Commands]) -> np.ndarray:
    """Return, for each axis, the speed past which a command is a glitch, which would stretch all actions' range."""
    speeds = abs(np.concatenate([commands.twists for commands in recorded]))
    speeds = speeds[(speeds < IMPOSSIBLE_SPEED).all(axis=1)]
    usual = np.percentile(speeds, 99, axis=0, method="lower") if len(speeds) else np.zeros(3)
    return np.clip(GLITCH_TIMES * usual, ORDINARY_SPEED, IMPOSSIBLE_SPEED)


def in_force(
    commands: Commands, times_ns: np.ndarray, timeout_s: float | None, bounds: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the twist at each of those times, and a mask of the times for each reason why one is unknown.

    `timeout_s` is the base's own, 0 if it has none, or None if nobody has said.
    """
    latest = np.searchsorted(commands.times_ns, times_ns, side="right") - 1
    twists = commands.twists[latest]
    age_s = (times_ns - commands.times_ns[latest]) / SECOND
    if timeout_s:
        twists[age_s > timeout_s] = 0
    doubts = {
        BEFORE_FIRST: latest < 0,
        NOT_FINITE: ~np.isfinite(twists).all(axis=1),
        ABSURD: (abs(twists) > bounds).any(axis=1),
        FLICKER: _flickering(commands)[latest],
        SILENT: twists.any(axis=1) & (age_s > USUAL_TIMEOUT_S) & (timeout_s is None),
    }
    is_unknown = np.zeros(len(times_ns), bool)
    for mask in doubts.values():
        mask &= ~is_unknown  # one reason for each
        is_unknown |= mask
    twists[is_unknown] = np.nan
    return twists.astype(np.float32), doubts


def _flickering(commands: Commands) -> np.ndarray:
    """Mark the commands that lie where zeros and motion take turns faster than a person could make them."""
    is_moving = np.count_nonzero(commands.twists, axis=1) > 0
    is_change = np.append(False, is_moving[1:] != is_moving[:-1])
    lengths_ns = np.diff(commands.times_ns[is_change])  # of each run but the first and the last
    if len(lengths_ns) < FLICKER_RUNS:
        return np.zeros(len(is_moving), bool)
    is_blip = (lengths_ns < BLIP_NS) | (lengths_ns + np.append(lengths_ns[1:], SECOND) < BLIP_PAIR_NS)
    is_twitch = (lengths_ns < BLIP_NS) & is_moving[is_change][:-1]
    blips, twitches, span_ns = (
        sliding_window_view(each, FLICKER_RUNS).sum(axis=1) for each in (is_blip, is_twitch, lengths_ns)
    )
    is_bad_window = ((blips >= FLICKER_BLIPS) & (span_ns < FLICKER_NS)) | (twitches >= FLICKER_BLIPS)
    is_bad_run = (np.convolve(is_bad_window, np.ones(FLICKER_RUNS)) > 0) & (lengths_ns < STEADY_RUN_NS)
    return np.pad(is_bad_run, 1)[is_change.cumsum()]
