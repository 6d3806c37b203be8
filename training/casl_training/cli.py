"""casl-train: train a policy on a simulated task or on recordings, and write DIR/policy.onnx."""

from __future__ import annotations

import importlib.util
import shlex
import sys
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro
from tyro.conf import DisallowNone, Positional, arg

from casl_runtime.cli import console
from casl_runtime.cli.arguments import WordsFolder
from casl_runtime.errors import CaslError
from casl_training import presets
from casl_training.experiments.paper import Paper
from casl_training.presets import IMITATE
from casl_training.settings import (
    SIDE_BY_SIDE,
    ClusterSettings,
    FaultSettings,
    LearnerSettings,
    MachineSettings,
    NetworkSettings,
    Settings,
)

if TYPE_CHECKING:
    from casl_training.checkpoint import Checkpoint
    from casl_training.progress import Progress

NEEDED = ("torch", "joblib", "threadpoolctl", "onnxscript", "safetensors", "tensorboard", "matplotlib", "transformers")
UNGROUPED = ("task", "words", "steps")  # the settings that the command line does not take straight from Settings


@dataclass(kw_only=True)
class Learn:
    preset: Annotated[
        str,
        arg(
            metavar="NAME",
            help=f"Groups of settings, with commas between: {', '.join(presets.NAMES)}.",
            help_behavior_hint="",
        ),
    ] = ""
    out: Path | None = None
    """The folder for the policy, the checkpoint and the logs. By default, runs/TASK."""
    steps: int | None = None
    """Agent steps to train for, over all worlds. Each task has its own default."""
    seed: int = 0
    resume: console.Flag = False
    """Carry on from the checkpoint in --out, with its settings. Settings that you give replace them."""
    init: Path | None = None
    """Begin with the network of this run or policy, which may be of another task or of recordings."""
    json: console.Flag = False
    """Print the result as one JSON object."""
    network: NetworkSettings = field(default_factory=NetworkSettings)
    learner: LearnerSettings = field(default_factory=LearnerSettings)
    faults: FaultSettings = field(default_factory=FaultSettings)
    machine: MachineSettings = field(default_factory=MachineSettings)


@dataclass(kw_only=True)
class Train(Learn):
    """Train a policy on a simulated task, and write DIR/policy.onnx. Ctrl-C saves and exports.

    The defaults shown are the gridworlds'; other tasks have their own. `casl-train imitate --help` tells how to learn
    from recordings, `casl-train sweep --help` how to try many seeds, and `casl-train paper --help` how to rerun the
    experiments.
    """

    task: Annotated[Positional[str], arg(metavar="TASK")]
    """Such as mining, door, rover, track, goal-search, doom-maze, atari:GAME, module:Class or a Gymnasium id."""
    words: WordsFolder = ""
    cluster: ClusterSettings = field(default_factory=ClusterSettings)


@dataclass(kw_only=True)
class Sweep(Train):
    """Train each preset at each seed, side by side, and draw their curves. Runs that DIR already holds are kept."""

    presets: Annotated[tuple[str, ...], arg(metavar="NAME")] = ()
    """Each is applied after --preset."""
    seeds: int = 3
    jobs: int | None = None
    """Runs at a time, without a cluster. By default, one for each core."""
    machine: MachineSettings = SIDE_BY_SIDE


@dataclass(kw_only=True)
class Imitate(Learn):
    """Learn to drive, and to obey words, as a person did, and write DIR/policy.onnx. Ctrl-C saves and exports."""

    data: Annotated[Positional[tuple[Path, ...]], arg(metavar="DATA")] = ()
    """Bags, or Donkeycar tubs."""
    config: Annotated[Path | None, arg(metavar="ROBOT.yaml")] = None
    """Names the sensors, the rate, the command topic and the actions. It is not needed for one camera, at most one
    microphone and one topic of commands."""
    hold_out: Annotated[tuple[Path, ...], arg(metavar="DATA")] = ()
    """Only tested on. By default, every fifth recording, or the last fifth of an only one."""
    epochs: int | None = None
    """Passes over the recordings. By default 16, or more if they are short."""
    cache: Path | None = None
    """The folder for decoded steps and their features, which runs can share. By default, DIR/cache."""


def main() -> None:
    console.main("casl-train", _dispatch)


def _dispatch() -> dict[str, Any]:
    if sys.argv[1:2] == ["paper"]:
        paper = tyro.cli(Paper, prog="casl-train paper", args=sys.argv[2:])
        _require_packages()
        return paper.run()
    if sys.argv[1:2] == [IMITATE]:
        return _imitate(_parsed(_with(Imitate(), presets.defaults(IMITATE))))
    if sys.argv[1:2] == ["sweep"]:
        return _sweep(tyro.cli(Sweep, prog="casl-train sweep", args=sys.argv[2:], config=(DisallowNone,)))
    command = tyro.cli(Train, config=(DisallowNone,))
    progress, folder, resumed, init = _plan(command, presets.defaults(command.task))
    from casl_training.train import train

    return train(progress, folder, command.machine, resumed, init, command.cluster)


