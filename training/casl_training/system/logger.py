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

from casl_runtime.sim.base import Episode
from casl_runtime.util.files import replacing
from casl_training.presets import IMITATE
from casl_training.progress import Point, Progress

POINTS = 100  # on a whole run's curve


class Logger:
    def __init__(self, folder: Path, progress: Progress, events: SummaryWriter, bar: Bar) -> None:
        self.curve = list(progress.curve)
        self._folder = folder
        self._settings = progress.settings
        self._events = events
        self._bar = bar
        self._task = bar.add_task(self._settings.task, total=self._settings.steps, completed=progress.steps, news="")
        self._measure = "return"
        if self._settings.task == IMITATE:
            self._measure = "training R2" if self._settings.network.is_pretrained else "validation R2"
        self._episodes: list[Episode] = []
        self._last = (progress.steps, progress.seconds)

    def log(self, steps: int, seconds: float, episodes: list[Episode], figures: dict[str, float]) -> None:
        """Take an update's episodes and figures. Now and then, they become a point of the curve."""
        self._bar.update(self._task, completed=steps)
        self._episodes += episodes
        last_steps, last_seconds = self._last
        total = self._settings.steps
        is_due = steps - last_steps >= total / POINTS or steps >= total
        if not self._episodes or not is_due:
            return
        returns, successes = zip(*self._episodes, strict=True)
        mean_return = np.mean(returns).item()
        success_rate = None if None in successes else np.mean(successes).item()
        speed = (steps - last_steps) / (seconds - last_seconds)
        self._episodes = []
        self._last = (steps, seconds)
        self.curve.append(Point(steps=steps, seconds=seconds, mean_return=mean_return, success_rate=success_rate))

        totals = {f"episode/{self._measure}": mean_return, "episode/success": success_rate, "speed/steps_per_s": speed}
        for name, figure in (figures | totals).items():
            if figure is not None:
                self._events.add_scalar(name, figure, steps)
        success = "" if success_rate is None else f" success {success_rate:.1%},"
        news = f"{self._measure} {mean_return:.3g},{success} {speed:,.0f} steps/s"
        self._bar.update(self._task, news=news)
        if not self._bar.console.is_terminal:
            self._bar.console.print(f"{steps:>11,} steps: {news}")

    def draw(self) -> None:
        figure = Figure(figsize=(9, 3.2), layout="constrained")
        figure.suptitle(f"{self._settings.task}, seed {self._settings.seed}", parse_math=False)
        names = ["mean_return"]
        if any(point.success_rate is not None for point in self.curve):
            names.append("success_rate")
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            axes.plot([point.steps for point in self.curve], [getattr(point, name) for point in self.curve])
            axes.set(xlabel="steps", ylabel=self._measure if name == "mean_return" else "success rate")
            axes.grid(alpha=0.3)
        with replacing(self._folder / "curve.png") as draft:
            figure.savefig(draft, format="png", dpi=120)


@contextmanager
def open_logger(folder: Path, progress: Progress, is_quiet: bool) -> Iterator[Logger]:
    console = Console(stderr=True, quiet=is_quiet)
    with (
        SummaryWriter(folder / "tensorboard", purge_step=progress.steps + 1) as events,
        Bar(*Bar.get_default_columns(), "{task.fields[news]}", console=console, disable=not console.is_terminal) as bar,
    ):
        yield Logger(folder, progress, events, bar)
