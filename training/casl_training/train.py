"""The training loop."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from casl_runtime import sim
from casl_runtime.errors import CaslError
from casl_runtime.process import stop_requests
from casl_training import checkpoint
from casl_training.checkpoint import Checkpoint, Progress
from casl_training.children import WorkerError
from casl_training.export import export
from casl_training.learner import Learner, make_learner
from casl_training.logbook import open_logbook
from casl_training.machine import compiled, network_on, set_up, settle
from casl_training.player import in_turn, overlapped
from casl_training.rollout import Episode, Rollout
from casl_training.settings import MachineSettings, Settings


@dataclass
class Run:
    settings: Settings
    machine: MachineSettings
    learner: Learner
    rollouts: Iterator[Rollout]
    steps: int

    def advance(self) -> tuple[list[Episode], dict[str, float]]:
        """Play one rollout and learn from it. Returns the episodes that ended, and figures to log."""
        rollout = next(self.rollouts)
        figures = self.learner.update(rollout, remaining=1 - self.steps / self.settings.steps)
        values = torch.stack(list(figures.values())).tolist()
        if not math.isfinite(sum(values)):
            raise CaslError(f"training diverged at step {self.steps:,}; lower --learner.learning-rate")
        self.steps += rollout.experience.reward.numel()
        return rollout.episodes, dict(zip(figures, values, strict=True))


@contextmanager
def start(
    settings: Settings, machine: MachineSettings, resumed: Checkpoint | None = None, init: Checkpoint | None = None
) -> Iterator[Run]:
    steps, task = resumed.progress.steps if resumed else 0, sim.make(settings.task)
    machine = settle(machine, settings, task.is_slow)
    with set_up():
        # A resumed run must not replay the episodes that it began with.
        seed = int(np.random.SeedSequence([settings.seed, steps]).generate_state(1)[0])
        torch.manual_seed(seed)
        network = network_on(machine, task.interface, settings.network)
        learner = make_learner(network, settings.learner, machine.threads or 1)
        if resumed:
            resumed.restore(learner)
        elif init:
            init.lend_weights(network)
        if machine.compile:
            learner.losses = compiled(learner.losses)  # type: ignore[method-assign]
        rollouts = overlapped(network, settings, seed, machine) if machine.workers else in_turn(network, settings, seed)
        with closing(rollouts):
            yield Run(settings, machine, learner, rollouts, steps)


def learn(
    progress: Progress,
    folder: Path,
    machine: MachineSettings,
    resumed: Checkpoint | None = None,
    init: Checkpoint | None = None,
    is_quiet: bool = False,
) -> tuple[Progress, Run]:
    """Train to the end or to Ctrl-C, keeping a checkpoint and the logs in `folder`."""
    with start(progress.settings, machine, resumed, init) as run, stop_requests() as stop:
        folder.mkdir(parents=True, exist_ok=True)
        with open_logbook(folder, progress, is_quiet) as logbook:
            began = time.monotonic() - progress.seconds

            def save() -> Progress:
                news = {"steps": run.steps, "seconds": time.monotonic() - began, "curve": tuple(logbook.curve)}
                checkpoint.save(folder, saved := progress.model_copy(update=news), run.learner)
                return saved

            while run.steps < run.settings.steps and not stop.is_set():
                try:
                    episodes, figures = run.advance()
                except WorkerError as error:
                    raise CaslError(f"{error}; step {save().steps:,} is saved, so add --resume to carry on") from None
                logbook.note(run.steps, seconds := time.monotonic() - began, episodes, figures)
                if seconds - progress.seconds >= machine.checkpoint_every_s:
                    progress = save()
                    logbook.draw()
            progress = save()
            logbook.draw()
    return progress, run


def train(
    progress: Progress,
    folder: Path,
    machine: MachineSettings,
    resumed: Checkpoint | None = None,
    init: Checkpoint | None = None,
) -> dict[str, Any]:
    """Learn, and then write policy.onnx."""
    progress, run = learn(progress, folder, machine, resumed, init)
    settings = progress.settings
    origin = {
        "task": settings.task,
        "command": progress.command,
        "seed": settings.seed,
        "steps": run.steps,
        "casl": version("casl"),
        "settings": settings.model_dump(),
        "machine": run.machine.model_dump(exclude={"checkpoint_every_s"}),
    }
    with stop_requests():  # an impatient second Ctrl-C must not cost the policy
        difference = export(run.learner.network, folder / "policy.onnx", origin, sim.make(settings.task))
    last = progress.curve[-1].model_dump(include={"mean_return", "success_rate"}) if progress.curve else {}
    return {
        "policy": str(folder / "policy.onnx"),
        "steps": run.steps,
        "interrupted": run.steps < settings.steps,
        "seconds": progress.seconds,
        "steps_per_s": run.steps / progress.seconds,
        **last,
        "export_difference": difference,
        "machine": origin["machine"],
    }
