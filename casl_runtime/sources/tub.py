"""A Donkeycar tub, as readings: its pictures, and the driver's steering and throttle as a twist."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from casl_runtime.actuators.wheels import TWIST_FIELDS
from casl_runtime.errors import CaslError, explain
from casl_runtime.media.pixels import Picture
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.readings import Reading
from casl_runtime.util.times import MS, SECOND

MANIFEST = "manifest.json"
PICTURE, ANGLE, THROTTLE, MODE = "cam/image_array", "user/angle", "user/throttle", "user/mode"
START_NS = 1_000_000_000 * SECOND  # a car often has no clock, so its dates mean nothing
LOOP_NS = 50 * MS  # Donkeycar's default loop
SHORTEST_LOOP_NS = 12 * MS  # records that are closer were stamped as the tub was converted, and not as it was driven
BREAK_NS = 2 * SECOND  # stands for a longer pause, or for a clock that went back


class TubFrame(NamedTuple):
    time_ns: int
    file: Path
    twist: tuple[float, float, float]  # NaN if no person was driving


def is_tub(path: Path) -> bool:
    return path.name == MANIFEST or (path / MANIFEST).is_file()


def tub_files(path: Path) -> list[Path]:
    """Return what changes whenever the tub does."""
    folder = path.parent if path.name == MANIFEST else path
    return [folder / MANIFEST, *folder.glob("*.catalog"), *folder.glob("images")]


class Tub:
    """The folder that Donkeycar 4 and later write. Its throttle is `forward`, and its steering `turn`.

    Donkeycar steers right with a positive angle, and a twist turns left, so the sign changes. Neither is scaled.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.parent if path.name == MANIFEST else path
        self.start_ns = START_NS
        self.losses: list[str] = []
        records = self._records()
        if not records:
            raise CaslError("; ".join([f"{self.path} has no record that is not deleted", *self.losses]))
        indices, stamps_ms = np.array([(record["_index"], record["_timestamp_ms"]) for record in records]).T
        gaps_ns = np.diff(stamps_ms) * MS
        usual_ns = np.median(gaps_ns) if len(gaps_ns) else 0
        if usual_ns < SHORTEST_LOOP_NS:
            gaps_ns, usual_ns = np.diff(indices) * LOOP_NS, LOOP_NS
        gaps_ns = np.where(gaps_ns < 0, BREAK_NS, gaps_ns.clip(1, BREAK_NS))
        times_ns = START_NS + np.append(0, gaps_ns.cumsum()).astype(int)
        self.rate_hz = max(round(SECOND / usual_ns), 1)
        self.duration_ns = int(times_ns[-1]) - START_NS
        self.frames = [
            TubFrame(time_ns, self.path / "images" / Path(record[PICTURE]).name, _twist(record))
            for time_ns, record in zip(times_ns.tolist(), records, strict=True)
        ]

    def describe(self) -> dict[str, Any]:
        topics = [(PICTURE, "JPEG"), (ANGLE, "float"), (THROTTLE, "float")]
        return {
            "format": "Donkeycar tub",
            "duration_s": self.duration_ns / SECOND,
            "messages": len(self.frames) * len(topics),
            "topics": [{"name": name, "type": kind, "messages": len(self.frames)} for name, kind in topics],
        }

    def readings(self, policy: Interface, muted: Collection[str], from_ns: int) -> Iterator[Reading]:
        sensors = [sensor for sensor in policy.sensors if sensor.name not in muted]
        cameras = [sensor.name for sensor in sensors if sensor.role == "camera"][:1]
        twists = [sensor.name for sensor in sensors if getattr(sensor, "fields", ()) == TWIST_FIELDS]
        for sensor in sensors:
            if sensor.name not in cameras + twists:
                raise CaslError(f"{self.path} is a tub, which has one camera and nothing for {sensor.name}")
        return self._read(cameras, twists, from_ns)

    def _read(self, cameras: list[str], twists: list[str], from_ns: int) -> Iterator[Reading]:
        for frame in self.frames:
            if frame.time_ns >= from_ns:
                yield from (Reading(name, partial(np.array, frame.twist), frame.time_ns) for name in twists)
                yield from (Reading(name, partial(_picture, frame.file), frame.time_ns) for name in cameras)

    def _records(self) -> list[dict[str, Any]]:
        """Return those of the catalogs that the manifest lists, less what is deleted. Other catalogs are stale."""
        try:
            inputs, _, _, _, listing = map(json.loads, (self.path / MANIFEST).read_bytes().strip().splitlines())
            catalogs, deleted = [Path(name).name for name in listing["paths"]], set(listing["deleted_indexes"])
        except (ValueError, TypeError, KeyError) as error:
            raise CaslError(f"{self.path / MANIFEST} is not a Donkeycar tub's manifest ({explain(error)})") from error
        if PICTURE not in inputs:
            raise CaslError(f"{self.path} has no {PICTURE}; its records hold: {', '.join(map(str, inputs))}")
        records = []
        corrupt: Counter[str] = Counter()
        for name in catalogs:
            if not (self.path / name).is_file():
                self.losses.append(f"{name} is missing")
                continue
            for line in filter(bytes.strip, (self.path / name).read_bytes().splitlines()):
                record = _parsed(line)
                if record is None:
                    corrupt[name] += 1
                elif record["_index"] not in deleted:
                    records.append(record)
        self.losses += [f"{name}: {count} corrupt lines were skipped" for name, count in corrupt.items()]
        return records


def _parsed(line: bytes) -> dict[str, Any] | None:
    """Return a catalog's line, or None if it is corrupt, as it is where the car lost power."""
    try:
        record = json.loads(line)
        numbers = {name: int(record[name]) for name in ("_index", "_timestamp_ms")}
        return record | numbers if isinstance(record[PICTURE], str) else None
    except (ValueError, TypeError, KeyError, OverflowError):
        return None


def _twist(record: dict[str, Any]) -> tuple[float, float, float]:
    throttle, angle = record.get(THROTTLE), record.get(ANGLE)
    if record.get(MODE, "user") == "user" and isinstance(throttle, int | float) and isinstance(angle, int | float):
        return (throttle, 0.0, -angle)
    return (math.nan, math.nan, math.nan)


def _picture(file: Path) -> Picture:
    try:
        return Picture(file.read_bytes(), "jpeg")
    except OSError as error:
        raise CaslError(f"a picture cannot be read ({error.strerror})") from error
