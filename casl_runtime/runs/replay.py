"""A policy's steps over a recording: a bag or a video file."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from casl_runtime.agent import Agent, Step
from casl_runtime.errors import CaslError
from casl_runtime.policy.inference import Policy
from casl_runtime.sensors.settings import FormatHint, SensorSettings
from casl_runtime.sources.recording import Recording
from casl_runtime.util.times import SECOND

LONGEST_S = 1e9
AS_PLACED = SensorSettings(time="header", latency_s=0)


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
        if opened.is_casl_run:  # its stamps are already on one timeline
            sensors = dict.fromkeys(policy.contract.by_name, AS_PLACED) | dict(sensors or {})
        from_ns = opened.start_ns + round(start_s * SECOND) if start_s else 0
        self._until_ns = math.inf if end_s is None else opened.start_ns + round(end_s * SECOND)
        self.agent = Agent(
            policy,
            live=False,
            greedy=greedy,
            seed=seed,
            muted=muted,
            sensors=sensors,
            start_ns=opened.start_ns,
            between_ns=(from_ns or -math.inf, self._until_ns),
        )
        if not self.agent.sensors:
            raise CaslError("every sensor is muted, so there is nothing to replay")
        self.observers = self.agent.observers
        formats = dict.fromkeys(policy.contract.by_name, FormatHint(audio_rate_hz, audio_channels))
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
        if problem := self.agent.unusable():
            raise CaslError(problem)
        if not self.agent.steps and self.recording.losses:
            raise CaslError(f"too little of {self.recording.path} is intact: {'; '.join(self.recording.losses[:3])}")

    def result(self) -> dict[str, Any]:
        return {"topics": self.recording.topics, "lost": [*self.recording.losses, *self.agent.losses()]}


def check_range(start_s: float, end_s: float | None) -> None:
    if not 0 <= start_s < (LONGEST_S if end_s is None else end_s) <= LONGEST_S:
        raise CaslError("--start and --end are seconds from the start of the recording, with the start first")
