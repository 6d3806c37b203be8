"""Simulated sensors, by task name."""

import importlib.util

from casl_runtime.errors import CaslError
from casl_runtime.sim.base import Simulator
from casl_runtime.sim.grid import Door, DoorRandomKey, Mining

TASKS: dict[str, type[Simulator]] = {"mining": Mining, "door": Door, "door-random-key": DoorRandomKey}
ATARI = "atari:"


def make(task: str, worlds: int = 1, seed: int = 0) -> Simulator:
    if task.startswith(ATARI):
        if not importlib.util.find_spec("ale_py"):
            raise CaslError('Atari needs its emulator; in casl\'s folder, run: pip install ".[atari]"')
        from casl_runtime.sim.atari import Atari

        return Atari(task.removeprefix(ATARI), worlds, seed)
    if task not in TASKS:
        raise CaslError(f"there is no task called {task!r}; use one of: {', '.join(TASKS)}, {ATARI}GAME")
    return TASKS[task](worlds, seed)
