"""How well held-out commands are predicted. Every score is 1 at best."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from casl_runtime.contract import ContinuousActions, Interface
from casl_training.evaluation import Trial
from casl_training.imitation.lessons import Lesson
from casl_training.imitation.playback import Playback, answers
from casl_training.network import Network

TOGETHER = 128  # lessons


def measure(interface: Interface) -> str:
    if isinstance(interface.actions, ContinuousActions):
        return "1 less the mean error, as a share of each axis's top speed"
    return "the share of steps with the recorded action"


def of_network(network: Network, interface: Interface, lessons: Sequence[Lesson], muted: Collection[str] = ()) -> float:
    """Acting greedily, and with its memory running from the start of each lesson, as it would on the robot."""
    marks = []
    for start in range(0, len(lessons), TOGETHER):
        some = lessons[start : start + TOGETHER]
        world = Playback(interface, some, len(some), 0, practice=False)
        for rows, step in Trial(network, world, greedy=True, muted=muted):
            marks.append(_marks(interface, step.action.numpy(force=True), world.advice()[rows]))
    return float(np.concatenate(marks).mean())


def baselines(interface: Interface, taught: Sequence[Lesson], held_out: Sequence[Lesson]) -> dict[str, float]:
    usual = commonest(np.concatenate([answers(interface, lesson) for lesson in taught]))[0]
    majority, repeated = [], []
    for right in (answers(interface, lesson) for lesson in held_out):
        right = right[known(right)]
        majority.append(_marks(interface, usual, right))
        repeated.append(_marks(interface, np.concatenate([[usual], right])[:-1], right))
    pairs = {"majority_action": majority, "repeat_last_action": repeated}
    return {name: float(np.concatenate(marks).mean()) for name, marks in pairs.items()}


def commonest(actions: np.ndarray) -> np.ndarray:
    """The different actions, with the commonest first."""
    kinds, counts = np.unique(actions[known(actions)], axis=0, return_counts=True)
    return kinds[np.argsort(-counts, kind="stable")]


def known(actions: np.ndarray) -> np.ndarray:
    return ~np.isnan(actions.reshape(len(actions), -1)[:, 0])


def _marks(interface: Interface, chosen: np.ndarray, right: np.ndarray) -> np.ndarray:
    if isinstance(actions := interface.actions, ContinuousActions):
        return 1 - (abs(chosen - right) / actions.high).mean(axis=1)[known(right)]
    return (chosen == right)[known(right)]
