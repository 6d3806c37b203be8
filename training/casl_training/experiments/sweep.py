"""casl-train sweep: each preset at each seed, side by side here or on a cluster."""

from __future__ import annotations

from typing import Any

import numpy as np

from casl_training.experiments.figures import band, drawing, summary
from casl_training.experiments.study import Study, curve
from casl_training.settings import Settings


def sweep(study: Study, variants: dict[str, Settings]) -> dict[str, Any]:
    runs = {name: study.over_seeds(name, settings) for name, settings in variants.items()}
    study.run(job for jobs in runs.values() for job in jobs)
    result: dict[str, Any] = {}
    with drawing(study.out / "sweep.png", f"Mean and 95% interval of {study.seeds} seeds") as (axes,):
        for name, jobs in runs.items():
            (steps, *_), curves = zip(*map(curve, jobs), strict=True)
            band(axes, steps, np.array(curves), name)
            result[name] = {
                "runs": str(jobs[0].folder.parent),
                "final_return": summary(np.array(curves)[:, -10:].mean(axis=1)),
            }
        axes.set(xlabel="steps", ylabel="return")
    return result | {"figure": str(study.out / "sweep.png")}
