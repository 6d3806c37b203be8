"""Simulated sensors, by task name."""

from casl_runtime.errors import CaslError
from casl_runtime.sim.base import Simulator
from casl_runtime.sim.grid import Door, DoorRandomKey, Mining

TASKS: dict[str, type[Simulator]] = {"mining": Mining, "door": Door, "door-random-key": DoorRandomKey}


def make(task: str, worlds: int = 1, seed: int = 0) -> Simulator:
    if task not in TASKS:
        raise CaslError(f"there is no task called {task!r}; use one of: {', '.join(TASKS)}")
    return TASKS[task](worlds, seed)
