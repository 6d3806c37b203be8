"""Writes down what the policy was given at each step."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from casl_runtime.agent import Observer, Step
from casl_runtime.policy.contract import Contract
from casl_runtime.util.files import check_output, replacing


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
