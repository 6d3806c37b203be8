"""Means with intervals over seeds, as numbers and as drawings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from casl_runtime.util.files import replacing


@cache
def _student(seeds: int) -> float:
    """Return Student's 95% factor by sampling, since it is all that SciPy would be needed for."""
    return float(np.quantile(abs(np.random.default_rng(0).standard_t(seeds - 1, 2_000_000)), 0.95))


def margin(by_seed: np.ndarray) -> np.ndarray:
    """Return half the width of Student's 95% interval for the mean over the first axis."""
    seeds = len(by_seed)
    return by_seed.std(axis=0, ddof=1) * _student(seeds) / seeds**0.5 if seeds > 1 else np.zeros(by_seed.shape[1:])


def summary(by_seed: Sequence[float] | np.ndarray) -> dict[str, Any]:
    values = np.array(by_seed, float)
    interval = margin(values).item() if len(values) > 1 else None
    return {"mean": values.mean().item(), "plus_minus": interval, "seeds": values.round(4).tolist()}


def band(axes: Axes, x: np.ndarray, by_seed: np.ndarray, label: str) -> None:
    mean, spread = by_seed.mean(axis=0), margin(by_seed)
    (line,) = axes.plot(x, mean, label=label)
    axes.fill_between(x, mean - spread, mean + spread, color=line.get_color(), alpha=0.15, linewidth=0)


@contextmanager
def drawing(path: Path, title: str, rows: int = 1, columns: int = 1) -> Iterator[list[Axes]]:
    figure = Figure(figsize=(max(4.2 * columns, 8), 1.2 + 2.8 * rows), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    yield panels
    for axes in panels:
        axes.grid(alpha=0.3)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize="small")
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=100)
