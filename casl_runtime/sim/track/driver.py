"""A scripted person at a joystick, who is late, jerky and inexact."""

from __future__ import annotations

from collections import deque

import numpy as np

from casl_runtime.sim.rover.synthesis import Random
from casl_runtime.sim.track.world import SPEED, TURN, TrackWorld

SIGHT_LAG_S = (0.15, 0.3)  # from where the robot is to the hand's answer
WORD_LAG_S = (0.05, 0.6)  # from the end of "go" or "stop" to the hand's
HOLD_S = (0.08, 0.35)  # between two moves of the stick
LAPSE_CHANCE, LAPSE_S = 0.04, (0.5, 0.9)  # at each move, that the mind wanders and the stick stays where it is put
GAIN_SPREAD = 0.25  # of each move's size
TREMOR, LAPSE_TREMOR = 0.08, 0.3  # rad/s
DEAD_ZONE = 0.1  # rad/s
AIM_SPREAD_M, PACE_SPREAD = 0.035, 0.08  # by which the aim wanders off the tape, and the speed off the usual
WANDER_S = 2.0  # over which they do
THUMB_LAG_S = 0.05
CENTRED = 0.02  # a stick that is let go reads exactly zero from here


class Driver:
    def __init__(self, random: Random, world: TrackWorld) -> None:
        self._random = random
        self._world = world
        self._sight_lag_s = random.uniform(*SIGHT_LAG_S)
        self._word_lag_s = random.uniform(*WORD_LAG_S)
        self._seen: deque[tuple[float, float]] = deque()  # times, and the arcs that were then needed
        self._wander = np.zeros(2)  # of the aim and of the speed, in units of their spread
        self._is_going = False
        self._next_move_s = 0.0
        self._wanted = np.zeros(2)
        self._stick = np.zeros(2)

    def command(self, elapsed_s: float) -> tuple[float, float]:
        """Return the stick's forward and turn, this long after it was last asked."""
        random, world = self._random, self._world
        now_s = world.time_s
        kept = np.exp(-elapsed_s / WANDER_S)
        self._wander = kept * self._wander + np.sqrt(1 - kept**2) * random.standard_normal(2)
        self._seen.append((now_s, world.curvature(AIM_SPREAD_M * self._wander[0])))
        while self._seen[0][0] < now_s - self._sight_lag_s:
            self._seen.popleft()

        if self._is_going != world.talker.is_going and now_s >= world.talker.changed_s + self._word_lag_s:
            self._is_going = world.talker.is_going
            self._word_lag_s = random.uniform(*WORD_LAG_S)
            self._next_move_s = now_s
        if now_s >= self._next_move_s:
            self._move_stick(now_s)
        self._stick += (self._wanted - self._stick) * -np.expm1(-elapsed_s / THUMB_LAG_S)
        self._stick[(self._wanted == 0) & (abs(self._stick) < CENTRED)] = 0
        forward, turn = self._stick.tolist()
        return forward, turn

    def _move_stick(self, now_s: float) -> None:
        random = self._random
        is_lapse = random.random() < LAPSE_CHANCE
        self._next_move_s = now_s + random.uniform(*(LAPSE_S if is_lapse else HOLD_S))
        forward = SPEED * (1 + PACE_SPREAD * self._wander[1])
        turn = forward * self._seen[0][1] * random.normal(1, GAIN_SPREAD)
        turn += random.normal(0, LAPSE_TREMOR if is_lapse else TREMOR)
        turn = np.clip(turn, -TURN, TURN) * (abs(turn) > DEAD_ZONE)
        self._wanted = np.array([forward, turn]) * self._is_going
