"""A robot that waits for a whistle, and drives to the marker that it names. docs/rover.md has the rules."""

from __future__ import annotations

import numpy as np

from casl_runtime.actuators.wheels import STOP, Wheels
from casl_runtime.policy.actions import ContinuousActions, DiscreteActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sim.base import Actuated, Observation, Outcome
from casl_runtime.sim.rover.camera import CAMERA, CLUTTER, HORIZON_M, Cameras
from casl_runtime.sim.rover.microphone import MICROPHONE, Microphones

SPEED, TURN, STEP_S = 0.4, 0.9, 0.1  # m/s, rad/s
TWISTS = {"stop": STOP, "forward": (SPEED, 0.0, 0.0), "left": (0.0, 0.0, TURN), "right": (0.0, 0.0, -TURN)}
MAX_STEPS, PRACTICE_STEPS, STILL_STEPS = 400, 180, 5
REACH_M, CRASH_M, FIDGET_M = 1.15, 0.2, 0.15
NEAR_PIXELS = 28  # the driver stops when a marker looks this large, since one eye cannot tell its distance
HELD_SHARE = 0.45  # of practice episodes, in which the wheels do nothing and the markers are held before the camera
# Of practice whistles. With an even share, neither the colours nor the pitches are of use until both are learned.
RED_SHARE = 0.68
NOBODY = -1  # the target before the first whistle, and after a vain search. Otherwise it is 0 for red, or 1 for blue
SEARCH_STEPS = 90  # a full turn with little grip, and a second to spare. Then the marker is taken not to be there
WAIT_SHARE, LONGEST_WAIT_STEPS = 0.1, 900  # of practice episodes, in which the first whistle is long in coming
MUTED_SHARE = 0.15  # of those waits, in which the microphone gives only zeros
ABSENT_SHARE = 0.2  # of practice episodes, in which a marker or both are not in the room
FAR_AWAY_M = 10 * HORIZON_M  # where an absent marker is put
HELD_NEAREST_M, HELD_RANGE = 0.55, 6.5  # held markers are from so near to so many times further
HELD_WHISTLES = 9
CUT_CHANCE = 0.04  # at each step, of a cut to another view of held markers
SECOND_WHISTLE_SHARE = 0.35
STILL_SHARE = 0.1  # of the top speeds. A slower command counts as standing still
REST_STEPS = 10  # of waiting without a move, after which a move is a false start
SLIP = 0.1  # the spread of the wheels' speed at each step
FIDGET_COST = 0.02  # of each move while waiting
AIMED = 0.2  # of the half picture. The driver turns at full speed for a marker that is further aside


