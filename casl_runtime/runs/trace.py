"""A CSV row for each step. It leaves out latency, so that the same run gives the same file."""

from __future__ import annotations

import csv
import fcntl
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from casl_runtime.agent import Observer, Step
from casl_runtime.errors import CaslError, explain
from casl_runtime.policy.contract import Contract
from casl_runtime.policy.inference import figure_names
from casl_runtime.util.files import check_output, head

FIRST_COLUMNS = ("step", "time_s", "action", "option")
BACKLOG_ROWS = 20_000
CLOSE_S = 2.0

Row = list[object]


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that starts like a formula, which a spreadsheet would otherwise run."""
    return f"'{cell}" if cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in tuple("\t\r\n") else cell


class Trace(Observer):
    """Unless it may `wait` for the disk, rows are written on a thread. If the disk fails, it ends and `complain`s."""

    def __init__(self, path: Path, contract: Contract, complain: Callable[[str], object], wait: bool = False) -> None:
        self.check(path)
        self.path, self.problem, self._complain = path, "", complain
        self._file = _claim(path)
        self._rows = csv.writer(self._file, lineterminator="\n")
        self._write([*FIRST_COLUMNS, *figure_names(contract), "reset", "faults"])
        self._backlog: queue.SimpleQueue[Row | None] = queue.SimpleQueue()
        self._put = self._write if wait else self._backlog.put
        self._thread = threading.Thread(target=self._drain, name="casl trace", daemon=True)
        self._thread.start()

    @staticmethod
    def check(path: Path) -> None:
        if not (path.is_char_device() or path.is_fifo()):  # such as /dev/stdout, where there is nothing to lose
            check_output(path, "a trace", lambda: head(path).startswith(",".join(FIRST_COLUMNS).encode()))

    def stepped(self, step: Step) -> None:
        if self._backlog.qsize() > BACKLOG_ROWS:
            self._fail("the disk has stopped taking data")
        if self.problem:
            return
        decision = step.decision
        numbers = (f"{number:.6f}" for number in decision.figures())
        choice = (step.index, f"{step.time_s:.3f}", as_text(step.action), decision.option)
        self._put([*choice, *numbers, int(step.reset), as_text("; ".join(step.faults))])

    def close(self) -> None:
        self._backlog.put(None)
        self._thread.join(CLOSE_S)
        if self._thread.is_alive():
            self._fail("the disk did not take its end in time")

    def _drain(self) -> None:
        with suppress(OSError), self._file:  # closing fails only on a row that has already been complained of
            for row in iter(self._backlog.get, None):
                self._write(row)

    def _write(self, row: Row) -> None:
        try:
            if not self.problem:
                self._rows.writerow(row)
        except OSError as error:
            self._fail(explain(error))

    def _fail(self, cause: str) -> None:
        if not self.problem:
            self.problem = f"the trace has stopped early: {cause}"
            self._complain(f"{self.path}: {self.problem}")


def _claim(path: Path) -> TextIO:
    """Open it empty, unless another run is writing it."""
    file = path.open("a", encoding="utf-8", newline="", buffering=1)
    if path.is_file():
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise CaslError(f"another run is writing {path}; choose another name") from None
        file.truncate(0)
    return file
