"""What a run shows of itself: a progress bar, TensorBoard events and a learning curve."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import Progress as Bar
from torch.utils.tensorboard import SummaryWriter

from casl_runtime.files import replacing
from casl_training.checkpoint import Point, Progress

POINTS = 100  # on a whole run's curve


class Logbook:
    def __init__(self, progress: Progress, events: SummaryWriter, bar: Bar) -> None:
        self.curve = list(progress.curve)
        self._events, self._bar, self._total = events, bar, progress.settings.steps
        self._task = bar.add_task(progress.settings.task, total=self._total, completed=progress.steps, news="")
        self._episodes: list[tuple[float, bool]] = []
        self._last = (progress.steps, progress.seconds)

    def note(self, steps: int, seconds: float, episodes: list[tuple[float, bool]], figures: dict[str, float]) -> None:
        self._bar.update(self._task, completed=steps)
        self._episodes += episodes
        last_steps, last_seconds = self._last
        if not self._episodes or (steps - last_steps < self._total / POINTS and steps < self._total):
            return
        mean_return, success_rate = np.mean(self._episodes, axis=0).tolist()
        speed = (steps - last_steps) / (seconds - last_seconds)
        self._episodes, self._last = [], (steps, seconds)
        self.curve.append(Point(steps=steps, seconds=seconds, mean_return=mean_return, success_rate=success_rate))
        figures = figures | {"episode/return": mean_return, "episode/success": success_rate, "speed/steps_per_s": speed}
        for name, figure in figures.items():
            self._events.add_scalar(name, figure, steps)
        news = f"return {mean_return:.2f}, success {success_rate:.1%}, {speed:,.0f} steps/s"
        self._bar.update(self._task, news=news)
        if not self._bar.console.is_terminal:
            self._bar.console.print(f"{steps:>11,} steps: {news}")


@contextmanager
def open_logbook(folder: Path, progress: Progress) -> Iterator[Logbook]:
    console = Console(stderr=True)
    with (
        SummaryWriter(folder / "tensorboard", purge_step=progress.steps + 1) as events,
        Bar(*Bar.get_default_columns(), "{task.fields[news]}", console=console, disable=not console.is_terminal) as bar,
    ):
        yield Logbook(progress, events, bar)


def draw_curve(folder: Path, progress: Progress) -> None:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    figure.suptitle(f"{progress.settings.task}, seed {progress.settings.seed}", parse_math=False)
    for axes, name in zip(figure.subplots(1, 2), ("mean_return", "success_rate"), strict=True):
        axes.plot([point.steps for point in progress.curve], [getattr(point, name) for point in progress.curve])
        axes.set(xlabel="steps", ylabel=name.replace("_", " "))
        axes.grid(alpha=0.3)
    with replacing(folder / "curve.png") as draft:
        figure.savefig(draft, format="png", dpi=120)
