"""The live view of `casl run` in a terminal."""

from __future__ import annotations

from collections.abc import Callable

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from casl_runtime.agent import Observer, Step
from casl_runtime.cli.console import printable
from casl_runtime.policy.contract import Contract


class Dashboard(Observer):
    """It draws on a thread of its own, so a slow terminal never delays a step."""

    def __init__(self, contract: Contract, status: Callable[[], str]) -> None:
        self._contract, self._status = contract, status
        self._step: Step | None = None
        self._live = Live(console=Console(stderr=True), get_renderable=self._draw, refresh_per_second=10)
        self._live.start()

    def stepped(self, step: Step) -> None:
        self._step = step

    def close(self) -> None:
        self._live.stop()

    def _draw(self) -> Table:
        table = Table.grid(padding=(0, 2))
        if step := self._step:
            decision = step.decision
            table.add_row("step", f"{step.index}", f"{step.time_s:.1f} s, {step.latency_ms:.2f} ms to decide")
            table.add_row("action", Text(printable(step.action), "bold green"), f"option {decision.option}")
            for title, names, shares, colour in (
                ("probability", self._contract.actions.names, decision.probabilities, "green"),
                ("attention", self._contract.by_name, decision.attention, "cyan"),
            ):
                for row, (name, share) in enumerate(zip(names, shares.tolist(), strict=True)):
                    bar = ProgressBar(1.0, share if decision.is_finite else 0, 32, complete_style=colour)
                    table.add_row("" if row else title, Text(printable(name)), bar, f"{share:4.0%}")
        table.caption, table.caption_justify = Text(printable(self._status())), "left"
        return table
