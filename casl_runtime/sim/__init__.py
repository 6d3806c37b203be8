"""Simulated sensors, by task name."""

from __future__ import annotations

import importlib.util
import pkgutil
import re
from typing import TYPE_CHECKING

from casl_runtime.errors import CaslError

if TYPE_CHECKING:
    from casl_runtime.policy.contract import Contract
    from casl_runtime.sim.base import Simulator

TASKS = {
    "mining": "grid:Mining",
    "door": "grid:Door",
    "door-random-key": "grid:DoorRandomKey",
    "rover": "rover.task:Rover",
    "rover-continuous": "rover.task:ContinuousRover",
    "goal-search": "goal_search:GoalSearch",
    "goal-search-repeating": "goal_search:Repeating",
    "goal-search-sound": "goal_search:Sounded",
}
DOOM_SIZES = {"doom-maze": 4} | {f"doom-maze-{size}": size for size in range(5, 9)}
TRACK = re.compile(r"track(?:-(\d{1,9}))?")  # a new course for each episode, or one course by its number
ATARI = "atari:"
GYMNASIUM_ID = re.compile(r"-v\d+$")


def make(task: str, worlds: int = 1, seed: int = 0, practice: bool = False, words: str = "") -> Simulator:
    """`words` is a folder of recorded words, for the track."""
    if TRACK.fullmatch(task):
        from casl_runtime.sim.track.task import Track

        return Track(worlds, seed, practice, track_number(task), words)
    if words:
        raise CaslError(f"nobody speaks in {task}; leave out --words, which is for the track")
    if task in TASKS:
        return pkgutil.resolve_name(f"{__name__}.{TASKS[task]}")(worlds, seed, practice)
    if task in DOOM_SIZES:
        _require("vizdoom", task, "doom")
        from casl_runtime.sim.doom import DoomMaze

        return DoomMaze(DOOM_SIZES[task], worlds, seed, practice)
    if task.startswith(ATARI):
        _require("ale_py", "Atari", "atari")
        from casl_runtime.sim.atari import Atari

        return Atari(task.removeprefix(ATARI), worlds, seed)
    if is_users(task):
        _require("gymnasium", task, "train")
        from casl_runtime.sim import custom

        if GYMNASIUM_ID.search(task):
            return custom.from_id(task, worlds, seed)
        return custom.from_class(task, worlds, seed, practice)
    known = ", ".join(
        [
            *TASKS,
            "track",
            "track-NUMBER",
            "doom-maze",
            f"{ATARI}GAME",
            "module:Class",
            "a Gymnasium id such as CartPole-v1",
        ]
    )
    raise CaslError(f"there is no task called {task!r}; use one of: {known}")


def track_number(task: str) -> int | None:
    """Return the number of the one course that a task such as track-1 is played on."""
    match = TRACK.fullmatch(task)
    return int(match[1]) if match and match[1] else None


def is_users(task: str) -> bool:
    """Say whether it names a user's own class, or an environment in Gymnasium's registry."""
    return not task.startswith(ATARI) and (":" in task or GYMNASIUM_ID.search(task) is not None)


def task_of(policy: Contract) -> str:
    """Return the task that a policy was trained on. A policy file must never choose what Python imports."""
    task = str(policy.origin.get("task"))
    if not (task in TASKS or task in DOOM_SIZES or TRACK.fullmatch(task) or task.startswith(ATARI)):
        raise CaslError(f"the policy comes from {task!r}, which is not one of casl's own tasks; name the task yourself")
    return task


def _require(package: str, user: str, extra: str) -> None:
    if not importlib.util.find_spec(package):
        raise CaslError(f'{user} needs {package}; in casl\'s folder, run: pip install ".[{extra}]"')
