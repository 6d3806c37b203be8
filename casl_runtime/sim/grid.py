"""The two gridworlds of the CASL paper: mining and the door puzzle. docs/training.md has their rules."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from casl_runtime.policy.actions import DiscreteActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.sim.base import Observation, Outcome, Simulator
from casl_runtime.sim.tones import GOLD, JINGLE, MICROPHONE, NOISE, play

SIDE = 5
CELLS = SIDE * SIDE
MAX_STEPS = 30
SLIP_CHANCE = 0.1  # to each side, in the door puzzle
TOOL_REWARD, STEP_COST = 10, 1  # in mining
CELL_PIXELS = 16
CAMERA = ImageSensor()

STAY, UP, DOWN, RIGHT, LEFT = range(5)
MOVE_NAMES = ("stay", "up", "down", "right", "left")
# Slow stand-ins, so that a gridworld policy can exercise a real base.
MOVE_TWISTS = ((0.0, 0.0, 0.0), (0.1, 0.0, 0.0), (-0.1, 0.0, 0.0), (0.0, 0.0, -0.5), (0.0, 0.0, 0.5))
SIDEWAYS = np.array([[STAY, STAY], [RIGHT, LEFT], [RIGHT, LEFT], [UP, DOWN], [UP, DOWN]])

_ROW, _COLUMN = np.divmod(np.arange(CELLS), SIDE)
DESTINATION = np.stack(  # [cell, move]
    [
        np.clip(_ROW + down, 0, SIDE - 1) * SIDE + np.clip(_COLUMN + right, 0, SIDE - 1)
        for down, right in ((0, 0), (-1, 0), (1, 0), (0, 1), (0, -1))
    ],
    axis=1,
)
AUDIBLE = (abs(_ROW[:, None] - _ROW) <= 1) & (abs(_COLUMN[:, None] - _COLUMN) <= 1)  # [cell, source's cell]

EMPTY, AGENT, PICKAXE, SHOVEL, ORE, DOOR, KEY_1, KEY_2 = range(8)
_Y, _X = np.mgrid[:CELL_PIXELS, :CELL_PIXELS] - (CELL_PIXELS - 1) / 2
_KEY = (abs(_Y) < 2) | (np.hypot(_X + 3, _Y) < 5) | ((_X > 4) & (_Y > 0))
SPRITES = np.stack(
    [
        0 * _X,
        255 * (np.hypot(_X, _Y) < 5),
        230 * ((_Y < 0) & (abs(np.hypot(_X, _Y - 2) - 8) < 2)),  # the pickaxe's curved head
        200 * (_Y > 2),  # the shovel's blade
        170 * ((_X // 2 + _Y // 2) % 2 == 0),
        160 * ((abs(_X) > 4) | (_Y < -4)),
        240 * _KEY,
        100 * _KEY,
    ]
).astype(np.uint8)
TILES = np.pad(SPRITES, ((0, 0), (0, 1), (0, 1)))  # with a line between cells, five make 84 pixels


def _interface(first_move: int) -> Interface:
    twists = dict(zip(MOVE_NAMES[first_move:], MOVE_TWISTS[first_move:], strict=True))
    return Interface(sensors=(CAMERA, MICROPHONE), actions=DiscreteActions(names=tuple(twists), twists=twists))


class Gridworld(Simulator):
    def __init__(self, worlds: int, seed: int | np.random.Generator, practice: bool = False) -> None:
        super().__init__(worlds, seed, practice)
        self.agent = np.zeros(worlds, int)
        self.steps = np.zeros(worlds, int)
        self.board = np.zeros((worlds, CELLS), int)  # the sprite on each cell
        self.source = np.zeros(worlds, int)  # the cell that sounds
        self.sound = np.zeros(worlds, int)
        self.kind = np.zeros(worlds, int)  # of ore or key: 0 or 1
        self.restart(np.arange(worlds))

    @abstractmethod
    def _furnish(self, rows: np.ndarray) -> None: ...

    def restart(self, rows: np.ndarray) -> None:
        self.steps[rows] = 0
        self.board[rows] = EMPTY
        self.kind[rows] = self.random.integers(2, size=len(rows))
        self._furnish(rows)

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        heard = np.where(self.is_in_earshot, self.sound, NOISE)[rows]
        return {CAMERA.name: _draw(self.board[rows], self.agent[rows]), MICROPHONE.name: play(self.random, heard)}

    def _outcome(self, reward: np.ndarray, terminated: np.ndarray) -> Outcome:
        self.steps += 1
        return Outcome(reward.astype(np.float32), terminated, (self.steps >= MAX_STEPS) & ~terminated, reward > 0)

    @property
    def is_in_earshot(self) -> np.ndarray:
        return AUDIBLE[self.agent, self.source]

    @property
    def _underfoot(self) -> np.ndarray:
        return self.board[np.arange(self.worlds), self.agent]


def _draw(board: np.ndarray, agent: np.ndarray) -> np.ndarray:
    sprites = np.where(np.arange(CELLS) == agent[:, None], AGENT, board).reshape(-1, SIDE, SIDE)
    tiles = TILES[sprites].transpose(0, 1, 3, 2, 4)  # [world, row, y, column, x]
    span = SIDE * TILES.shape[1]
    return np.ascontiguousarray(tiles.reshape(-1, span, span, 1)[:, : CAMERA.height, : CAMERA.width])


class Mining(Gridworld):
    """Listen to the ore, then fetch the pickaxe for gold or the shovel for iron."""

    interface = _interface(STAY)
    max_reward = float(TOOL_REWARD)

    def _furnish(self, rows: np.ndarray) -> None:
        cells = self.random.random((len(rows), CELLS)).argsort(axis=1)
        self.agent[rows], self.source[rows] = cells[:, 0], cells[:, 3]
        self.board[rows[:, None], cells[:, 1:4]] = PICKAXE, SHOVEL, ORE
        self.sound[rows] = GOLD + self.kind[rows]

    def advance(self, actions: np.ndarray) -> Outcome:
        self.agent = DESTINATION[self.agent, actions]
        underfoot = self._underfoot
        took_tool = (underfoot == PICKAXE) | (underfoot == SHOVEL)
        for_the_tool = np.where(underfoot == PICKAXE + self.kind, TOOL_REWARD, -TOOL_REWARD)
        return self._outcome(np.where(took_tool, for_the_tool, -STEP_COST), took_tool)


class Door(Gridworld):
    """Pick up the key, remember its shade, and leave by the matching door."""

    interface = _interface(UP)
    doors = np.array([SIDE - 1, CELLS - SIDE])
    key_cells = np.array([CELLS // 2])

    def _furnish(self, rows: np.ndarray) -> None:
        self.agent[rows] = 0
        self.source[rows] = self.random.choice(self.key_cells, len(rows))
        self.sound[rows] = JINGLE
        self.board[rows[:, None], self.doors] = DOOR
        self.board[rows, self.source[rows]] = KEY_1 + self.kind[rows]

    def advance(self, actions: np.ndarray) -> Outcome:
        moves = actions + UP
        draws = self.random.random(self.worlds)
        slips = SIDEWAYS[moves, (draws < SLIP_CHANCE).astype(int)]
        moves = np.where(draws < 2 * SLIP_CHANCE, slips, moves)
        self.agent = DESTINATION[self.agent, moves]
        on_key = self.agent == self.source
        self.board[on_key, self.source[on_key]] = EMPTY
        self.sound[on_key] = NOISE
        holds_key = self.sound == NOISE
        return self._outcome(holds_key & (self.agent == self.doors[self.kind]), self._underfoot == DOOR)


class DoorRandomKey(Door):
    key_cells = np.setdiff1d(np.arange(1, CELLS), Door.doors)
