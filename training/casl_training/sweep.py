"""casl-train sweep: each preset at each seed, side by side here or on a cluster."""

from __future__ import annotations

from typing import Any

import numpy as np

from casl_training.paper.figures import band, drawing, summary
from casl_training.paper.runs import Laboratory, curve
from casl_training.settings import Settings


def sweep(lab: Laboratory, variants: dict[str, Settings]) -> dict[str, Any]:
    runs = {name: lab.over_seeds(name, settings) for name, settings in variants.items()}
    lab.run(job for jobs in runs.values() for job in jobs)
    result: dict[str, Any] = {}
    with drawing(lab.out / "sweep.png", f"Mean and 95% interval of {lab.seeds} seeds") as (axes,):
        for name, jobs in runs.items():
            (steps, *_), curves = zip(*map(curve, jobs), strict=True)
            band(axes, steps, np.array(curves), name)
            result[name] = {
                "runs": str(jobs[0].folder.parent),
                "final_return": summary(np.array(curves)[:, -10:].mean(axis=1)),
            }
        axes.set(xlabel="steps", ylabel="return")
    return result | {"figure": str(lab.out / "sweep.png")}
