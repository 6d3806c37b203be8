"""The Neural Map paper's tables: each memory at the same steps and the same settings, tested on held-out mazes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from casl_runtime import sim
from casl_runtime.sim.goal_search import HELD_OUT, GoalSearch
from casl_training.evaluation import Evaluation
from casl_training.experiments.figures import band, drawing, summary
from casl_training.experiments.study import Job, Study, curve, trained

MAPS = ("map", "map-plain", "map-ego")
SEEDS, REPEATING_MAZES = 3, 200
DOOM_WORLDS, DOOM_ROUNDS = 10, 20

Result = dict[str, Any]


def goal_search(study: Study) -> Result:
    """The LSTM and the best map get more seeds."""
    runs = _runs(study, "goal-search", ("lstm", *MAPS, "mqn", "dnc"))
    study.run([*(jobs[0] for jobs in runs.values()), *runs["lstm"][1:SEEDS]])
    solved = cache(lambda folder: _solved(folder, "goal-search"))
    best = max(MAPS, key=lambda name: solved(runs[name][0].folder)["all"])
    runs = {name: jobs[: SEEDS if name in ("lstm", best) else 1] for name, jobs in runs.items()}
    world = GoalSearch(HELD_OUT, 0)
    random = np.random.default_rng(0)
    won, is_over = np.zeros((2, HELD_OUT), bool)
    while not is_over.all():
        outcome = world.advance(random.integers(3, size=HELD_OUT))
        won = won | (outcome.success & ~is_over)
        is_over = is_over | outcome.terminated | outcome.truncated
    return {"random": _by_size(world, won)} | _table(study, "goal-search", runs, lambda job: solved(job.folder))


def repeating(study: Study) -> Result:
    def touches(job: Job) -> dict[str, float]:
        world = sim.make(job.settings.task, REPEATING_MAZES)
        return {"right_less_wrong": Evaluation(trained(job.folder)[0], world).finish().returns.mean().item()}

    runs = _runs(study, "goal-search-repeating", ("lstm", "map"))
    return _table(study, "repeating", {name: jobs[:1] for name, jobs in runs.items()}, touches)


def sounded(study: Study) -> Result:
    def heard_and_deaf(job: Job) -> dict[str, float]:
        deaf = _solved(job.folder, job.settings.task, "microphone")
        return _solved(job.folder, job.settings.task) | {"all_when_deaf": deaf["all"]}

    return _table(study, "sounded", {"map": _runs(study, "goal-search-sound", ("map",))["map"][:1]}, heard_and_deaf)


def doom(study: Study) -> Result:
    def reached(job: Job) -> dict[str, float]:
        network, successes = trained(job.folder)[0], []
        with closing(sim.make(job.settings.task, DOOM_WORLDS)) as world:
            for _ in range(DOOM_ROUNDS):
                successes.append(Evaluation(network, world).finish().successes)
                world.restart(np.arange(DOOM_WORLDS))
        return {"right_tower": np.mean(successes).item()}

    runs = _runs(study, "doom-maze", ("lstm", "map-lstm"))
    return _table(study, "doom", {name: jobs[:1] for name, jobs in runs.items()}, reached)


def _runs(study: Study, task: str, presets: tuple[str, ...]) -> dict[str, list[Job]]:
    return {preset: study.over_seeds(f"{task}/{preset}", study.settings(task, preset)) for preset in presets}


def _solved(folder: Path, task: str, *muted: str) -> dict[str, float]:
    world = sim.make(task, HELD_OUT)
    assert isinstance(world, GoalSearch)
    return _by_size(world, Evaluation(trained(folder)[0], world, muted=muted).finish().successes)


def _by_size(world: GoalSearch, won: np.ndarray) -> dict[str, float]:
    groups = {"7-11": won[world.size <= 11], "13-15": won[world.size > 11], "all": won}
    return {name: each.mean().item() for name, each in groups.items()}


def _table(study: Study, name: str, runs: dict[str, list[Job]], test: Callable[[Job], dict[str, float]]) -> Result:
    study.run(job for jobs in runs.values() for job in jobs)
    result: Result = {}
    with drawing(study.out / f"{name}.png", f"{name}: training episodes") as (axes,):
        for preset, jobs in runs.items():
            (steps, *_), curves = zip(*map(curve, jobs), strict=True)
            band(axes, steps, np.array(curves), preset)
            tests = list(map(test, jobs))
            result[preset] = {key: summary([each[key] for each in tests]) for key in tests[0]}
        axes.set(xlabel="steps", ylabel="return")
    return result
