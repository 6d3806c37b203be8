"""Where the driver stood still, and which of those steps are idle: they would only teach a robot never to start."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from casl_training.imitation.dataset import Demonstration
from casl_training.settings import CueSettings

DRIFT = 0.05  # of each axis's top speed. A stick that is let go may still give this much
SHORTEST_REST_S = 0.8  # a shorter one is part of the driving
KEPT_S = 3.0  # at each end of a rest. Its middle teaches nothing more
HABIT = 3  # so many demonstrations that end at rest show that the driver stops for something
# A view differs from another when it is further from it than both of these.
NOISE_TIMES = 3  # the usual distance between two steps of the rest
DRIVING_SHARE = 0.2  # of the usual distance across a second of driving
SAMPLED_SECONDS = 50


class Rest(NamedTuple):
    start: int
    stop: int


def is_moving(demonstration: Demonstration, top_speeds: np.ndarray) -> np.ndarray:
    return (abs(demonstration.commands) > DRIFT * top_speeds) @ (top_speeds > 0)


def find_rests(demonstration: Demonstration, top_speeds: np.ndarray, rate_hz: float) -> list[Rest]:
    """A step whose command is unknown carries on as the one before, and at first the robot stands."""
    last_known = np.maximum.accumulate(np.arange(demonstration.length) * demonstration.is_known)
    moves = is_moving(demonstration, top_speeds)[last_known]
    edges = np.flatnonzero(np.diff(moves, prepend=True, append=True)).reshape(-1, 2).tolist()
    return [Rest(start, stop) for start, stop in edges if stop - start >= SHORTEST_REST_S * rate_hz]


class IdleSteps:
    """A step at rest is idle if the driver set off from just the same view, since nothing in it held them back.

    So a wait at a red light is kept, and a wait for no reason is left out. `sensors` are those that are compared.
    """

    def __init__(
        self, training: Sequence[Demonstration], sensors: Collection[str], top_speeds: np.ndarray, rate_hz: float
    ) -> None:
        self._top_speeds = top_speeds
        self._rate_hz = rate_hz
        self._kept_steps = round(KEPT_S * rate_hz)
        self._driving_change = {name: self._change_in_a_second(training, name) for name in sensors}
        ends_at_rest = (rest.start and rest.stop == each.length for each in training for rest in self._rests(each))
        self._stops_at_ends = sum(map(bool, ends_at_rest)) >= HABIT

    def mask(self, demonstration: Demonstration, cues: CueSettings) -> np.ndarray:
        """A driver who waits for a word to go, but needs none to stop, stops for something seen. That is kept."""
        is_idle = np.zeros(demonstration.length, bool)
        for start, stop in self._rests(demonstration):
            is_idle[start:stop] = True
            arrival = Rest(start, min(start + self._kept_steps, stop))
            if stop < demonstration.length and not cues.go:
                for part in (arrival, Rest(max(stop - self._kept_steps, start), stop)):
                    is_idle[part.start : part.stop] = ~self._differs(demonstration, part, stop)
            is_habit = cues.go or (stop == demonstration.length and self._stops_at_ends)
            if start and is_habit and not cues.stop:
                is_idle[arrival.start : arrival.stop] = False
        return is_idle

    def _rests(self, demonstration: Demonstration) -> list[Rest]:
        return find_rests(demonstration, self._top_speeds, self._rate_hz)

    def _differs(self, demonstration: Demonstration, part: Rest, setting_off: int) -> np.ndarray:
        differs = np.zeros(part.stop - part.start, bool)
        for name, driving_change in self._driving_change.items():
            views = _flat(demonstration.part(*part), name)
            noise = np.median(np.linalg.norm(np.diff(views, axis=0), axis=1)) if len(views) > 1 else 0
            distances = np.linalg.norm(views - _flat(demonstration.part(setting_off, setting_off + 1), name), axis=1)
            differs |= distances > max(NOISE_TIMES * noise, DRIVING_SHARE * driving_change)
        return differs

    def _change_in_a_second(self, training: Sequence[Demonstration], name: str) -> float:
        second = max(round(self._rate_hz), 1)
        seconds = [
            each.part(step, step + second + 1)
            for each in training
            for step in np.flatnonzero(is_moving(each, self._top_speeds))[::second].tolist()
        ]
        ends = (_flat(each, name)[[0, -1]] for each in seconds[:: max(len(seconds) // SAMPLED_SECONDS, 1)])
        return float(np.median([np.linalg.norm(last - first) for first, last in ends]))


def without(demonstration: Demonstration, is_left_out: np.ndarray) -> list[Demonstration]:
    """Return the stretches that remain."""
    edges = np.flatnonzero(np.diff(is_left_out, prepend=True, append=True)).reshape(-1, 2).tolist()
    return [part for part in itertools.starmap(demonstration.part, edges) if part.is_known.any()]


def _flat(demonstration: Demonstration, name: str) -> np.ndarray:
    return demonstration.read(name).reshape(demonstration.length, -1).astype(np.float32)
