"""A batch of simulated worlds that restart by themselves: in this process, or shared out among workers.

Workers write straight into shared memory, so all that crosses their pipes is "go" and "done". They never load torch.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager

import cv2
import numpy as np

from casl_runtime import sim
from casl_runtime.sim.base import Observation, Outcome, Simulator
from casl_training.children import Child, SharedArray

PATIENCE_S = 120.0  # for one step of a worker, or for its start

Board = dict[str, SharedArray]  # all that a step reads and writes, worlds first


class Worlds:
    """`advance` takes the actions and fills in the other arrays, wherever the simulators are. `task` is a sample."""

    def __init__(self, board: Board, task: Simulator, advance: Callable[[], None], rows: slice = slice(None)) -> None:
        arrays = {key: shared.view()[rows] for key, shared in board.items()}
        self.task, self._advance, self.actions = task, advance, arrays["actions"]
        self.outcome = Outcome(*(arrays[name] for name in Outcome._fields))
        sensors = [key.removeprefix("now.") for key in arrays if key.startswith("now.")]
        self.observation = {name: arrays[f"now.{name}"] for name in sensors}
        # What a world showed when its time ran out, before it was restarted.
        self.last_observation = {name: arrays[f"last.{name}"] for name in sensors}

    def __len__(self) -> int:
        return len(self.actions)

    def step(self, actions: np.ndarray) -> None:
        self.actions[:] = actions
        self._advance()


def in_process(simulator: Simulator, board: Board | None = None, rows: slice = slice(None)) -> Worlds:
    def advance() -> None:
        outcome = simulator.advance(worlds.actions)
        for name, fresh in outcome._asdict().items():
            getattr(worlds.outcome, name)[:] = fresh
        if len(late := np.flatnonzero(outcome.truncated)):
            _write(worlds.last_observation, late, simulator.observe(late))
        simulator.restart(np.flatnonzero(outcome.terminated | outcome.truncated))
        _write(worlds.observation, slice(None), simulator.observe())

    first = simulator.observe()
    worlds = Worlds(board or _board(first, simulator.worlds), simulator, advance, rows)
    _write(worlds.observation, slice(None), first)
    return worlds


@contextmanager
def open_worlds(task: str, count: int, seed: int, workers: int) -> Iterator[Worlds]:
    if not workers:
        yield in_process(sim.make(task, count, seed))
        return

    def wait() -> None:
        for worker in team:
            worker.answer(PATIENCE_S)

    def advance() -> None:
        for worker in team:
            worker.ask()
        wait()

    sample = sim.make(task)
    board, team = _board(sample.observe(), count), []
    with ExitStack() as stack:
        for index in range(workers):
            rows = slice(count * index // workers, count * (index + 1) // workers)
            worker = Child(f"a worker that runs {task}", _work, task, seed + index, board, rows)
            team.append(stack.enter_context(closing(worker)))
        wait()
        yield Worlds(board, sample, advance)


def _work(task: str, seed: int, board: Board, rows: slice) -> Generator[None]:
    cv2.setNumThreads(1)
    worlds = in_process(sim.make(task, rows.stop - rows.start, seed), board, rows)
    while True:
        yield
        worlds.step(worlds.actions)


def _board(sample: Observation, count: int) -> Board:
    kinds = dict.fromkeys(Outcome._fields, bool) | {"reward": np.float32, "actions": np.int64}
    return {name: SharedArray((count,), kind) for name, kind in kinds.items()} | {
        f"{when}.{name}": SharedArray((count, *array.shape[1:]), array.dtype)
        for when in ("now", "last")
        for name, array in sample.items()
    }


def _write(arrays: Observation, rows: np.ndarray | slice, observation: Observation) -> None:
    for name, array in observation.items():
        arrays[name][rows] = array
