"""One differential drive on one track, in continuous time."""

from __future__ import annotations

import numpy as np

from casl_runtime.sim.rover.synthesis import Random
from casl_runtime.sim.track.camera import Lens
from casl_runtime.sim.track.course import FORKS, SPACING_M, Course
from casl_runtime.sim.track.soundscape import Soundscape
from casl_runtime.sim.track.talker import Talker
from casl_runtime.sim.track.words import Words

SPEED, TURN = 0.4, 1.5  # the usual m/s, and the most rad/s that a driver asks for
FASTEST = (1.0, 3.0)  # as far as the motors go
MOTOR_LAG_S = 0.12
GRIP = (0.9, 1.1)  # the share of a command that the wheels deliver
START_M = (1.8, 3.0)  # before a fork
START_ASIDE_M, START_ASKEW = 0.06, np.radians(15)
STILL_SHARE = 0.1  # of the usual speeds. Anything slower counts as standing still
LOOK_AHEAD_M = 0.45


class TrackWorld:
    """The start, the light, the grip and the voices are drawn from `random`. Frames are of `size`."""

    def __init__(self, random: Random, course: Course, words: Words, size: tuple[int, int]) -> None:
        self.course = course
        self.lens = Lens(random, course, size)
        self.soundscape = Soundscape(random, words, course.echoes, course.hum)
        self.talker = Talker(random, words, self.soundscape)
        self.time_s = 0.0
        self.lane = self.talker.lane = int(random.integers(2))
        self.point = int(course.forks[random.integers(FORKS)] - random.uniform(*START_M) / SPACING_M) % course.points
        along = course.heading(self.lane, self.point)
        self.off_tape_m = random.uniform(0, START_ASIDE_M)
        aside = self.off_tape_m * random.choice([1j, -1j]) * np.exp(1j * along)
        self.place = course.place(self.lane, self.point) + aside
        self.heading = along + random.uniform(-START_ASKEW, START_ASKEW)
        self._grip = random.uniform(*GRIP, 2)
        self._speeds = np.zeros(2)  # forward and turn

    @property
    def effort(self) -> float:
        """How hard the motors work: 1 at the usual speed."""
        return float((abs(self._speeds) / (SPEED, TURN)).max())

    def film(self) -> np.ndarray:
        return self.lens.film(self.place, self.heading, self.effort)

    def move(self, forward: float, turn: float, elapsed_s: float) -> None:
        wanted = np.clip((forward, turn), np.negative(FASTEST), FASTEST) * self._grip
        self._speeds += (wanted - self._speeds) * -np.expm1(-elapsed_s / MOTOR_LAG_S)
        self.heading += self._speeds[1] * elapsed_s
        self.place += self._speeds[0] * elapsed_s * np.exp(1j * self.heading)
        self.time_s += elapsed_s
        course = self.course
        self.lane, self.point, self.off_tape_m = course.nearest(self.place, self.point)
        to_fork_m, past_fork_m = course.to_fork_m(self.point), course.past_fork_m(self.point)
        self.talker.pass_time(self.time_s, elapsed_s, to_fork_m, past_fork_m, is_moving=self.effort > STILL_SHARE)

    def curvature(self, aside_m: float = 0.0) -> float:
        """Return the arc, in 1/m, that leads to the named lane a little way ahead, or beside it (pure pursuit)."""
        is_before_fork = self.course.to_fork_m(self.point) < LOOK_AHEAD_M + 0.1
        is_choosing = is_before_fork or self.course.past_fork_m(self.point) < LOOK_AHEAD_M
        lane = self.talker.lane if is_choosing else self.lane
        aim = self.course.place(lane, self.point + round(LOOK_AHEAD_M / SPACING_M))
        seen = (aim - self.place) * np.exp(-1j * self.heading) + 1j * aside_m
        return float(2 * seen.imag / abs(seen) ** 2)
