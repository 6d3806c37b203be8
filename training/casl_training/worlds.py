"""A batch of simulated worlds that restart by themselves: in this process, or shared out among workers.

Workers write straight into shared memory, so all that crosses their pipes is "go" and "done". They never load torch.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import cv2
import numpy as np
import threadpoolctl

from casl_runtime.contract import Interface
from casl_runtime.process import keep_freed_memory
from casl_runtime.sim.base import Observation, Outcome, Simulator
from casl_runtime.sound import to_float
from casl_training.children import Child, SharedArray

PATIENCE_S = 120.0  # for one step of a worker, or for its start

Board = dict[str, SharedArray]  # all that a step reads and writes, worlds first
Maker = Callable[[int, int], Simulator]  # given the number of worlds and a seed. It is sent to workers


class Worlds:
    """`begin` takes the actions, and after `wait` the other arrays are filled in. `task` is a sample."""

    def __init__(self, board: Board, task: Simulator, workers: Sequence[Child] = (), rows: slice = slice(None)) -> None:
        arrays = {key: shared.view()[rows] for key, shared in board.items()}
        self.task, self._workers, self.actions, self.advice = task, workers, arrays["actions"], arrays["advice"]
        self.outcome = Outcome(*(arrays[name] for name in Outcome._fields))
        sensors = [key.removeprefix("now.") for key in arrays if key.startswith("now.")]
        self.observation = {name: arrays[f"now.{name}"] for name in sensors}
        # What a world showed when its time ran out, before it was restarted.
        self.last_observation = {name: arrays[f"last.{name}"] for name in sensors}

    def __len__(self) -> int:
        return len(self.actions)

    def begin(self, actions: np.ndarray) -> None:
        self.actions[:] = actions
        for worker in self._workers:
            worker.ask()

    def wait(self) -> None:
        for worker in self._workers:
            worker.answer(PATIENCE_S)

    def step(self, actions: np.ndarray) -> None:
        self.begin(actions)
        self.wait()


class InProcess(Worlds):
    def __init__(self, simulator: Simulator, board: Board | None = None, rows: slice = slice(None)) -> None:
        super().__init__(board or _board(simulator.interface, simulator.worlds), simulator, rows=rows)
        self._show()

    def wait(self) -> None:
        outcome = self.task.advance(self.actions)
        for array, fresh in zip(self.outcome, outcome, strict=True):
            array[:] = fresh  # type: ignore[index]
        if len(late := np.flatnonzero(outcome.truncated)):
            _write(self.last_observation, late, self.task.observe(late))
        self.task.restart(np.flatnonzero(outcome.terminated | outcome.truncated))
        self._show()

    def _show(self) -> None:
        _write(self.observation, slice(None), self.task.observe())
        if self.task.has_driver:
            self.advice[:] = self.task.advice()


def parts(whole: range, count: int) -> list[range]:
    """As even as can be, and none empty."""
    edges = [len(whole) * index // count for index in range(count + 1)]
    return [whole[start:stop] for start, stop in itertools.pairwise(edges) if stop > start]


@contextmanager
def open_worlds(name: str, make: Maker, count: int, seed: int, workers: int, teams: int = 1) -> Iterator[list[Worlds]]:
    """Each team's worlds step apart from the others'."""
    with ExitStack() as stack:
        if not workers:
            yield [InProcess(stack.enter_context(closing(make(count, seed))))]
            return
        with closing(make(1, seed)) as sample:
            board, shares, crew = _board(sample.interface, count), parts(range(count), workers), []
        for index, rows in enumerate(shares):
            worker = Child(f"a worker that runs {name}", _work, make, seed + index, board, rows)
            crew.append(stack.enter_context(closing(worker)))
        for worker in crew:
            stack.callback(worker.dismiss)
        opened = [
            Worlds(board, sample, crew[team.start : team.stop], slice(shares[team[0]].start, shares[team[-1]].stop))
            for team in parts(range(len(crew)), teams)
        ]
        for worlds in opened:
            worlds.wait()
        yield opened


def _work(make: Maker, seed: int, board: Board, rows: range) -> Generator[None]:
    cv2.setNumThreads(1)
    threadpoolctl.threadpool_limits(1)
    keep_freed_memory()
    os.nice(3)  # every worker waits for the player, so it must not wait for a core
    with closing(make(len(rows), seed)) as simulator:
        worlds = InProcess(simulator, board, slice(rows.start, rows.stop))
        while True:
            yield
            worlds.wait()


def _board(interface: Interface, count: int) -> Board:
    shape, kinds = interface.actions.shape, dict.fromkeys(Outcome._fields, bool) | {"reward": np.float32}
    board = {name: SharedArray((count,), kind) for name, kind in kinds.items()}
    board["actions"] = SharedArray((count, *shape), np.float32 if shape else np.int64)
    board["advice"] = SharedArray((count, *shape), np.float32)
    for when, sensor in itertools.product(("now", "last"), interface.sensors):
        board[f"{when}.{sensor.name}"] = SharedArray((count, *sensor.blank().shape), sensor.blank().dtype)
    return board


def _write(arrays: Observation, rows: np.ndarray | slice, observation: Observation) -> None:
    for name, array in observation.items():
        if array.dtype == np.int16 and isinstance(rows, slice):
            to_float(array, out=arrays[name][rows])
        else:
            arrays[name][rows] = to_float(array) if array.dtype == np.int16 else array
