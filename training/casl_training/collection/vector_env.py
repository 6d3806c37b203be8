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

from casl_runtime.media.sound import to_float
from casl_runtime.policy.contract import Interface
from casl_runtime.sim.base import Observation, Outcome, Simulator
from casl_runtime.util.process import keep_freed_memory
from casl_training.collection.workers import SharedArray, WorkerProcess

PATIENCE_S = 120.0  # for one step of a worker, or for its start

SharedArrays = dict[str, SharedArray]  # all that a step reads and writes, worlds first
SimulatorFactory = Callable[[int, int], Simulator]  # given the number of worlds and a seed. It is sent to workers


class VectorEnv:
    """`step_async` takes the actions, and after `step_wait` the other arrays are filled in. `task` is a sample."""

    def __init__(
        self,
        shared_arrays: SharedArrays,
        task: Simulator,
        workers: Sequence[WorkerProcess] = (),
        rows: slice = slice(None),
    ) -> None:
        arrays = {key: shared.view()[rows] for key, shared in shared_arrays.items()}
        self.task = task
        self._workers = workers
        self.actions = arrays["actions"]
        self.expert_action = arrays["expert_action"]
        self.outcome = Outcome(*(arrays[name] for name in Outcome._fields))
        sensors = [key.removeprefix("now.") for key in arrays if key.startswith("now.")]
        self.observation = {name: arrays[f"now.{name}"] for name in sensors}
        # What a world showed when its time ran out, before it was restarted.
        self.last_observation = {name: arrays[f"last.{name}"] for name in sensors}

    def __len__(self) -> int:
        return len(self.actions)

    def step_async(self, actions: np.ndarray) -> None:
        self.actions[:] = actions
        for worker in self._workers:
            worker.ask()

    def step_wait(self) -> None:
        for worker in self._workers:
            worker.answer(PATIENCE_S)

    def step(self, actions: np.ndarray) -> None:
        self.step_async(actions)
        self.step_wait()


class LocalVectorEnv(VectorEnv):
    """One whose simulator is in this process."""

    def __init__(
        self, simulator: Simulator, shared_arrays: SharedArrays | None = None, rows: slice = slice(None)
    ) -> None:
        super().__init__(shared_arrays or _shared_arrays(simulator.interface, simulator.worlds), simulator, rows=rows)
        self._show()

    def step_wait(self) -> None:
        outcome = self.task.advance(self.actions)
        for array, fresh in zip(self.outcome, outcome, strict=True):
            array[:] = fresh  # type: ignore[index]
        if len(late := np.flatnonzero(outcome.truncated)):
            _write(self.last_observation, late, self.task.observe(late))
        self.task.restart(np.flatnonzero(outcome.terminated | outcome.truncated))
        self._show()

    def _show(self) -> None:
        _write(self.observation, slice(None), self.task.observe())
        if self.task.has_expert:
            self.expert_action[:] = self.task.expert_action()


def parts(whole: range, count: int) -> list[range]:
    """Split a range into parts that are as even as can be, and none empty."""
    edges = [len(whole) * index // count for index in range(count + 1)]
    return [whole[start:stop] for start, stop in itertools.pairwise(edges) if stop > start]


@contextmanager
def open_envs(
    name: str, make: SimulatorFactory, count: int, seed: int, workers: int, teams: int = 1
) -> Iterator[list[VectorEnv]]:
    """Open a VectorEnv for each team. Each steps apart from the others."""
    with ExitStack() as stack:
        if not workers:
            yield [LocalVectorEnv(stack.enter_context(closing(make(count, seed))))]
            return
        with closing(make(1, seed)) as sample:
            shared_arrays = _shared_arrays(sample.interface, count)
        shares = parts(range(count), workers)
        processes = []
        for index, rows in enumerate(shares):
            worker = WorkerProcess(f"a worker that runs {name}", _work, make, seed + index, shared_arrays, rows)
            processes.append(stack.enter_context(closing(worker)))
        for worker in processes:
            stack.callback(worker.dismiss)
        opened = [
            VectorEnv(
                shared_arrays,
                sample,
                processes[team.start : team.stop],
                slice(shares[team[0]].start, shares[team[-1]].stop),
            )
            for team in parts(range(len(processes)), teams)
        ]
        for worlds in opened:
            worlds.step_wait()
        yield opened


def _work(make: SimulatorFactory, seed: int, shared_arrays: SharedArrays, rows: range) -> Generator[None]:
    cv2.setNumThreads(1)
    threadpoolctl.threadpool_limits(1)
    keep_freed_memory()
    os.nice(3)  # every worker waits for the collector, so it must not wait for a core
    with closing(make(len(rows), seed)) as simulator:
        worlds = LocalVectorEnv(simulator, shared_arrays, slice(rows.start, rows.stop))
        while True:
            yield
            worlds.step_wait()


def _shared_arrays(interface: Interface, count: int) -> SharedArrays:
    shape = interface.actions.shape
    kinds = dict.fromkeys(Outcome._fields, bool) | {"reward": np.float32}
    shared_arrays = {name: SharedArray((count,), kind) for name, kind in kinds.items()}
    shared_arrays["actions"] = SharedArray((count, *shape), np.float32 if shape else np.int64)
    shared_arrays["expert_action"] = SharedArray((count, *shape), np.float32)
    for when, sensor in itertools.product(("now", "last"), interface.sensors):
        shared_arrays[f"{when}.{sensor.name}"] = SharedArray((count, *sensor.blank().shape), sensor.blank().dtype)
    return shared_arrays


def _write(arrays: Observation, rows: np.ndarray | slice, observation: Observation) -> None:
    for name, array in observation.items():
        if array.dtype == np.int16 and isinstance(rows, slice):
            to_float(array, out=arrays[name][rows])
        else:
            arrays[name][rows] = to_float(array) if array.dtype == np.int16 else array
