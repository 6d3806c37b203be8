"""Goal-Search, of Parisotto and Salakhutdinov's Neural Map, and two forms of it. docs/memory.md has the rules."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import numpy as np

from casl_runtime.policy.actions import DiscreteActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.sensors.vector import POSE
from casl_runtime.sim import mazes, tones
from casl_runtime.sim.base import Observation, Outcome, Simulator
from casl_runtime.sim.mazes import Maze

DEPTH = 15  # cells that can be seen ahead
ROOMS = range(2, 8)  # mazes of 5 to 15 cells a side, of which the smallest are never tested
HELD_OUT = 1_000
SIDE = 2 * ROOMS[-1] + 1
CAMERA = ImageSensor(height=DEPTH, width=3, channels=3)
TWISTS = {"forward": (0.2, 0.0, 0.0), "left": (0.0, 0.0, 0.5), "right": (0.0, 0.0, -0.5)}  # stand-ins, as in grid.py
ACTIONS = DiscreteActions(names=tuple(TWISTS), twists=TWISTS)
FORWARD, LEFT, RIGHT = range(3)
FLOOR, RED, TEAL, WALL, GREEN, BLUE = range(6)  # from WALL on, they block the way and the view
COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 200, 200), (128, 128, 128), (0, 255, 0), (0, 0, 255)], np.uint8)

# Headings count anticlockwise from down the page, which is the pose's x. Its y is then to the page's right.
AHEAD = np.array([SIDE, 1, -SIDE, -1])
SIGHT = AHEAD[:, None, None] * np.arange(DEPTH)[:, None] + np.roll(AHEAD, -1)[:, None, None] * np.array([1, 0, -1])
QUATERNIONS = np.array([(0, 0, np.sin(half), np.cos(half)) for half in np.arange(4) * np.pi / 4])


@cache
def held_out() -> list[Maze]:
    """Return the mazes for testing, with the five sizes in turn."""
    by_size = (mazes.held_out(rooms, HELD_OUT // len(ROOMS[1:])) for rooms in ROOMS[1:])
    return [maze for each in zip(*by_size, strict=True) for maze in each]


class GoalSearch(Simulator):
    interface = Interface(sensors=(CAMERA, POSE), actions=ACTIONS)
    step_cost, practice_steps, test_steps = 0.01, 100, 500
    is_lit, repeats = True, False

    def __init__(self, worlds: int, seed: int | np.random.Generator, practice: bool = False) -> None:
        super().__init__(worlds, seed, practice)
        self.board = np.zeros((worlds, SIDE * SIDE), np.uint8)
        self.start, self.agent, self.heading, self.goal, self.steps, self.size = np.zeros((6, worlds), int)
        self.curriculum = mazes.Curriculum(worlds, len(ROOMS))
        self.reseed(self.random)
        self.restart(np.arange(worlds))

    def reseed(self, random: np.random.Generator) -> None:
        super().reseed(random)
        self._streams = [self._unseen(rooms) for rooms in ROOMS]
        self._next_test = int(random.integers(HELD_OUT))

    def restart(self, rows: np.ndarray) -> None:
        kinds = self.random.integers(2, size=len(rows))
        for row, kind, size in zip(rows, kinds, self.curriculum.draw(self.random, rows), strict=True):
            if self.practice:
                maze = next(self._streams[size])
            else:
                maze = held_out()[self._next_test]
                self._next_test = (self._next_test + 1) % HELD_OUT
            board = self.board[row].reshape(SIDE, SIDE)
            side = len(maze.is_open)
            top, middle = maze.start
            board[:] = WALL
            board[:side, :side][maze.is_open] = FLOOR
            board[maze.goals[0]], board[maze.goals[1]] = RED, TEAL
            board[top + 1, middle + 1] = GREEN + kind if self.is_lit else WALL
            self.start[row], self.size[row] = top * SIDE + middle, side
        self.agent[rows] = self.start[rows]
        self.goal[rows] = RED + kinds
        self.heading[rows] = self.steps[rows] = 0

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        chosen = np.arange(self.worlds)[rows]
        agent = self.agent[rows]
        heading = self.heading[rows]
        cells = self.board.take((chosen * SIDE * SIDE + agent)[:, None, None] + SIGHT[heading], mode="clip")
        first_wall = (cells[..., 1] >= WALL).argmax(axis=1)
        cells[np.arange(DEPTH) > first_wall[:, None]] = FLOOR  # which cannot be seen
        pose = np.column_stack([*np.divmod(agent, SIDE), QUATERNIONS[heading]]).astype(np.float32)
        return {CAMERA.name: COLOURS.take(cells[:, ::-1], axis=0), POSE.name: pose}

    def advance(self, actions: np.ndarray) -> Outcome:
        self.heading = (self.heading + (actions == LEFT) - (actions == RIGHT)) % 4
        rows, ahead = np.arange(self.worlds), self.agent + AHEAD[self.heading]  # a turn is followed by a step
        self.agent = np.where(self.board[rows, ahead] < WALL, ahead, self.agent)
        self.steps += 1
        underfoot = self.board[rows, self.agent]
        touched, success = underfoot != FLOOR, underfoot == self.goal
        reward = np.where(touched, np.where(success, 1, -1), -self.step_cost).astype(np.float32)
        is_late = self.steps >= (self.practice_steps if self.practice else self.test_steps)
        self.curriculum.judge(touched | (is_late & (not self.repeats)), success)
        if self.repeats:
            self.agent[touched], self.heading[touched] = self.start[touched], 0
            return Outcome(reward, np.zeros_like(touched), is_late, np.zeros_like(touched))
        return Outcome(reward, touched, is_late & ~touched, success)

    def _unseen(self, rooms: int) -> Iterator[Maze]:
        tested = {maze.key for maze in held_out()}
        yield from (maze for maze in mazes.stream(self.random, rooms) if maze.key not in tested)


class Repeating(GoalSearch):
    """A touch returns the agent to the start of the same maze, and the score is right touches less wrong ones."""

    step_cost, practice_steps = 0.0, 200
    repeats, has_success = True, False


class Sounded(GoalSearch):
    """The indicator is not seen but heard, within a cell of the start."""

    interface = Interface(sensors=(CAMERA, tones.MICROPHONE, POSE), actions=ACTIONS)
    is_lit = False

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        is_near = np.isin(self.agent[rows] - self.start[rows], [0, *AHEAD])
        heard = np.where(is_near, tones.GOLD + self.goal[rows] - RED, tones.NOISE)
        return super().observe(rows) | {tones.MICROPHONE.name: tones.play(self.random, heard)}
