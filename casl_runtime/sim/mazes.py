"""Perfect mazes, many at a time, each with a start and two goals.

A maze of n x n rooms is a grid of 2n + 1 cells a side. Rooms lie at odd rows and columns, and walls or doors between.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

Random = np.random.Generator | np.random.RandomState
HELD_OUT_SEED = 2018  # for RandomState, whose stream NumPy will never change


class Maze(NamedTuple):
    is_open: np.ndarray  # [row, column]
    start: tuple[int, int]  # in the middle of the top row of rooms
    goals: tuple[tuple[int, int], tuple[int, int]]  # each can be reached without crossing the other

    @property
    def key(self) -> bytes:
        return self.is_open.tobytes() + bytes(sorted(self.goals)[0] + sorted(self.goals)[1])


class Curriculum:
    """A world's mazes grow while it wins more than two episodes in three."""

    def __init__(self, worlds: int, sizes: int) -> None:
        self.skill, self._most = np.zeros(worlds, int), 3 * sizes - 1

    def draw(self, random: np.random.Generator, rows: np.ndarray) -> np.ndarray:
        """Draw, for each of those worlds, one of the sizes that it has reached, counting from 0."""
        return (random.random(len(rows)) * (1 + self.skill[rows] // 3)).astype(int)

    def judge(self, is_over: np.ndarray, success: np.ndarray) -> None:
        self.skill = (self.skill + is_over * np.where(success, 1, -2)).clip(0, self._most)


def stream(random: Random, rooms: int, in_dead_ends: bool = False, batch: int = 128) -> Iterator[Maze]:
    side = 2 * rooms + 1
    start = (1, rooms // 2 * 2 + 1)
    index = np.arange(batch)
    while True:
        is_open = _carved(random, rooms, batch)
        free = is_open & (_beside(is_open) == 1) if in_dead_ends else is_open.copy()
        free[:, start[0], start[1]] = False
        draws = np.where(free, random.random(free.shape), -1).reshape(batch, -1)
        goals = np.argsort(draws, axis=1, kind="stable")[:, -2:].T
        is_fair = draws[index, goals[0]] >= 0
        for goal, other in (goals, goals[::-1]):
            blocked = is_open.reshape(batch, -1).copy()
            blocked[index, other] = False
            is_fair &= _flooded(blocked.reshape(is_open.shape), start).reshape(batch, -1)[index, goal]
        for grid, (one, two) in zip(is_open[is_fair], goals.T[is_fair].tolist(), strict=True):
            yield Maze(grid, start, (divmod(one, side), divmod(two, side)))


@cache
def held_out(rooms: int, count: int, in_dead_ends: bool = False) -> list[Maze]:
    """Return mazes that differ from each other, and are the same on every machine."""
    found: dict[bytes, Maze] = {}
    mazes = stream(np.random.RandomState(HELD_OUT_SEED + rooms), rooms, in_dead_ends)
    while len(found) < count:
        maze = next(mazes)
        found[maze.key] = maze
    return list(found.values())


def _carved(random: Random, rooms: int, batch: int) -> np.ndarray:
    """Kruskal's algorithm: open the walls in random order, except those whose two rooms are already joined."""
    side, index = 2 * rooms + 1, np.arange(batch)
    cells = np.arange(side * side).reshape(side, side)
    numbers = np.arange(rooms * rooms, dtype=np.uint8).reshape(rooms, rooms)
    walls = np.append(cells[1::2, 2:-1:2], cells[2:-1:2, 1::2])
    ones = np.append(numbers[:, :-1], numbers[:-1])
    others = np.append(numbers[:, 1:], numbers[1:])
    is_open = np.zeros((batch, side * side), bool)
    parts = np.tile(numbers.ravel(), (batch, 1))
    is_open[:, cells[1::2, 1::2]] = True
    for wall in np.argsort(random.random((len(walls), batch)), axis=0):
        one, other = parts[index, ones[wall]], parts[index, others[wall]]
        is_open[index, walls[wall]] = one != other
        parts = np.where(parts == other[:, None], one[:, None], parts)
    return is_open.reshape(batch, side, side)


def _beside(marked: np.ndarray) -> np.ndarray:
    """Count each cell's marked neighbours, of four. No maze marks its border, so rows can run together."""
    flat, side = marked.ravel().view(np.uint8), marked.shape[2]
    counts = np.zeros_like(flat)
    counts[side:-side] = flat[: -2 * side] + flat[2 * side :] + flat[side - 1 : -side - 1] + flat[side + 1 : 1 - side]
    return counts.reshape(marked.shape)


def _flooded(is_open: np.ndarray, start: tuple[int, int]) -> np.ndarray:
    reached = np.zeros_like(is_open)
    reached[:, start[0], start[1]] = True
    while (fresh := is_open & ~reached & (_beside(reached) > 0)).any():
        reached |= fresh
    return reached
