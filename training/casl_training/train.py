"""The training loop."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from casl_runtime import sim
from casl_runtime.errors import CaslError
from casl_runtime.process import stop_requests
from casl_runtime.sim.base import Episode, Simulator
from casl_training import checkpoint, faults, gpu
from casl_training.checkpoint import Checkpoint, Progress
from casl_training.children import WorkerError
from casl_training.export import export
from casl_training.learner import ALONE, Crew, Learner, make_learner
from casl_training.logbook import open_logbook
from casl_training.machine import network_on, set_up, settle
from casl_training.player import in_turn, overlapped
from casl_training.rollout import Rollout
from casl_training.settings import ClusterSettings, MachineSettings, Settings
from casl_training.worlds import Maker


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
        gpu.wait(self.learner.network.device)
        values = torch.stack(list(figures.values())).tolist()
        if not math.isfinite(sum(values)):
            raise CaslError(f"training diverged at step {self.steps:,}; lower --learner.learning-rate")
        self.steps += rollout.experience.reward.numel() * self.learner.crew.size
        return rollout.episodes, dict(zip(figures, values, strict=True))


@contextmanager
def start(
    settings: Settings,
    machine: MachineSettings,
    resumed: Checkpoint | None = None,
    init: Checkpoint | None = None,
    make: Maker | None = None,
    crew: Crew = ALONE,
) -> Iterator[Run]:
    """`make` gives the worlds, if they are not those of `settings.task`."""
    make = partial(faults.make, make or partial(sim.make, settings.task, practice=True), settings.faults)
    with closing(make(1, 0)) as task:
        steps, machine = resumed.progress.steps if resumed else 0, settle(machine, settings, task.is_slow)
    if settings.learner.algorithm == "guided" and not task.has_driver:
        raise CaslError(f"{settings.task} has no scripted driver to be guided by; use --learner.algorithm clipped")
    if settings.learner.rest_weight != 1 and not task.interface.actions.twists:
        raise CaslError(f"{settings.task} has no wheels to stand still on; leave out --learner.rest-weight")
    with set_up():
        # A resumed run must not replay the episodes that it began with.
        seed = int(np.random.SeedSequence([settings.seed, steps, crew.rank]).generate_state(1)[0])
        torch.manual_seed(seed)
        network = network_on(machine, task.interface, settings.network)
        learner = make_learner(network, settings.learner, machine.threads or 1, crew, machine.cuda_graphs)
        if resumed:
            resumed.restore(learner)
        elif init:
            init.lend_weights(network)
        rollouts = (overlapped if machine.workers else in_turn)(network, settings, make, seed, machine)
        with closing(rollouts):
            yield Run(settings, machine, learner, rollouts, steps)


def learn(
    progress: Progress,
    folder: Path,
    machine: MachineSettings,
    resumed: Checkpoint | None = None,
    init: Checkpoint | None = None,
    is_quiet: bool = False,
    crew: Crew = ALONE,
) -> tuple[Progress, Run]:
    """Train to the end or to Ctrl-C, keeping a checkpoint and the logs in `folder`."""
    with start(progress.settings, machine, resumed, init, crew=crew) as run, stop_requests() as stop:
        if crew.rank:  # the first keeps the books
            while run.steps < run.settings.steps:
                run.advance()
            return progress, run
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
    cluster: ClusterSettings | None = None,
) -> dict[str, Any]:
    """Learn, and then write policy.onnx."""
    if cluster and cluster.address:
        from casl_training import distributed

        distributed.learn(progress, folder, machine, cluster, init)
    else:
        machine = learn(progress, folder, machine, resumed, init)[1].machine
    saved = Checkpoint.read(folder)
    with closing(sim.make(progress.settings.task)) as world:
        result, curve = publish(saved, machine, world), saved.progress.curve
    return result | (curve[-1].model_dump(include={"mean_return", "success_rate"}) if curve else {})


def publish(saved: Checkpoint, machine: MachineSettings, world: Simulator, **more: Any) -> dict[str, Any]:
    """Write policy.onnx beside the checkpoint, checked on steps of `world`, and sum the run up.

    `more` is added to what the policy says of its origin.
    """
    progress, settings, path = saved.progress, saved.progress.settings, saved.path.with_name("policy.onnx")
    origin = {
        "task": settings.task,
        "command": progress.command,
        "seed": settings.seed,
        "steps": progress.steps,
        "casl": version("casl"),
        "settings": settings.model_dump(),
        "machine": machine.model_dump(exclude={"checkpoint_every_s"}),
        **more,
    }
    with stop_requests(), set_up():  # an impatient second Ctrl-C must not cost the policy
        difference = export(saved.network(), path, origin, world)
    return {
        "policy": str(path),
        "steps": progress.steps,
        "interrupted": progress.steps < settings.steps,
        "seconds": progress.seconds,
        "steps_per_s": progress.steps / progress.seconds,
        "export_difference": difference,
        "machine": origin["machine"],
    }
