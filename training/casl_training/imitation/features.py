"""A frozen encoder's features of each step, worked out once for each recording and augmentation, and kept."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from casl_runtime.sensors.base import AUGMENTATION_DRAWS
from casl_runtime.util.files import replacing
from casl_training.imitation.columns import Column, Snapshots, read_rows
from casl_training.imitation.dataset import Demonstration
from casl_training.pretrained.frozen import FrozenEncoder

AUGMENTATION_VERSION = 1  # raise it when the same steps would be varied otherwise
MOST_VIEWS, VIEWED_STEPS = 4, 24_000  # a recording is augmented until it has so many views, or so many steps in all
CHUNK_STEPS, DRAW_STEPS = 256, 32  # that are encoded together, and that share an augmentation
LEAST_SPREAD = 0.1  # of the mean spread, which is added to each
SAMPLED_STEPS = 1000  # from which the spread is measured
NOISE_ROWS = 1024


@dataclass(frozen=True)
class Stored:
    """A file of features, which is sliced as an array of [step, feature] is."""

    file: Path
    shape: tuple[int, int]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, steps: slice) -> np.ndarray:
        start, stop, _ = steps.indices(len(self))
        return read_rows(self.file, np.zeros(self.shape[1], np.float16), start, stop).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Features(Column):
    views: tuple[Stored | np.ndarray, ...]  # the first is of the inputs as they were
    spread: np.ndarray | float = 0.0
    changes_at_rest: bool = False

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.views[0][start:stop]

    def varied(self, start: int, stop: int, random: np.random.Generator, draws: np.ndarray) -> np.ndarray:
        """Noise does for a network what a ridge does for a regression. Half lasts, or a memory would average it."""
        view, lasting = ((draws[:2] + 1) / 2 * (len(self.views), NOISE_ROWS)).astype(int)
        noise = _noise(self.views[0].shape[1])
        passing = random.integers(NOISE_ROWS, size=stop - start)
        return self.views[view][start:stop] + (noise[passing] + noise[lasting]) * self.spread


@cache
def _noise(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((NOISE_ROWS, width), np.float32)


def encoded(
    name: str, encoder: FrozenEncoder, training: Sequence[Demonstration], others: Sequence[Demonstration]
) -> dict[Column, Column]:
    """Return the features that stand for each of a sensor's columns. Only those in training are augmented."""
    view_count = min(math.ceil(VIEWED_STEPS / sum(each.length for each in training)), MOST_VIEWS)
    view_counts = {each.columns[name]: 1 for each in others} | {each.columns[name]: view_count for each in training}
    features: dict[Column, Features] = {}
    for column, count in view_counts.items():
        assert isinstance(column, Snapshots)
        views = tuple(_kept(column, encoder, view) for view in range(count))
        features[column] = Features(views, changes_at_rest=column.changes_at_rest)
    spread = spread_of(sample([each.replaced(name, features[each.columns[name]]) for each in training], name))
    return {column: replace(each, spread=spread) for column, each in features.items()}


def spread_of(features: np.ndarray) -> np.ndarray:
    """Return a unit for each feature, by which one that barely varies is not made to seem lively."""
    spread = features.std(axis=0)
    return spread + LEAST_SPREAD * spread.sum() / max(len(spread), 1) + 1e-9


def sample(demonstrations: Sequence[Demonstration], name: str, steps: int = SAMPLED_STEPS) -> np.ndarray:
    """Return a sensor's inputs at evenly spaced steps, as [step, value]."""
    stride = max(sum(each.length for each in demonstrations) // steps, 1)
    moments = [(each, step) for each in demonstrations for step in range(each.length)][::stride]
    return np.array([each.part(step, step + 1).read(name).ravel() for each, step in moments], np.float32)


def _kept(column: Snapshots, encoder: FrozenEncoder, view: int) -> Stored:
    file = column.file.with_name(f"{column.file.name}.{encoder.digest[:16]}.{AUGMENTATION_VERSION}.{view}")
    steps = column.steps
    if not file.is_file() or file.stat().st_size != steps * encoder.width * np.dtype(np.float16).itemsize:
        random = np.random.default_rng(view)
        with replacing(file) as draft, draft.open("wb") as kept:
            for start in shown(range(0, steps, CHUNK_STEPS), f"encoding {column.sensor.name}"):
                stop = min(start + CHUNK_STEPS, steps)
                inputs = _augmented(column, start, stop, random) if view else column.read(start, stop)
                kept.write(encoder.encode_all(inputs).astype(np.float16).tobytes())
    return Stored(file, (steps, encoder.width))


def _augmented(column: Snapshots, start: int, stop: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    for first in range(start, stop, DRAW_STEPS):
        draws = random.uniform(-1, 1, AUGMENTATION_DRAWS)
        yield from column.varied(first, min(first + DRAW_STEPS, stop), random, draws)


def shown(items: range, description: str) -> Iterable[int]:
    """Go through them, with a progress bar on a terminal."""
    console = Console(stderr=True)
    return track(items, description, console=console, transient=True, disable=not console.is_terminal)
