"""How far a run has come: the part of a checkpoint that is not tensors."""

from __future__ import annotations

from typing import Any

from casl_runtime.util.records import Record
from casl_training.settings import Settings

FORMAT_VERSION = 1
# Stored runs name their task, and this one's module has moved.
MOVED_TASKS = {"casl_training.paper.distracting:WithStrangers": "casl_training.experiments.sensor_faults:WithStrangers"}


class Point(Record):
    """One point of the learning curve, over the episodes that ended since the last."""

    steps: int
    seconds: float
    mean_return: float
    success_rate: float | None


class Progress(Record):
    format: int = FORMAT_VERSION
    settings: Settings
    command: str
    robot: dict[str, Any] | None = None  # the description that imitate used
    steps: int = 0
    seconds: float = 0.0
    curve: tuple[Point, ...] = ()
