"""How fast each network learns: the paper's Figures 2 and 4, and what the options do."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from casl_runtime import sim
from casl_training.experiments.figures import band, drawing, summary
from casl_training.experiments.study import TRIALS, Job, Study, curve, played, trained
from casl_training.models.network import Network

DOOR_STEPS, MINING_STEPS, ORIGINAL_STEPS = 50_000, 400_000, 2_000_000
ABLATIONS = ("v-ff", "v-a-ff", "v-o-ff", "v-a-o-ff", "v-o-lstm", "v-a-o-lstm", "casl")
WITH_MEMORY, WITH_EARS = ABLATIONS[-3:], ABLATIONS[-2:]
COSTS = (0.0, 0.0002, 0.005, 0.05)

Result = dict[str, Any]


def door_runs(study: Study, networks: tuple[str, ...]) -> dict[str, list[Job]]:
    return study.tuned({name: _trials(study, "door", name, DOOR_STEPS) for name in networks})


def mining_runs(study: Study, networks: tuple[str, ...]) -> dict[str, list[Job]]:
    return study.tuned({name: _trials(study, "mining", name, MINING_STEPS) for name in networks})


def door(study: Study) -> Result:
    return _compared(study, "door", "The door puzzle", door_runs(study, ABLATIONS), goal=0.9)


def transfer(study: Study) -> Result:
    sources, task = door_runs(study, WITH_MEMORY), "door-random-key"
    candidates = {name: _trials(study, task, name, DOOR_STEPS, jobs) for name, jobs in sources.items()}
    runs = study.tuned(candidates | {"casl from scratch": _trials(study, task, "casl", DOOR_STEPS)})
    result = _compared(study, "transfer", "Transfer to a key on any cell", runs, goal=0.9)
    for name, jobs in runs.items():
        returns = []
        for job in jobs:
            torch.manual_seed(job.settings.seed)
            network = trained(job.init)[0] if job.init else Network(sim.make(task).interface, job.settings.network)
            returns.append(np.mean([total for total, _ in played(network, job.settings, task).episodes]).item())
        result[name]["before_training"] = summary(returns)
    return result


def mining(study: Study) -> Result:
    return _compared(study, "mining", "Mining, with and without attention", mining_runs(study, WITH_EARS), goal=3.0)


def original(study: Study) -> Result:
    """Learn mining with the paper's own network, learner and settings."""
    chosen = {name: study.settings("mining", f"paper,{name}", ORIGINAL_STEPS) for name in WITH_EARS}
    runs = {name: study.over_seeds(f"original/{name}", settings) for name, settings in chosen.items()}
    study.run(job for jobs in runs.values() for job in jobs)
    return _compared(study, "original", "Mining with the paper's network and learner", runs, goal=3.0)


def options(study: Study) -> Result:
    """Measure how the two options are used on the door puzzle, against the deliberation cost."""
    settings = {cost: study.settings("door", "casl", DOOR_STEPS, deliberation_cost=cost) for cost in COSTS}
    runs = {cost: study.over_seeds(f"options/cost-{cost:g}", each) for cost, each in settings.items()}
    study.run(job for jobs in runs.values() for job in jobs)
    measures = ("return", "steps_an_option_lasts", "steps_an_episode_lasts", "share_of_the_rarer_option")
    table = np.array([[_option_use(job) for job in jobs] for jobs in runs.values()])  # [cost, seed, measure]
    with drawing(study.out / "options.png", "Options on the door puzzle", columns=3) as panels:
        for axes, shown in zip(panels, ((0,), (1, 2), (3,)), strict=True):
            for index in shown:
                band(axes, np.arange(len(COSTS)), table[..., index].T, measures[index].replace("_", " "))
            axes.set(xticks=range(len(COSTS)), xticklabels=COSTS, xlabel="deliberation cost")
    return {
        f"{cost:g}": dict(zip(measures, map(summary, row.T), strict=True))
        for cost, row in zip(COSTS, table, strict=True)
    }


def _option_use(job: Job) -> tuple[float, float, float, float]:
    rollout = played(*trained(job.folder), job.settings.task)
    reset = rollout.experience.reset.numpy()
    option = rollout.experience.option.numpy()
    begins = reset | rollout.experience.switched.numpy()
    mean_return = np.mean([total for total, _ in rollout.episodes]).item()
    return mean_return, 1 / begins.mean(), 1 / reset.mean(), min(option.mean(), 1 - option.mean())


def _trials(study: Study, task: str, preset: str, steps: int, inits: list[Job] | None = None) -> dict[str, list[Job]]:
    folder = f"{task}/{preset}{'-transferred' if inits else ''}"
    return {
        trial: study.over_seeds(f"{folder}/{trial}", study.settings(task, preset, steps, **changes), inits)
        for trial, changes in TRIALS.items()
    }


def _compared(study: Study, name: str, title: str, runs: dict[str, list[Job]], goal: float) -> Result:
    result: Result = {}
    with drawing(study.out / f"{name}.png", f"{title}: mean and 95% interval of {study.seeds} seeds") as (axes,):
        for network, jobs in runs.items():
            (steps, *_), curves = zip(*map(curve, jobs), strict=True)
            returns = np.array(curves)
            band(axes, steps, returns, network.upper() if network in ABLATIONS else network)
            # One lucky point does not count: the goal is reached by the mean of a twentieth of the run.
            reached = np.lib.stride_tricks.sliding_window_view(returns, 5, axis=1).mean(axis=2) >= goal
            result[network] = {
                "runs": str(jobs[0].folder.parent.relative_to(study.out)),
                "final_return": summary(returns[:, -10:].mean(axis=1)),
                "mean_return_over_the_run": summary(returns.mean(axis=1)),
                f"seeds_that_reach_{goal:g}": int(reached.any(axis=1).sum()),
                f"steps_to_{goal:g}": summary(steps[reached.argmax(axis=1) + 2]) if reached.any(axis=1).all() else None,
            }
        axes.set(xlabel="steps", ylabel="return")
    return result
