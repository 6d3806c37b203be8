"""Behaviour cloning: the guided learner on played-back lessons, keeping the epoch that does best in validation."""

from __future__ import annotations

import math
import time
from functools import partial
from pathlib import Path
from typing import Any

from casl_runtime.process import stop_requests
from casl_runtime.sim.base import Episode
from casl_training import checkpoint
from casl_training.checkpoint import Checkpoint, Progress
from casl_training.imitation import scores
from casl_training.imitation.course import Course
from casl_training.imitation.playback import Playback
from casl_training.logbook import open_logbook
from casl_training.settings import MachineSettings
from casl_training.train import publish, start

MOST_TESTS = 20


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
        score = partial(scores.validation_score, run.learner.network, course)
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
    world = Playback(interface, course.validation, 1, 0, practice=False)
    result = publish(saved, run.machine, world, timing=course.timing)
    held_out, findings = scores.examine(run.learner.network, course)
    return result | {
        "interrupted": run.steps < total,
        "epochs": round(run.steps / course.epoch_steps, 1),
        "best_epoch": round(progress.steps / course.epoch_steps, 1),
        "steps_in_an_epoch": course.epoch_steps,
        "steps_with_faults": course.dataset.steps_with_faults,
        "held_out": held_out,
        "findings": findings,
        "ok": not findings,
    }
