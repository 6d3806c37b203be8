"""What attention is worth on the rover: with clean sensors, with a camera that fails, and with two useless sensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from casl_runtime import sim
from casl_runtime.sim.base import Observation
from casl_runtime.sim.rover.task import Rover
from casl_training import checkpoint, presets
from casl_training.algorithms.registry import make_learner
from casl_training.collection import faults
from casl_training.evaluation import Evaluation
from casl_training.experiments.figures import band, drawing, summary
from casl_training.experiments.study import Job, Study, curve, trained
from casl_training.models.network import Network
from casl_training.progress import Progress

START_STEPS, STEPS, SEEDS, EPISODES, TEST_SEED = 2_000_000, 100_000, 3, 200, 1234
GENTLY = {"learning_rate": 3e-3, "attention_entropy": 0.01}


class WithStrangers(Rover):
    """It also gets a second camera and microphone, which are in other worlds."""

    interface = Rover.interface.model_copy(
        update={
            "sensors": (
                *Rover.interface.sensors,
                *(sensor.model_copy(update={"name": f"other_{sensor.name}"}) for sensor in Rover.interface.sensors),
            )
        }
    )

    def __init__(self, worlds: int, seed: int, practice: bool = False) -> None:
        super().__init__(worlds, seed, practice)
        self._last = super().observe()

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        own = super().observe(rows)
        for name, readings in own.items():
            self._last[name][rows] = readings
        others = (np.arange(self.worlds)[rows] + 1) % self.worlds
        return own | {f"other_{name}": last[others] for name, last in self._last.items()}


CONDITIONS: dict[str, presets.Changes] = {
    "clean": {"task": "rover"},
    "bursts": {"task": "rover", "faults": {"corruption": 0.3, "sensors": ("camera",)}},
    "useless": {"task": f"{__name__}:{WithStrangers.__name__}"},
}


def rover(study: Study) -> dict[str, Any]:
    """From scratch, the luck of when sound and colour come together would hide all else, so the runs share a start."""
    runs, base = {}, study.settings("rover", "", STEPS, **GENTLY)
    study.run([start := Job(study.out / "rover/start", study.settings("rover", "", START_STEPS))])
    for condition, changes in CONDITIONS.items():
        for name in ("attention", "none"):
            settings = presets.changed(base, changes | {"network": {"attention": name == "attention"}})
            jobs = study.over_seeds(f"rover/{condition}/{name}", settings)[:SEEDS]
            runs[condition, name] = [_grown_from(trained(start.folder)[0], job) for job in jobs]
    study.run(job for jobs in runs.values() for job in jobs)
    result: dict[str, Any] = {condition: {} for condition in CONDITIONS}
    with drawing(study.out / "rover.png", "The rover's training episodes", columns=len(CONDITIONS)) as panels:
        for (condition, name), jobs in runs.items():
            axes = panels[list(CONDITIONS).index(condition)]
            (steps, *_), curves = zip(*map(curve, jobs), strict=True)
            band(axes, steps, np.array(curves), name)
            axes.set(title=condition, xlabel="steps", ylabel="return")
            tests = study.map(_tested, jobs)
            result[condition][name] = {key: summary([each[key] for each in tests]) for key in tests[0]}
    return result


@torch.no_grad()
def _grown_from(start: Network, job: Job) -> Job:
    """It gets the start's encoders, LSTM and heads. Its attention, and all that serves other sensors, are new."""
    torch.manual_seed(job.settings.seed)
    network = Network(sim.make(job.settings.task).interface, job.settings.network)
    theirs = {name: each for name, each in start.state_dict().items() if not name.startswith("attention.")}
    senses, hidden = theirs.pop("memory.gates.weight").tensor_split([start.attention.width], dim=1)
    network.load_state_dict(theirs, strict=False)
    gates = network.memory.get_parameter("gates.weight")
    gates[:, : senses.shape[1]] = senses * network.attention.sensors / start.attention.sensors
    gates[:, -hidden.shape[1] :] = hidden
    (folder := job.folder / "start").mkdir(parents=True, exist_ok=True)
    progress = Progress(settings=job.settings, command="casl-train paper")
    checkpoint.save(folder, progress, make_learner(network, job.settings.learner))
    return job._replace(init=folder)


def _tested(job: Job) -> dict[str, float]:
    network, settings = trained(job.folder)
    world = faults.make(lambda *given: sim.make(settings.task, *given), settings.faults, EPISODES, TEST_SEED)
    trial, weights, is_noisy = Evaluation(network, world), [], []
    for rows, step in trial:
        weights.append(step.attention.numpy())
        is_noisy.append(world.conditions[0, rows] == faults.NOISY if isinstance(world, faults.Faulty) else rows < 0)
    attention = np.concatenate(weights)
    noisy = np.concatenate(is_noisy)
    shares = dict(zip(network.interface.by_name, attention[~noisy].mean(axis=0).tolist(), strict=True))
    shares |= {"camera_in_a_burst": attention[noisy, 0].mean().item()} if noisy.any() else {}
    return {"success": trial.scores.successes.mean().item()} | {f"attention.{name}": x for name, x in shares.items()}
