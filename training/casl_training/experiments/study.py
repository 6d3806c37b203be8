"""Many training runs at once, each in an ordinary run folder. A run that has finished is not made again."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

from casl_runtime import sim
from casl_runtime.errors import CaslError
from casl_runtime.util import cluster
from casl_training import presets
from casl_training.checkpoint import FILE_NAME, Checkpoint
from casl_training.collection.collector import Collector
from casl_training.collection.rollout import Rollout, blank_readings
from casl_training.collection.vector_env import LocalVectorEnv
from casl_training.models.network import Network
from casl_training.progress import Progress
from casl_training.settings import ClusterSettings, MachineSettings, Settings
from casl_training.train import learn

# The four settings that every network is tried with.
TRIALS: dict[str, dict[str, object]] = {
    "adam": {"optimiser": "adam", "learning_rate": 2e-3, "epochs": 2, "attention_entropy": 0.05},
    "muon-slow": {"optimiser": "muon", "learning_rate": 4e-3, "epochs": 2, "attention_entropy": 0.005},
    "muon-fast": {"optimiser": "muon", "learning_rate": 1e-2, "epochs": 2, "attention_entropy": 0.005},
    "muon-once": {"optimiser": "muon", "learning_rate": 1e-2, "epochs": 1, "attention_entropy": 0.005},
}


class Job(NamedTuple):
    folder: Path
    settings: Settings
    init: Path | None = None


@dataclass(frozen=True)
class Study:
    """Where an experiment's runs are kept, and how they are shared out."""

    out: Path
    seeds: int
    jobs: int
    machine: MachineSettings
    on: ClusterSettings
    steps: int | None = None  # in place of each experiment's own

    def settings(self, task: str, preset: str, steps: int | None = None, **learner: object) -> Settings:
        chosen = presets.changed(presets.applied(presets.defaults(task), preset), {"learner": learner})
        return chosen.model_copy(update={"steps": self.steps or steps or chosen.steps})

    def over_seeds(self, name: str, settings: Settings, inits: list[Job] | None = None) -> list[Job]:
        return [
            Job(
                self.out / name / f"seed-{seed}",
                settings.model_copy(update={"seed": seed}),
                (inits and inits[seed].folder) or None,
            )
            for seed in range(self.seeds)
        ]

    def run(self, jobs: Iterable[Job]) -> None:
        self.map(partial(finish, self.machine), jobs)

    def map(self, function: Callable[[Job], Any], jobs: Iterable[Job]) -> list[Any]:
        if not self.on.address:
            return joblib.Parallel(self.jobs)(map(joblib.delayed(function), jobs))
        results = cluster.spread(function, jobs, self.on.address, self.on.cpus, int(self.machine.device == "cuda"))
        if problems := [each for each in results if isinstance(each, CaslError)]:
            raise problems[0]
        return results

    def tuned(self, candidates: dict[str, dict[str, list[Job]]]) -> dict[str, list[Job]]:
        """Return each network's runs at its best setting, which has the highest mean return over seed 0's whole run."""
        self.run(jobs[0] for trials in candidates.values() for jobs in trials.values())
        best = {
            name: max(trials.values(), key=lambda jobs: curve(jobs[0])[1].mean()) for name, trials in candidates.items()
        }
        self.run(job for jobs in best.values() for job in jobs)
        return best


def finish(machine: MachineSettings, job: Job) -> None:
    """Train, without exporting. `casl-train TASK --out FOLDER --resume` exports any of these runs."""
    resumed = Checkpoint.read(job.folder) if (job.folder / FILE_NAME).exists() else None
    progress = resumed.progress if resumed else Progress(settings=job.settings, command="casl-train paper")
    if progress.settings != job.settings:
        raise CaslError(f"{job.folder} holds a run with other settings; choose another --out")
    if progress.steps < job.settings.steps:
        init = Checkpoint.read(job.init) if job.init else None
        if learn(progress, job.folder, machine, resumed, init, is_quiet=True)[0].steps < job.settings.steps:
            raise KeyboardInterrupt
        print(f"finished {job.folder}", file=sys.stderr)


def curve(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean return of the training episodes, at even steps through the run."""
    points = Checkpoint.read(job.folder).progress.curve
    if not points:
        raise CaslError(f"no episode ended in {job.folder}; give more --steps")
    steps = np.linspace(0, job.settings.steps, 101)[1:]
    return steps, np.interp(steps, [point.steps for point in points], [point.mean_return for point in points])


def trained(folder: Path) -> tuple[Network, Settings]:
    saved = Checkpoint.read(folder)
    return saved.network(), saved.progress.settings


def played(network: Network, settings: Settings, task: str) -> Rollout:
    """Collect one long rollout, on episodes that training has not seen."""
    learner = settings.learner.model_copy(update={"worlds": 48, "rollout_steps": 240})
    worlds = LocalVectorEnv(sim.make(task, learner.worlds, seed=settings.seed))
    return Collector(network, [worlds], learner, settings.seed).collect(blank_readings(network, learner))