class Rover(Actuated):
    """The rover's worlds. Places are complex numbers, in metres."""

    interface = Interface(sensors=(CAMERA, MICROPHONE), actions=DiscreteActions(names=tuple(TWISTS), twists=TWISTS))
    has_expert = is_slow = True

    def __init__(self, worlds: int, seed: int | np.random.Generator, practice: bool = False) -> None:
        super().__init__(worlds, seed, practice)
        self.place = np.zeros(worlds, complex)
        self.things = np.zeros((worlds, 2 + CLUTTER), complex)  # markers first
        self.heading, self._nimbleness = np.zeros((2, worlds))
        self._speeds, self._grip, self._sway = np.zeros((3, worlds, 2))
        self.target, self.steps, self._still_steps, self._next_whistle, self.whistles_left = np.zeros((5, worlds), int)
        self._searched_steps, self._rested_steps, self._last_step, self._called = np.zeros((4, worlds), int)
        self._is_held = np.zeros(worlds, bool)
        self._is_absent = np.zeros((worlds, 2), bool)
        self._cameras = Cameras(worlds)
        self._microphones = Microphones(worlds, practice)
        self.restart(np.arange(worlds))

    def restart(self, rows: np.ndarray) -> None:
        random = self.random
        for row in rows:
            self._is_held[row] = is_held = self.practice and random.random() < HELD_SHARE
            self._cameras.furnish(random, row, is_held)
            self._microphones.furnish(random, row)
            self._is_absent[row] = self.practice and random.random() < ABSENT_SHARE and random.random(2) < 0.8
            self._scatter(row)
            self._nimbleness[row] = random.uniform(0.5, 1)
            self._grip[row] = random.uniform(0.8, 1.15, 2) * (not is_held)
            is_long = self.practice and random.random() < WAIT_SHARE
            self.withhold(row, int(random.integers(LONGEST_WAIT_STEPS)) * is_long)
            self._microphones.is_muted[row] = is_long and random.random() < MUTED_SHARE
            self.whistles_left[row] = HELD_WHISTLES if is_held else 1 + (random.random() < SECOND_WHISTLE_SHARE)
        self.place[rows] = self.heading[rows] = self._speeds[rows] = self.steps[rows] = self._still_steps[rows] = 0
        self.target[rows] = self._called[rows] = NOBODY
        self._searched_steps[rows] = 0
        self._rested_steps[rows] = REST_STEPS

    def withhold(self, row: int, steps: int) -> None:
        """Put off a new episode's first whistle, and its end, by so many steps."""
        self._next_whistle[row] = steps + self.random.integers(5, 30)
        self._last_step[row] = steps + (PRACTICE_STEPS if self.practice else MAX_STEPS)

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        chosen = np.arange(self.worlds)[rows]
        pictures = self._cameras.film(self.random, chosen, self.heading[chosen], self._seen[chosen])
        effort = (abs(self._speeds[chosen]) / (SPEED, TURN)).max(axis=1)
        return {CAMERA.name: pictures, MICROPHONE.name: self._microphones.listen(chosen, effort)}

    def drive(self, commands: np.ndarray) -> Outcome:
        wanted = commands[:, ::2].clip((-1, -2), (1, 2))  # forward and turn, as far as the motors go
        is_waiting = self.target == NOBODY
        is_still = np.all(abs(wanted) < (STILL_SHARE * SPEED, STILL_SHARE * TURN), axis=1)
        cost = self._cost()
        slip = self._grip * self.random.normal(1, SLIP, wanted.shape)
        self._speeds += self._nimbleness[:, None] * (wanted * slip - self._speeds)
        self.heading += self._speeds[:, 1] * STEP_S
        self.place += self._speeds[:, 0] * STEP_S * np.exp(1j * self.heading)
        self._wave_held_markers()
        self.steps += 1

        seen = self._target_seen
        has_arrived = ~is_waiting & (abs(seen) < REACH_M) & (abs(np.angle(seen)) < self._cameras.view / 2)
        is_last_call = (self.whistles_left == 0) & (self._microphones.named() == self.target)
        self._still_steps = np.where(has_arrived & is_still & is_last_call, self._still_steps + 1, 0)
        success = self._still_steps >= STILL_STEPS
        has_crashed = (abs(self._seen[:, :2]) < CRASH_M).any(axis=1) & ~self._is_held
        failure = has_crashed | ((self._called == NOBODY) & (abs(self.place) > FIDGET_M))
        reward = cost - self._cost() + success - failure - FIDGET_COST * (is_waiting & ~is_still)

        if self.practice:
            self._note_false_starts(is_waiting, is_still)
        self._give_up_searching()
        self._whistle()
        is_late = self.steps >= self._last_step
        return Outcome(reward.astype(np.float32), success | failure, is_late & ~success & ~failure, success & ~failure)

    def expert_action(self) -> np.ndarray:
        return self.interface.actions.from_commands(self.driver())

    def driver(self) -> np.ndarray:
        """Return a script's twists. It acts only on what can be seen and has been heard, so a policy can copy it."""
        side, pixels = self._target_in_picture()
        is_lost_to_the_right = side < -1 - 0.3 * pixels / CAMERA.width
        lean = np.where(is_lost_to_the_right, 2, side / AIMED)  # it searches to the left
        is_far = pixels < NEAR_PIXELS
        forward = (2 - abs(lean)).clip(0, 1) * is_far
        turn = lean.clip(-1, 1)
        moves = (self.target != NOBODY) & (is_far | (abs(lean) > 2) | (side < -1))
        return np.stack([SPEED * forward, 0 * turn, TURN * turn], axis=1) * moves[:, None]

    @property
    def _seen(self) -> np.ndarray:
        """Each thing's place from the rover's, with ahead real and left imaginary."""
        return (self.things - self.place[:, None]) * np.exp(-1j * self.heading[:, None])

    @property
    def _target_seen(self) -> np.ndarray:
        return self._seen[np.arange(self.worlds), self.target]

    def _target_in_picture(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the target's side, from 1 at the picture's left edge to -1 at its right, and its width in pixels."""
        seen = self._target_seen
        cameras = self._cameras
        rows = np.arange(self.worlds)
        side = np.where(abs(seen) > HORIZON_M, np.inf, np.angle(seen) / (cameras.view / 2))
        return side, cameras.sizes_m[rows, self.target] / abs(seen) * CAMERA.width / cameras.view

    def _note_false_starts(self, is_waiting: np.ndarray, is_still: np.ndarray) -> None:
        for row in np.flatnonzero((self._rested_steps >= REST_STEPS) & is_waiting & ~is_still).tolist():
            self._microphones.note_false_start(row)
        self._rested_steps = np.where(is_waiting & is_still, self._rested_steps + 1, 0)

    def _give_up_searching(self) -> None:
        is_searching = (self.target != NOBODY) & (abs(self._target_in_picture()[0]) > 1)
        self._searched_steps = np.where(is_searching, self._searched_steps + 1, 0)
        self.target = np.where(self._searched_steps >= SEARCH_STEPS, NOBODY, self.target)

    def _cost(self) -> np.ndarray:
        """Return the cost of the way that is left, whose fall is a reward."""
        seen = self._target_seen
        is_there = (self.target != NOBODY) & (abs(seen) < HORIZON_M)
        return (0.3 * np.maximum(abs(seen), 0.6) + 0.15 * abs(np.angle(seen))) * is_there

    def _scatter(self, row: int) -> None:
        random, half_view = self.random, self._cameras.view[row] / 2
        bearings = random.uniform(-np.pi, np.pi, 2 + CLUTTER)
        ranges = random.uniform(2.9, 6, 2 + CLUTTER)
        if self._is_held[row]:
            middle = random.uniform(-0.3, 0.3)
            apart = random.uniform(0.35, 0.75, 2)
            bearings[:2] = random.permutation(middle + apart * (1, -1)) * half_view * random.choice([1, 1, 1, 1, 2])
            distance_m = HELD_NEAREST_M * HELD_RANGE ** np.sqrt(random.random())
            ranges[:2] = distance_m * random.uniform(0.8, 1.25, 2)
            self._sway[row] = random.normal(0, 0.008, 2) * (random.random() < 0.7)
        else:
            bearings[0] *= random.choice([0.3, 1])
            bearings[1] = bearings[0] + random.choice([-1, 1]) * random.uniform(0.6, 2.2)
            bearings[:2] = random.permutation(bearings[:2])
            ranges[:2] = random.uniform(1.4, 2.4, 2)
        ranges[:2][self._is_absent[row]] = FAR_AWAY_M
        self.things[row] = ranges * np.exp(1j * bearings)

    def _wave_held_markers(self) -> None:
        for row in np.flatnonzero(self._is_held).tolist():
            self.things[row, :2] *= np.exp(1j * self._sway[row])
            if self.random.random() < CUT_CHANCE:
                self._scatter(row)
                self._cameras.cut(self.random, row)

    def _whistle(self) -> None:
        random, microphones = self.random, self._microphones
        was_named = microphones.named() != NOBODY
        microphones.pass_time(random)
        for row in np.flatnonzero((self.steps >= self._next_whistle) & (self.whistles_left > 0)).tolist():
            colour = int(random.random() > (RED_SHARE if self.practice else 0.5))
            is_free = self.target[row] == NOBODY or self._is_held[row]
            microphones.is_muted[row] = was_named[row] = False
            microphones.whistle(random, row, colour if is_free else 1 - self.target[row])
            self.whistles_left[row] -= 1
            is_soon = self._is_held[row] and random.random() < 0.8
            is_searching = self._is_absent[row].any() and random.random() < 0.8  # and is left to finish
            self._next_whistle[row] += random.integers(22, 30 if is_soon else 70) + SEARCH_STEPS * is_searching
        is_new = ~was_named & (microphones.named() != NOBODY)
        self._called = np.where(is_new, microphones.named(), self._called)
        self.target = np.where(is_new, self._called, self.target)
        self._searched_steps[is_new] = 0


class ContinuousRover(Rover):
    interface = Interface(
        sensors=(CAMERA, MICROPHONE), actions=ContinuousActions.along_axes(Wheels(), (SPEED, 0.0, TURN))
    )
