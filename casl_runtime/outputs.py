"""What `run` and `replay` can write down as they go: the policy's inputs and the summary."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from array import array
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from casl_runtime.agent import Observer, Step
from casl_runtime.contract import Contract
from casl_runtime.files import check_output, replacing


class Summary(Observer):
    def __init__(self) -> None:
        self._latencies_ms = array("f")
        self._actions: Counter[str] = Counter()
        self._faults: Counter[str] = Counter()

    def stepped(self, step: Step) -> None:
        self._latencies_ms.append(step.latency_ms)
        if isinstance(step.decision.action, int):
            self._actions[step.action] += 1
        for fault in step.faults:
            self._faults[fault] += 1

    def result(self) -> dict[str, Any]:
        return {
            "steps": len(self._latencies_ms),
            "latency_ms": percentiles(self._latencies_ms),
            "actions": dict(self._actions.most_common()),
            "steps_with_faults": dict(self._faults.most_common(20)),
        }


def percentiles(values: Any) -> dict[str, float | None]:
    figures = np.percentile(values, (50, 99, 100)).round(4).tolist() if len(values) else [None] * 3
    return dict(zip(("p50", "p99", "max"), figures, strict=True))


class InputDump(Observer):
    """An .npz with one array per sensor, steps first. It is gathered on disk, so its length costs no memory."""

    MARK = b"casl inputs"  # the archive's comment

    def __init__(self, path: Path, contract: Contract) -> None:
        self.check(path)
        self._path, self._steps = path, 0
        self._blanks = {sensor.name: sensor.blank() for sensor in contract.sensors}
        self._spools = {name: tempfile.TemporaryFile(dir=path.parent) for name in self._blanks}  # noqa: SIM115

    @classmethod
    def check(cls, path: Path) -> None:
        def is_dump() -> bool:
            with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
                return archive.comment == cls.MARK
            return False

        check_output(path, "a dump of inputs", is_dump)

    def stepped(self, step: Step) -> None:
        self._steps += 1
        for name, spool in self._spools.items():
            spool.write(step.moment.inputs.get(name, self._blanks[name]).tobytes())

    def close(self) -> None:
        with replacing(self._path) as draft, zipfile.ZipFile(draft, "w") as archive:
            archive.comment = self.MARK
            for name, spool in self._spools.items():
                blank = self._blanks[name]
                header = {"descr": blank.dtype.str, "fortran_order": False, "shape": (self._steps, *blank.shape)}
                with spool, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    spool.seek(0)
                    shutil.copyfileobj(spool, member)
