"""The one training loop, for reinforcement and for imitation."""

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
from casl_runtime.policy.contract import Interface
from casl_runtime.sim.base import Episode, Simulator
from casl_runtime.util.process import stop_requests
from casl_training import checkpoint
from casl_training.algorithms.base import Learner
from casl_training.algorithms.registry import make_learner
from casl_training.checkpoint import Checkpoint
from casl_training.collection import faults, perceived
from casl_training.collection.pipeline import in_turn, overlapped
from casl_training.collection.rollout import Rollout
from casl_training.collection.vector_env import SimulatorFactory
from casl_training.collection.workers import WorkerError
from casl_training.export import export
from casl_training.keepers import KeepLatest
from casl_training.models.network import network_on
from casl_training.pretrained.senses import Senses, widened
from casl_training.progress import Progress
from casl_training.settings import ClusterSettings, MachineSettings, NetworkSettings, Settings
from casl_training.system import gpu
from casl_training.system.hardware import set_up, settle
from casl_training.system.logger import open_logger
from casl_training.system.replicas import ALONE, Replicas


@dataclass
class Trainer:
    """A learner and its source of rollouts."""

    settings: Settings
    machine: MachineSettings
    learner: Learner
    rollouts: Iterator[Rollout]
    steps: int
    senses: Senses

    def advance(self) -> tuple[list[Episode], dict[str, float]]:
        """Collect one rollout and learn from it. Returns the episodes that ended, and figures to log."""
        rollout = next(self.rollouts)
        figures = self.learner.update(rollout, remaining=1 - self.steps / self.settings.steps)
        gpu.wait(self.learner.network.device)
        values = torch.stack(list(figures.values())).tolist()
        if not math.isfinite(sum(values)):
            raise CaslError(f"training diverged at step {self.steps:,}; lower --learner.learning-rate")
        self.steps += rollout.experience.reward.numel() * self.learner.replicas.size
        return rollout.episodes, dict(zip(figures, values, strict=True))


@contextmanager
def start(
    settings: Settings,
    machine: MachineSettings,
    resumed: Checkpoint | None = None,
    init: Checkpoint | None = None,
    make: SimulatorFactory | None = None,
    replicas: Replicas = ALONE,
    senses: Senses | None = None,
) -> Iterator[Trainer]:
    """Set a run up. `make` gives the worlds, if they are not `settings.task`'s, as `senses` have perceived them."""
    make = make or partial(sim.make, settings.task, practice=True, words=settings.words)
    make = partial(faults.make, make, settings.faults)
    if senses is None and settings.network.is_pretrained:
        if settings.network.readout and not (resumed or init):
            raise CaslError("a readout is fitted to recordings, by imitate; leave out --network.readout")
        with closing(make(1, 0)) as task:
            senses = senses_for(task.interface, settings.network, resumed or init)
        make = partial(perceived.make, make, senses)
    with closing(make(1, 0)) as task:
        machine = settle(machine, settings, task.is_slow)
    steps = resumed.progress.steps if resumed else 0
    if settings.learner.algorithm == "guided" and not task.has_expert:
        raise CaslError(f"{settings.task} has no scripted driver to be guided by; use --learner.algorithm clipped")
    actuator = task.interface.actions.actuator
    can_rest = actuator.commands and actuator.safe_command(None)
    if settings.learner.rest_weight != 1 and not can_rest:
        raise CaslError(f"{settings.task} has no wheels to stand still on; leave out --learner.rest-weight")
    with set_up():
        # A resumed run must not replay the episodes that it began with.
        seed = int(np.random.SeedSequence([settings.seed, steps, replicas.rank]).generate_state(1)[0])
        torch.manual_seed(seed)
        network = network_on(machine, task.interface, settings.network)
        learner = make_learner(network, settings.learner, machine.threads or 1, replicas, machine.cuda_graphs)
        if resumed:
            resumed.restore(learner)
        elif init:
            init.lend_weights(network)
        rollouts = (overlapped if machine.workers else in_turn)(network, settings, make, seed, machine)
        with closing(rollouts):
            used = senses.used_by(network.interface) if senses else Senses(network.interface)
            yield Trainer(settings, machine, learner, rollouts, steps, used)


def senses_for(offered: Interface, settings: NetworkSettings, earlier: Checkpoint | None) -> Senses:
    """Return the pretrained encoders of the run that is carried on from, or else fetch them."""
    if not earlier:
        return Senses.pretrained(offered, settings)
    kept = earlier.progress.settings.network
    if (kept.encoder, kept.models, kept.readout) != (settings.encoder, settings.models, settings.readout):
        raise CaslError(f"the network in {earlier.path} has other encoders; leave out --init, or keep to its own")
    interface = offered.model_copy(update={"sensors": widened(offered.sensors, settings)})
    earlier.require_sensors(interface.model_copy(update={"sensors": interface.some(settings.sensors)}))
    return Senses(interface, earlier.senses.encoders)


