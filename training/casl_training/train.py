"""The training loop."""

from __future__ import annotations

import math
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from casl_runtime import sim
from casl_runtime.errors import CaslError
from casl_runtime.process import keep_freed_memory, stop_requests
from casl_training import checkpoint
from casl_training.checkpoint import Checkpoint, Progress
from casl_training.export import export
from casl_training.learner import Learner
from casl_training.logbook import draw_curve, open_logbook
from casl_training.network import Network
from casl_training.rollout import Actor

CHECKPOINT_EVERY_S = 30.0


def train(progress: Progress, folder: Path, resumed: Checkpoint | None = None) -> dict[str, Any]:
    """Train to the end or to Ctrl-C, then write the checkpoint, the curve and policy.onnx."""
    settings, steps = progress.settings, progress.steps
    keep_freed_memory()
    # A resumed run must not replay the episodes that it began with.
    seed = int(np.random.SeedSequence([settings.seed, steps]).generate_state(1)[0])
    torch.manual_seed(seed)
    worlds = sim.make(settings.task, settings.learner.worlds, seed)
    network = Network(worlds.interface, settings.network)
    learner = Learner(network, settings.learner)
    if resumed:
        resumed.restore(learner)
    actor = Actor(network, worlds, settings.learner.deliberation_cost)

    folder.mkdir(parents=True, exist_ok=True)
    with stop_requests() as stop:
        with open_logbook(folder, progress) as logbook:
            began = time.monotonic() - progress.seconds
            while steps < settings.steps and not stop.is_set():
                rollout = actor.play(settings.learner.rollout_steps)
                figures = learner.update(rollout, remaining=1 - steps / settings.steps)
                if not math.isfinite(sum(figures.values())):
                    raise CaslError(f"training diverged at step {steps:,}; lower --learner.learning-rate")
                steps, seconds = steps + rollout.experience.reward.numel(), time.monotonic() - began
                logbook.note(steps, seconds, rollout.episodes, figures)
                if seconds - progress.seconds >= CHECKPOINT_EVERY_S:
                    progress = _save(
                        folder, progress, learner, steps=steps, seconds=seconds, curve=tuple(logbook.curve)
                    )
            seconds = time.monotonic() - began
            progress = _save(folder, progress, learner, steps=steps, seconds=seconds, curve=tuple(logbook.curve))

        origin = {
            "task": settings.task,
            "command": progress.command,
            "seed": settings.seed,
            "steps": steps,
            "casl": version("casl"),
            "settings": settings.model_dump(),
        }
        difference = export(network, folder / "policy.onnx", origin, sim.make(settings.task, seed=seed))
    last = progress.curve[-1].model_dump(include={"mean_return", "success_rate"}) if progress.curve else {}
    return {
        "policy": str(folder / "policy.onnx"),
        "steps": steps,
        "interrupted": steps < settings.steps,
        "seconds": seconds,
        "steps_per_s": steps / seconds,
        **last,
        "export_difference": difference,
    }


def _save(folder: Path, progress: Progress, learner: Learner, **news: Any) -> Progress:
    progress = progress.model_copy(update=news)
    checkpoint.save(folder, progress, learner)
    draw_curve(folder, progress)
    return progress
