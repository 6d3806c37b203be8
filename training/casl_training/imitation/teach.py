"""Behaviour cloning: the guided learner on played-back lessons, keeping the epoch that does best on held-out ones."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from casl_runtime.contract import Actions, ContinuousActions, Interface
from casl_runtime.errors import CaslError
from casl_runtime.process import stop_requests
from casl_runtime.sim.base import Episode
from casl_training import checkpoint
from casl_training.checkpoint import Checkpoint, Progress
from casl_training.imitation import scores
from casl_training.imitation.lessons import Lesson, prepare
from casl_training.imitation.playback import Playback, answers
from casl_training.imitation.robot import Robot
from casl_training.logbook import open_logbook
from casl_training.settings import MachineSettings
from casl_training.train import publish, start

HELD_OUT_ONE_IN, MOST_TESTS = 5, 20
EPOCHS, LEAST_STEPS = 10, 150_000  # unless told


@dataclass(frozen=True)
class Course:
    interface: Interface
    taught: list[Lesson]
    held_out: list[Lesson]

    @classmethod
    def of(cls, robot: Robot, recordings: Sequence[Path], held_out: Sequence[Path], cache: Path) -> Course:
        apart = {path.resolve() for path in held_out}
        if not (recordings := [path for path in recordings if path.resolve() not in apart]):
            raise CaslError("every recording is held out, which leaves none to learn from")
        lessons = prepare([*recordings, *held_out], robot, cache)
        taught, tested = lessons[: len(recordings)], lessons[len(recordings) :]
        if not tested and len(taught) == 1:
            cut = taught[0].length * (HELD_OUT_ONE_IN - 1) // HELD_OUT_ONE_IN
            taught, tested = [taught[0]._replace(stop=cut)], [taught[0]._replace(start=cut)]
        elif not tested:
            taught.sort(key=lambda lesson: lesson.recording.resolve())
            tested = taught[::-HELD_OUT_ONE_IN][: max(len(taught) // HELD_OUT_ONE_IN, 1)]
            taught = sorted(set(taught) - set(tested))
        for name, some in (("to learn from", taught), ("held out", tested)):
            if not any(np.isfinite(lesson.commands()).any() for lesson in some):
                raise CaslError(f"no step with working sensors is left {name}; record more")
        interface = Interface(sensors=robot.policy_sensors, actions=_actions(robot, taught), rate_hz=robot.rate_hz)
        if len(shown := scores.commonest(np.concatenate([answers(interface, each) for each in taught]))) < 2:
            only = interface.actions.text(shown[0] if interface.actions.shape else int(shown[0]))
            raise CaslError(
                f"every step that would be learned from has the one action {only}, so there is no choice to learn;"
                " record some of each, and check commands.topic and the speeds under actions"
            )
        return cls(interface, taught, sorted(tested, key=lambda lesson: lesson.length))

    @property
    def epoch_steps(self) -> int:
        return sum(lesson.length for lesson in self.taught)

    def steps(self, epochs: int | None) -> int:
        return epochs * self.epoch_steps if epochs else max(EPOCHS * self.epoch_steps, LEAST_STEPS)


def _actions(robot: Robot, lessons: Sequence[Lesson]) -> Actions:
    if robot.discrete_actions:
        return robot.discrete_actions
    fastest = np.nanmax(abs(np.concatenate([lesson.commands() for lesson in lessons])), axis=0)
    if not (speeds := tuple(round(float(speed), 4) for speed in fastest)) > (0, 0, 0):
        raise CaslError(
            "every command in the recordings is a stop, so there is no choice to learn; check commands.topic"
        )
    return ContinuousActions.of_wheels(speeds)  # type: ignore[arg-type]


def teach(
    course: Course,
    progress: Progress,
    folder: Path,
    machine: MachineSettings,
    resumed: Checkpoint | None = None,
    init: Checkpoint | None = None,
) -> dict[str, Any]:
    """The checkpoint is always the best epoch's, and --resume goes on from there."""
    interface, total = course.interface, progress.settings.steps
    make = partial(Playback, interface, course.taught, practice=True)
    between_tests = course.epoch_steps * math.ceil(total / course.epoch_steps / MOST_TESTS)
    with start(progress.settings, machine, resumed, init, make) as run, stop_requests() as stop:
        score = partial(scores.of_network, run.learner.network, interface, course.held_out)
        best, began = score() if resumed else -math.inf, time.monotonic() - progress.seconds
        folder.mkdir(parents=True, exist_ok=True)
        with open_logbook(folder, progress, is_quiet=False) as logbook:
            while run.steps < total and not stop.is_set():
                before, (_, figures) = run.steps, run.advance()
                is_due = run.steps // between_tests > before // between_tests or run.steps >= total or stop.is_set()
                tests = [Episode(score(), None)] if is_due else []
                logbook.note(run.steps, seconds := time.monotonic() - began, tests, figures)
                if tests and tests[0].total_reward >= best:
                    news = {"steps": run.steps, "seconds": seconds, "curve": tuple(logbook.curve)}
                    best, progress = tests[0].total_reward, progress.model_copy(update=news)
                    checkpoint.save(folder, progress, run.learner)
            logbook.draw()
    (saved := Checkpoint.read(folder)).lend_weights(run.learner.network)
    result = publish(saved, run.machine, Playback(interface, course.held_out, 1, 0, practice=False))
    result["interrupted"] = run.steps < total
    is_split = course.taught[0].recording == course.held_out[0].recording
    held_out = {
        "recordings": "the last fifth of the only one" if is_split else len(course.held_out),
        "steps": sum(lesson.length for lesson in course.held_out),
        "measure": scores.measure(interface),
        "score": best,
        **scores.baselines(interface, course.taught, course.held_out),
        "loss_from_muting": {name: best - score(muted=[name]) for name in run.learner.network.interface.by_name},
    }
    spoiled = sum(int(np.isnan(lesson.commands()[:, 0]).sum()) for lesson in (*course.taught, *course.held_out))
    epochs = {
        "epochs": round(run.steps / course.epoch_steps, 1),
        "best_epoch": round(progress.steps / course.epoch_steps, 1),
    }
    return (
        result | epochs | {"steps_in_an_epoch": course.epoch_steps, "steps_with_faults": spoiled, "held_out": held_out}
    )
