"""casl-train: train a policy on a simulated task, and write DIR/policy.onnx."""

from __future__ import annotations

import importlib.util
import shlex
import sys
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import tyro

from casl_runtime import console
from casl_runtime.errors import CaslError
from casl_training import presets
from casl_training.paper.cli import Paper
from casl_training.settings import LearnerSettings, MachineSettings, NetworkSettings, Settings

NEEDED = ("torch", "joblib", "threadpoolctl", "onnxscript", "safetensors", "tensorboard", "matplotlib")


@dataclass
class Train:
    """Train a policy on a simulated task, and write DIR/policy.onnx. Ctrl-C saves and exports.

    The defaults shown are the gridworlds'; Atari has its own. `casl-train paper --help` tells how to rerun the
    experiments of the CASL paper.
    """

    task: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="TASK")]
    """mining, door, door-random-key or atari:GAME."""
    preset: Annotated[
        str,
        tyro.conf.arg(
            metavar="NAME",
            help=f"Groups of settings, with commas between: {', '.join(presets.NAMES)}.",
            help_behavior_hint="",
        ),
    ] = ""
    out: tyro.conf.DisallowNone[Path | None] = None
    """The folder for the policy, the checkpoint and the logs. By default, runs/TASK."""
    steps: int = Settings.model_fields["steps"].default
    """Agent steps to train for, over all worlds."""
    seed: int = 0
    resume: console.Flag = False
    """Carry on from the checkpoint in --out, with its settings. Settings that you give replace them."""
    init: tyro.conf.DisallowNone[Path | None] = None
    """Begin with the network of the run in this folder, which may be of another task."""
    json: console.Flag = False
    """Print the result as one JSON object."""
    network: NetworkSettings = field(default_factory=NetworkSettings)
    learner: LearnerSettings = field(default_factory=LearnerSettings)
    machine: tyro.conf.DisallowNone[MachineSettings] = field(default_factory=MachineSettings)


def main() -> None:
    console.main("casl-train", _train)


def _require_packages() -> None:
    if not all(map(importlib.util.find_spec, NEEDED)):
        raise CaslError('training needs more packages; in casl\'s folder, run: pip install ".[train]"')


def _typed_over(base: Settings, preset: str) -> Settings:
    command = tyro.cli(Train, default=Train(**dict(presets.applied(base, preset))))
    return Settings(**{name: getattr(command, name) for name in Settings.model_fields})


def _train() -> dict[str, Any]:
    if sys.argv[1:2] == ["paper"]:
        paper = tyro.cli(Paper, prog="casl-train paper", args=sys.argv[2:])
        _require_packages()
        return paper.run()
    command = tyro.cli(Train)
    settings = _typed_over(presets.defaults(command.task), command.preset)
    _require_packages()
    from casl_training.checkpoint import FILE_NAME, Checkpoint, Progress
    from casl_training.train import train

    folder = command.out or Path("runs", command.task.replace(":", "-"))
    typed = shlex.join(["casl-train", *sys.argv[1:]])
    if command.resume:
        resumed = Checkpoint.read(folder)
        stored = resumed.progress
        settings = _typed_over(stored.settings, command.preset)
        for name in ("task", "network", "learner.optimiser"):
            if attrgetter(name)(settings) != (kept := attrgetter(name)(stored.settings)):
                raise CaslError(
                    f"the run in {folder} has another {name} ({kept}); keep that, or begin anew with --init"
                )
        progress = stored.model_copy(update={"settings": settings, "command": f"{stored.command} && {typed}"})
        return train(progress, folder, command.machine, resumed)

    if (folder / FILE_NAME).exists() or (folder / "policy.onnx").exists():
        raise CaslError(f"{folder} already holds a run; add --resume to carry it on, or choose another --out")
    if init := Checkpoint.read(command.init) if command.init else None:
        inherited = presets.defaults(command.task).model_copy(update={"network": init.progress.settings.network})
        settings, typed = _typed_over(inherited, command.preset), f"{init.progress.command} && {typed}"
    return train(Progress(settings=settings, command=typed), folder, command.machine, init=init)
