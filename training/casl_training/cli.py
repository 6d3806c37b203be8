"""casl-train: train a policy on a simulated task, and write DIR/policy.onnx."""

from __future__ import annotations

import importlib.util
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import tyro

from casl_runtime import console
from casl_runtime.errors import CaslError
from casl_training.settings import LearnerSettings, NetworkSettings, Settings


@dataclass
class Train:
    """Train a policy on a simulated task, and write DIR/policy.onnx. Ctrl-C saves and exports."""

    task: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="TASK")]
    """mining, door or door-random-key."""
    out: tyro.conf.DisallowNone[Path | None] = None
    """The folder for the policy, the checkpoint and the logs. By default, runs/TASK."""
    steps: int = Settings.model_fields["steps"].default
    """Agent steps to train for, over all worlds."""
    seed: int = 0
    resume: console.Flag = False
    """Carry on from the checkpoint in --out, with its settings. Settings that you give replace them."""
    json: console.Flag = False
    """Print the result as one JSON object."""
    network: NetworkSettings = field(default_factory=NetworkSettings)
    learner: LearnerSettings = field(default_factory=LearnerSettings)

    @property
    def settings(self) -> Settings:
        return Settings(**{name: getattr(self, name) for name in Settings.model_fields})


def main() -> None:
    console.main("casl-train", _train)


def _train() -> dict[str, Any]:
    command = tyro.cli(Train)
    if not all(map(importlib.util.find_spec, ("torch", "onnxscript", "safetensors", "tensorboard", "matplotlib"))):
        raise CaslError('training needs more packages; in casl\'s folder, run: pip install ".[train]"')
    from casl_training.checkpoint import FILE_NAME, Checkpoint, Progress
    from casl_training.train import train

    folder = command.out or Path("runs", command.task)
    typed = shlex.join(["casl-train", *sys.argv[1:]])
    if not command.resume:
        if (folder / FILE_NAME).exists() or (folder / "policy.onnx").exists():
            raise CaslError(f"{folder} already holds a run; add --resume to carry it on, or choose another --out")
        return train(Progress(settings=command.settings, command=typed), folder)

    resumed = Checkpoint.read(folder)
    stored = resumed.progress
    settings = tyro.cli(Train, default=Train(**dict(stored.settings))).settings
    for name in ("task", "network"):
        if getattr(settings, name) != getattr(stored.settings, name):
            raise CaslError(f"the run in {folder} has another {name} ({getattr(stored.settings, name)}); keep that")
    progress = stored.model_copy(update={"settings": settings, "command": f"{stored.command} && {typed}"})
    return train(progress, folder, resumed)
