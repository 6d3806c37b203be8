"""A policy's steps over a recording: a bag or a video file."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from casl_runtime.agent import Agent, Step
from casl_runtime.bags.bag import Bag, is_bag
from casl_runtime.contract import SECOND, Interface
from casl_runtime.errors import CaslError
from casl_runtime.messages.encode import RUN_TOPIC
from casl_runtime.policy import Policy
from casl_runtime.readings import Reading, SensorSettings
from casl_runtime.sources import bagged, retime

AS_PLACED = SensorSettings(time="header", latency_s=0)


class Recording:
    """A bag or a video file. It is streamed, and never changed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if not (self.path.is_file() or self.path.is_dir()):
            raise CaslError(f"there is no recording at {self.path}")
        if is_bag(self.path):
            self.source: Any = Bag(self.path)
        else:
            from casl_runtime.sources.video import Video

            self.source = Video(self.path)
        self.start_ns: int = self.source.start_ns
        self.duration_ns: int = self.source.duration_ns
        self.losses: list[str] = self.source.losses  # it grows as damage is met
        self.topics: dict[str, str] = {}  # by sensor, once `readings` has chosen them
        self.is_casls = isinstance(self.source, Bag) and RUN_TOPIC in self.source.topics

    def describe(self) -> dict[str, Any]:
        facts = bagged.describe(self.source) if isinstance(self.source, Bag) else self.source.describe()
        return facts | {"lost": self.losses}

    def readings(
        self,
        policy: Interface,
        muted: Collection[str] = (),
        topics: Mapping[str, str] | None = None,
        formats: bagged.Formats | None = None,
        from_ns: int = 0,
    ) -> Iterator[Reading]:
        if not isinstance(self.source, Bag):
            if topics:
                raise CaslError(f"{self.path} is a video file, which has no topics; leave out --topic")
            return self.source.readings(policy, muted, from_ns)
        open_sensors = partial(bagged.BagSensors, self.source, policy, muted, topics or {}, formats or {})
        sensors = open_sensors()
        self.topics = sensors.topics
        leader = min(self.topics, key=lambda name: policy.sensor(name).kind != "image", default=None)
        if leader and not self.is_casls and (pace := retime.pace(open_sensors().readings(0), leader)):
            self.duration_ns = round(max(self.source.duration_ns, 1) * pace)  # an estimate, for progress bars
            return retime.retimed(sensors.readings(0), leader, self.start_ns)
        return sensors.readings(from_ns)


class Replay:
    """Iterate over it, once, for the steps. `start_s` and `end_s` count from the start of the recording."""

    LEAD_NS = SECOND  # read this much either side, so that the first and last steps have their sound

    def __init__(
        self,
        policy: Policy,
        recording: str | os.PathLike[str],
        *,
        topics: Mapping[str, str] | None = None,
        muted: Collection[str] = (),
        sensors: Mapping[str, SensorSettings] | None = None,
        audio_rate_hz: int = 0,
        audio_channels: int = 0,
        start_s: float = 0.0,
        end_s: float | None = None,
        greedy: bool = True,
        seed: int = 0,
    ) -> None:
        self.recording = opened = Recording(recording)
        check_range(start_s, end_s)
        if opened.is_casls:  # its stamps are already on one timeline
            sensors = dict.fromkeys(policy.contract.by_name, AS_PLACED) | dict(sensors or {})
        self.agent = Agent(
            policy, live=False, greedy=greedy, seed=seed, muted=muted, sensors=sensors, start_ns=opened.start_ns
        )
        if not self.agent.fusion.health:
            raise CaslError("every sensor is muted, so there is nothing to replay")
        self.observers = self.agent.observers
        from_ns = opened.start_ns + round(start_s * SECOND) if start_s else 0
        self._until_ns = float("inf") if end_s is None else opened.start_ns + round(end_s * SECOND)
        self.agent.fusion.between_ns = (from_ns or float("-inf"), self._until_ns)
        formats = dict.fromkeys(policy.contract.by_name, (audio_rate_hz, audio_channels))
        self._readings = opened.readings(policy.contract, muted, topics, formats, max(from_ns - self.LEAD_NS, 0))
        if start_s * SECOND > opened.duration_ns > 0:
            raise CaslError(
                f"--start {start_s:g} is past the end of the recording ({opened.duration_ns / SECOND:.1f} s)"
            )

    def __iter__(self) -> Iterator[Step]:
        for reading in self._readings:
            yield from self.agent.feed(reading)
            if reading.received_ns > self._until_ns + self.LEAD_NS:
                break
        yield from self.agent.finish()
        for name, health in self.agent.fusion.health.items():
            if health.dropped and not health.used:
                raise CaslError(f"no reading of {name} could be used: {health.problem}")
        if not self.agent.steps and self.recording.losses:
            raise CaslError(f"too little of {self.recording.path} is intact: {'; '.join(self.recording.losses[:3])}")

    def result(self) -> dict[str, Any]:
        return {"topics": self.recording.topics, "lost": [*self.recording.losses, *self.agent.fusion.dropped()]}


def check_range(start_s: float, end_s: float | None) -> None:
    if not 0 <= start_s < (1e9 if end_s is None else end_s) <= 1e9:
        raise CaslError("--start and --end are seconds from the start of the recording, with the start first")