def _sweep(command: Sweep) -> dict[str, Any]:
    is_too_few = command.seeds < 1 or (command.jobs is not None and command.jobs < 1)
    if is_too_few or command.resume or command.init or command.seed:
        raise CaslError("a sweep takes --seeds and --jobs of 1 or more, and no --seed, --resume or --init")
    defaults, variants = presets.defaults(command.task), {}
    for name in command.presets or ("",):
        variants[name or "default"] = _typed_over(replace(command, preset=f"{command.preset},{name}"), defaults)
    _require_packages()
    from casl_training.experiments.study import Study
    from casl_training.experiments.sweep import sweep

    folder = command.out or Path("runs", f"{command.task.replace(':', '-')}-sweep")
    return sweep(Study(folder, command.seeds, command.jobs or -1, command.machine, command.cluster), variants)


def _imitate(command: Imitate) -> dict[str, Any]:
    from casl_training.imitation import robot_description, usual_robot

    if not command.data:
        raise CaslError("write: casl-train imitate DATA..., where each is a bag or a Donkeycar tub")
    if command.epochs is not None and (command.epochs < 1 or command.steps):
        raise CaslError("give either --steps, or --epochs of 1 or more")
    robot = robot_description.read(command.config) if command.config else None
    progress, folder, resumed, init = _plan(command, presets.defaults(IMITATE))
    settings, earlier = progress.settings, resumed or init
    if settings.learner.algorithm != "guided":
        raise CaslError("recordings have no rewards, so they can only be copied; use --learner.algorithm guided")
    from casl_training.imitation.cloning import clone_behaviour
    from casl_training.imitation.preparation import prepare_for_network
    from casl_training.imitation.splits import Splits
    from casl_training.system.hardware import set_up

    if not robot:
        robot = usual_robot.robot_of(earlier) if earlier else usual_robot.usual_robot(command.data)
    robot = robot.widened_for(settings.network)
    cache = command.cache or folder / "cache"
    splits = Splits.of(robot, command.data, command.hold_out, cache, chooses_epoch=not settings.network.is_pretrained)
    found = splits.summary()
    print(console.as_text({"found": found}), file=sys.stderr)
    with set_up():
        prepared = prepare_for_network(splits, settings, earlier, is_resumed=resumed is not None)
    print(console.as_text(prepared.summary), file=sys.stderr)

    changes: presets.Changes = {"network": {"found_cues": prepared.cues}}
    if command.epochs or not (command.steps or resumed):
        changes["steps"] = prepared.steps(command.epochs)
    progress = progress.model_copy(update={"settings": presets.changed(settings, changes), "robot": robot.as_tree()})
    result = clone_behaviour(splits, prepared, progress, folder, command.machine, resumed, init)
    return {"found": found | prepared.summary} | result if command.json else result


def _plan(command: Learn, defaults: Settings) -> tuple[Progress, Path, Checkpoint | None, Checkpoint | None]:
    """Return the run's beginning and its folder, with the checkpoint that it resumes or the one that it starts from."""
    settings = _typed_over(command, defaults)
    _require_packages()
    from casl_training.checkpoint import FILE_NAME, Checkpoint
    from casl_training.progress import Progress

    folder = command.out or Path("runs", defaults.task.replace(":", "-"))
    typed = shlex.join(["casl-train", *sys.argv[1:]])
    if command.resume:
        resumed = Checkpoint.read(folder)
        stored = resumed.progress
        settings = _typed_over(command, stored.settings.model_copy(update={"task": defaults.task}))
        for name in ("task", "network", "learner.optimiser"):
            if attrgetter(name)(settings) != (kept := attrgetter(name)(stored.settings)):
                raise CaslError(
                    f"the run in {folder} has another {name} ({kept}); keep that, or begin anew with --init"
                )
        news = {"settings": settings, "command": f"{stored.command} && {typed}"}
        return stored.model_copy(update=news), folder, resumed, None

    if (folder / FILE_NAME).exists() or (folder / "policy.onnx").exists():
        raise CaslError(f"{folder} already holds a run; add --resume to carry it on, or choose another --out")
    if init := Checkpoint.read(command.init) if command.init else None:
        inherited = defaults.model_copy(update={"network": init.progress.settings.network})
        settings = _typed_over(command, inherited)
        typed = f"{init.progress.command} && {typed}"
    return Progress(settings=settings, command=typed), folder, None, init


def _typed_over(command: Learn, base: Settings) -> Settings:
    """Lay the presets over the base, and then each setting that was typed."""
    base = presets.applied(base, command.preset)
    again = _parsed(_with(command, base))
    groups = {name: getattr(again, name) for name in Settings.model_fields if name not in UNGROUPED}
    steps = base.steps if command.steps is None else command.steps
    return Settings(task=base.task, words=getattr(command, "words", "") or base.words, steps=steps, **groups)


def _with(command: Any, settings: Settings) -> Any:
    return replace(
        command, json=False, resume=False, **{name: value for name, value in settings if name not in UNGROUPED}
    )


def _parsed(default: Any) -> Any:
    skipped = int(isinstance(default, Imitate | Sweep))
    words = {"prog": " ".join(["casl-train", *sys.argv[1 : 1 + skipped]]), "args": sys.argv[1 + skipped :]}
    return tyro.cli(type(default), default=default, config=(DisallowNone,), **words)  # type: ignore[call-overload]


def _require_packages() -> None:
    if not all(map(importlib.util.find_spec, NEEDED)):
        raise CaslError('training needs more packages; in casl\'s folder, run: pip install ".[train]"')
