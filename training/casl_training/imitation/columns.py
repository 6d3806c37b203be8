"""One sensor's inputs at each step of a recording. They stay on disk, and are read a few steps at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from casl_runtime.sensors.base import Sensor


class Column(ABC):
    changes_at_rest = False  # it goes on changing while the robot stands still

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """Return [step, ...]."""

    def varied(self, start: int, stop: int, random: np.random.Generator, draws: np.ndarray) -> np.ndarray:
        """Return those steps as they might have been. The draws, in -1..1, last for some seconds."""
        return self.read(start, stop)


def read_rows(file: Path, like: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return some rows of a file that holds nothing but arrays like that one."""
    return np.fromfile(file, like.dtype, (stop - start) * like.size, offset=start * like.nbytes).reshape(
        -1, *like.shape
    )


@dataclass(frozen=True, eq=False)
class Snapshots(Column):
    """A file with each step's input."""

    sensor: Sensor
    file: Path
    steps: int

    def read(self, start: int, stop: int) -> np.ndarray:
        return read_rows(self.file, self.sensor.blank(), start, stop)

    def varied(self, start: int, stop: int, random: np.random.Generator, draws: np.ndarray) -> np.ndarray:
        return self.sensor.augment(random, self.read(start, stop), np.tile(draws, (stop - start, 1)))


@dataclass(frozen=True, eq=False)
class Windows(Snapshots):
    """A file with a stream's samples, once each, though the steps' windows overlap."""

    ends: np.ndarray  # of each step's window
    changes_at_rest = True

    def read(self, start: int, stop: int) -> np.ndarray:
        size, ends = len(self.sensor.blank()), self.ends[start:stop]
        first = ends[0] - size
        samples = self.samples(first, ends[-1])
        return np.stack([samples[end - size : end] for end in ends - first])

    def samples(self, start: int, stop: int) -> np.ndarray:
        """Return [sample, channel], with silence before the file's start and after its end."""
        within = np.clip((start, stop), 0, self.ends[-1]).tolist()
        found = read_rows(self.file, self.sensor.blank()[0], *within)
        before = min(max(-start, 0), stop - start)
        return np.pad(found, ((before, stop - start - before - len(found)), (0, 0)))


class WindowWriter:
    """Writes of each window only what the one before did not hold."""

    def __init__(self, file: BinaryIO) -> None:
        self.ends: list[int] = []
        self._file = file
        self._last: tuple[np.ndarray, int] | None = None

    def add(self, window: np.ndarray, end: int) -> None:
        """`end` is the number, in the stream, of the sample after the window."""
        fresh = len(window)
        if self._last:
            last_window, last_end = self._last
            ahead = end - last_end
            if 0 <= ahead < len(window) and np.array_equal(last_window[ahead:], window[: len(window) - ahead]):
                fresh = ahead
        self._file.write(window[len(window) - fresh :].tobytes())
        self.ends.append(fresh + (self.ends[-1] if self.ends else 0))
        self._last = window, end
