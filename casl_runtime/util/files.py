"""Writing files without losing any: not by a crash, and not by a mistyped name."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from casl_runtime.errors import CaslError


def check_output(path: Path, kind: str, is_that_kind: Callable[[], bool]) -> None:
    """An output may replace an empty file or an earlier output of its own kind, and nothing else."""
    if path.is_dir() or not path.parent.is_dir():
        problem = "it is a folder" if path.is_dir() else "its folder does not exist"
        raise CaslError(f"{path} cannot be written: {problem}")
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_that_kind())):
        raise CaslError(f"writing {path} would overwrite a file that is not {kind}; choose another name, or delete it")


def head(path: Path, size: int = 1024) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which becomes `path` only if the block succeeds."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
