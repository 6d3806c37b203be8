"""What attention is worth on the rover: with clean sensors, with a camera that fails, and with two useless sensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from casl_runtime import sim
from casl_runtime.sim.base import Observation
from casl_runtime.sim.rover.task import Rover
from casl_training import faults, presets
from casl_training.evaluation import Trial
from casl_training.paper.figures import band, drawing, summary
from casl_training.paper.runs import Job, Laboratory, curve, trained

STEPS, SEEDS, EPISODES, TEST_SEED = 250_000, 3, 200, 1234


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


def rover(lab: Laboratory) -> dict[str, Any]:
    runs, base = {}, lab.settings("rover", "", STEPS)
    for condition, changes in CONDITIONS.items():
        for name in ("attention", "none"):
            settings = presets.changed(base, changes | {"network": {"attention": name == "attention"}})
            runs[condition, name] = lab.over_seeds(f"rover/{condition}/{name}", settings)[:SEEDS]
    lab.run(job for jobs in runs.values() for job in jobs)
    result: dict[str, Any] = {condition: {} for condition in CONDITIONS}
    with drawing(lab.out / "rover.png", "The rover's training episodes", columns=len(CONDITIONS)) as panels:
        for (condition, name), jobs in runs.items():
            axes, ((steps, *_), curves) = panels[list(CONDITIONS).index(condition)], zip(*map(curve, jobs), strict=True)
            band(axes, steps, np.array(curves), name)
            axes.set(title=condition, xlabel="steps", ylabel="return")
            tests = lab.map(_tested, jobs)
            result[condition][name] = {key: summary([each[key] for each in tests]) for key in tests[0]}
    return result


def _tested(job: Job) -> dict[str, float]:
    network, settings = trained(job.folder)
    world = faults.make(lambda *given: sim.make(settings.task, *given), settings.faults, EPISODES, TEST_SEED)
    trial, weights, is_noisy = Trial(network, world), [], []
    for rows, step in trial:
        weights.append(step.attention.numpy())
        is_noisy.append(world.conditions[0, rows] == faults.NOISY if isinstance(world, faults.Faulty) else rows < 0)
    attention, noisy = np.concatenate(weights), np.concatenate(is_noisy)
    shares = dict(zip(network.interface.by_name, attention[~noisy].mean(axis=0).tolist(), strict=True))
    shares |= {"camera_in_a_burst": attention[noisy, 0].mean().item()} if noisy.any() else {}
    return {"success": trial.scores.successes.mean().item()} | {f"attention.{name}": x for name, x in shares.items()}