def learn(
    progress: Progress,
    folder: Path,
    machine: MachineSettings,
    resumed: Checkpoint | None = None,
    init: Checkpoint | None = None,
    *,
    make: SimulatorFactory | None = None,
    keeper: KeepLatest | None = None,
    is_quiet: bool = False,
    replicas: Replicas = ALONE,
    senses: Senses | None = None,
) -> tuple[Progress, Trainer]:
    """Train to the end or to Ctrl-C, keeping a checkpoint and the logs in `folder`. Returns the progress last saved."""
    keeper = keeper or KeepLatest()
    total = progress.settings.steps
    with start(progress.settings, machine, resumed, init, make, replicas, senses) as trainer, stop_requests() as stop:
        if replicas.rank:  # only the first logs and saves
            while trainer.steps < total:
                trainer.advance()
            return progress, trainer

        keeper.begin(trainer.learner.network, trainer.steps, is_resumed=resumed is not None)
        folder.mkdir(parents=True, exist_ok=True)
        with open_logger(folder, progress, is_quiet) as logger:
            began = time.monotonic() - progress.seconds

            def log_and_save(episodes: list[Episode], figures: dict[str, float], is_last: bool) -> None:
                nonlocal progress
                is_due = time.monotonic() - began - progress.seconds >= machine.checkpoint_every_s
                review = keeper.review(trainer.steps, episodes, is_due, is_last)
                seconds = time.monotonic() - began
                logger.log(trainer.steps, seconds, review.episodes, figures)
                if review.should_save:
                    news = {"steps": trainer.steps, "seconds": seconds, "curve": tuple(logger.curve)}
                    progress = progress.model_copy(update=news)
                    checkpoint.save(folder, progress, trainer.learner, trainer.senses)
                if is_last or (is_due and review.should_save):
                    logger.draw()

            figures: dict[str, float] = {}
            try:
                while trainer.steps < total and not stop.is_set():
                    episodes, figures = trainer.advance()
                    log_and_save(episodes, figures, is_last=False)
            except WorkerError as error:
                log_and_save([], figures, is_last=True)
                raise CaslError(f"{error}; step {progress.steps:,} is saved, so add --resume to carry on") from None
            log_and_save([], figures, is_last=True)
    return progress, trainer


def train(
    progress: Progress,
    folder: Path,
    machine: MachineSettings,
    resumed: Checkpoint | None = None,
    init: Checkpoint | None = None,
    cluster: ClusterSettings | None = None,
) -> dict[str, Any]:
    """Learn a simulated task, and then write policy.onnx."""
    if cluster and cluster.address:
        from casl_training.system.distributed import run_on_cluster

        on_each = machine.model_copy(update={"device": machine.device or "cpu", "threads": 1})
        work = partial(_learn_as_replica, progress, folder, on_each, init.path.parent if init else None)
        run_on_cluster(work, folder, cluster, gpus=int(machine.device == "cuda"))
    else:
        _, trainer = learn(progress, folder, machine, resumed, init)
        machine = trainer.machine
    saved = Checkpoint.read(folder)
    with closing(sim.make(progress.settings.task, words=progress.settings.words)) as world:
        result = publish(saved, machine, perceived.windowed(world, saved.interface))
    if curve := saved.progress.curve:
        result |= curve[-1].model_dump(include={"mean_return", "success_rate"})
    return result


def _learn_as_replica(
    progress: Progress, folder: Path, machine: MachineSettings, init_folder: Path | None, replicas: Replicas
) -> None:
    """Go on from the folder's checkpoint if it has one, as it does when a worker has been replaced."""
    resumed = Checkpoint.read(folder) if (folder / checkpoint.FILE_NAME).exists() else None
    if resumed:
        progress = resumed.progress.model_copy(update={"settings": progress.settings, "command": progress.command})
    init = Checkpoint.read(init_folder) if init_folder else None
    learn(progress, folder, machine, resumed, init, replicas=replicas)


def publish(saved: Checkpoint, machine: MachineSettings, world: Simulator, **more: Any) -> dict[str, Any]:
    """Write policy.onnx beside the checkpoint, checked on steps of `world`, and sum the run up.

    `more` is added to what the policy says of its origin.
    """
    progress, settings = saved.progress, saved.progress.settings
    path = saved.path.with_name("policy.onnx")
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
        difference = export(saved.network(), path, origin, world, saved.senses)
    return {
        "policy": str(path),
        "steps": progress.steps,
        "interrupted": progress.steps < settings.steps,
        "seconds": progress.seconds,
        "steps_per_s": progress.steps / progress.seconds,
        "export_difference": difference,
        "machine": origin["machine"],
    }
