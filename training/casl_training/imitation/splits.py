"""A dataset in three parts: to learn from, to choose the epoch by, and to test on. No step is in two."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from casl_runtime.actuators.wheels import AXES, Wheels
from casl_runtime.errors import CaslError
from casl_runtime.policy.actions import Actions, ContinuousActions
from casl_runtime.policy.contract import Interface
from casl_training.imitation.dataset import Dataset, Demonstration, prepare
from casl_training.imitation.robot_description import Robot

TESTED_ONE_IN, VALIDATED_ONE_IN = 5, 8
COUNTED_WAIT_STEPS = 100
LISTED_LOSSES = 20

Recordings = list[list[Demonstration]]


@dataclass(frozen=True)
class Splits:
    interface: Interface
    timing: dict[str, dict[str, Any]]
    dataset: Dataset
    training: list[Demonstration]
    validation: list[Demonstration]
    held_out: list[Demonstration]

    @classmethod
    def of(
        cls, robot: Robot, recordings: Sequence[Path], held_out: Sequence[Path], cache: Path, chooses_epoch: bool = True
    ) -> Splits:
        apart = {path.resolve() for path in held_out}
        if not (recordings := sorted((path for path in recordings if path.resolve() not in apart), key=Path.resolve)):
            raise CaslError("every recording is held out, which leaves none to learn from")
        dataset = prepare([*recordings, *held_out], robot, cache)
        rest = [each for each in dataset.demonstrations[: len(recordings)] if each]
        tested = dataset.demonstrations[len(recordings) :]
        if not held_out:
            rest, tested = _set_aside(rest, TESTED_ONE_IN, as_wholes=len(rest) > 1)
        validated: Recordings = []
        if chooses_epoch:
            rest, validated = _set_aside(rest, VALIDATED_ONE_IN, as_wholes=len(rest) >= VALIDATED_ONE_IN)
        parts = [
            [demonstration for demonstrations in part for demonstration in demonstrations]
            for part in (rest, validated, tested)
        ]
        purposes = ("to learn from", "to choose the epoch by" * chooses_epoch, "to test on")
        for purpose, demonstrations in zip(purposes, parts, strict=True):
            if purpose and not demonstrations:
                reasons = "".join(f"; {count:,} were {reason}" for reason, count in dataset.left_out.most_common(3))
                raise CaslError(f"no step is left {purpose}{reasons}; record more")
        interface = Interface(sensors=robot.policy_sensors, actions=_actions(robot, parts[0]), rate_hz=robot.rate_hz)
        return cls(interface, robot.timing, dataset, *parts)

    def summary(self) -> dict[str, Any]:
        """Say what the recordings were found to hold."""
        dataset = self.dataset
        twists = known_commands([*self.training, *self.validation, *self.held_out])
        ranges = zip(AXES, twists.min(axis=0).tolist(), twists.max(axis=0).tolist(), strict=True)
        parts = {"learn": self.training, "choose_epoch": self.validation, "test": self.held_out}
        losses = dataset.losses[:LISTED_LOSSES]
        if unlisted := len(dataset.losses) - len(losses):
            losses.append(f"and {unlisted:,} more")
        return {
            "recordings": len(dataset.demonstrations),
            "minutes": round(dataset.steps / self.interface.rate_hz / 60, 2),
            "steps": dataset.steps,
            "share_standing_still": round(dataset.steps_standing_still / len(twists), 3),
            "ranges": {axis: [round(low, 4) or 0, round(high, 4) or 0] for axis, low, high in ranges if low or high},
            "steps_left_out": dataset.left_out.total(),
            "left_out": dict(dataset.left_out.most_common()),
            "lost": losses,
            "steps_to": {
                purpose: len(known_commands(demonstrations))
                for purpose, demonstrations in parts.items()
                if demonstrations
            },
        }


def known_commands(demonstrations: Sequence[Demonstration]) -> np.ndarray:
    return np.concatenate([demonstration.commands[demonstration.is_known] for demonstration in demonstrations])


def _set_aside(recordings: Recordings, one_in: int, as_wholes: bool) -> tuple[Recordings, Recordings]:
    """Return the rest, and that share: of whole recordings, or else the end of each."""
    if as_wholes:
        chosen = set(range(len(recordings))[::-one_in][: max(len(recordings) // one_in, 1)])
        rest = [each for index, each in enumerate(recordings) if index not in chosen]
        return rest, [recordings[index] for index in sorted(chosen)]
    halves = [_cut(demonstrations, _steps_before_last(demonstrations, one_in)) for demonstrations in recordings]
    return [before for before, _ in halves if before], [after for _, after in halves]


def _steps_before_last(demonstrations: list[Demonstration], one_in: int) -> int:
    """Count the known steps before the last such share. A wait counts only for so long, or it could be all of it."""
    is_moving = np.count_nonzero(known_commands(demonstrations), axis=1) > 0
    steps = np.arange(len(is_moving))
    counted = np.flatnonzero(steps - np.maximum.accumulate(steps * is_moving) < COUNTED_WAIT_STEPS)
    return int(counted[len(counted) * (one_in - 1) // one_in])


def _cut(demonstrations: list[Demonstration], count: int) -> tuple[list[Demonstration], list[Demonstration]]:
    """Cut them in two, after so many steps whose commands are known."""
    for index, demonstration in enumerate(demonstrations):
        known = np.flatnonzero(demonstration.is_known)
        if count < len(known):
            at = int(known[count]) if count else 0
            head = [demonstration.part(0, at)] if at else []
            return [*demonstrations[:index], *head], [demonstration.part(at), *demonstrations[index + 1 :]]
        count -= len(known)
    return demonstrations, []


def _actions(robot: Robot, training: Sequence[Demonstration]) -> Actions:
    twists = known_commands(training)
    actions: Actions | None = robot.discrete_actions
    if actions is None:
        forward, left, turn = (round(speed, 4) for speed in abs(twists).max(axis=0).tolist())
        if not (forward or left or turn):
            raise CaslError(
                "every command in the recordings is a stop, so there is no choice to learn; check commands.topic"
            )
        actions = ContinuousActions.along_axes(Wheels(), (forward, left, turn))
    if len(shown := np.unique(actions.from_commands(twists), axis=0)) < 2:
        raise CaslError(
            f"every step that would be learned from has the one action {actions.text(shown[0])}, so there is no choice"
            " to learn; record some of each, and check commands.topic and the speeds under actions"
        )
    return actions
