"""A bag, a Donkeycar tub or a video file, as one kind of source."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from casl_runtime.bags.bag import Bag, is_bag
from casl_runtime.errors import CaslError
from casl_runtime.messages.topics import RUN_TOPIC
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.readings import Reading
from casl_runtime.sources import bag, retime
from casl_runtime.sources.tub import Tub, is_tub


class Recording:
    """A bag, a tub or a video file. It is streamed, and never changed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if not (self.path.is_file() or self.path.is_dir()):
            raise CaslError(f"there is no recording at {self.path}")
        if is_tub(self.path):
            self.source: Any = Tub(self.path)
        elif next(self.path.glob("record_*.json"), None):
            raise CaslError(f"{self.path} is a tub of Donkeycar 3 or before; run its convert_to_tub_v2.py on it first")
        elif is_bag(self.path):
            self.source = Bag(self.path)
        else:
            from casl_runtime.sources.video import Video

            self.source = Video(self.path)
        self.start_ns: int = self.source.start_ns
        self.duration_ns: int = self.source.duration_ns
        self.losses: list[str] = self.source.losses  # it grows as damage is met
        self.topics: dict[str, str] = {}  # by sensor, once `readings` has chosen them
        self.is_casl_run = isinstance(self.source, Bag) and RUN_TOPIC in self.source.topics

    def describe(self) -> dict[str, Any]:
        facts = bag.describe(self.source) if isinstance(self.source, Bag) else self.source.describe()
        return facts | {"lost": self.losses}

    def readings(
        self,
        policy: Interface,
        muted: Collection[str] = (),
        topics: Mapping[str, str] | None = None,
        formats: bag.Formats | None = None,
        from_ns: int = 0,
    ) -> Iterator[Reading]:
        if not isinstance(self.source, Bag):
            if topics:
                raise CaslError(f"{self.path} is not a bag, and has no topics; leave out --topic")
            return self.source.readings(policy, muted, from_ns)
        open_sensors = partial(bag.BagSensors, self.source, policy, muted, topics or {}, formats or {})
        sensors = open_sensors()
        self.topics = sensors.topics
        leader = min(self.topics, key=lambda name: not policy.sensor(name).can_pace, default=None)
        if leader and not self.is_casl_run and (pace := retime.pace(open_sensors().readings(0), leader)):
            self.duration_ns = round(max(self.source.duration_ns, 1) * pace)  # an estimate, for progress bars
            return retime.retimed(sensors.readings(0), leader, self.start_ns)
        return sensors.readings(from_ns)
