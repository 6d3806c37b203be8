"""The agent: readings in, steps out. It owns no thread, clock or socket, so a replay is exact."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from casl_runtime.policy.inference import Decision, Policy
from casl_runtime.policy.timing import as_trained
from casl_runtime.sensors.readings import Moment, Reading
from casl_runtime.sensors.settings import SensorSettings
from casl_runtime.sync.synchroniser import ALWAYS, SensorStatus, Synchroniser
from casl_runtime.util.times import SECOND

NOT_FINITE = "policy output not finite"


@dataclass(slots=True)
class Step:
    """One decision, with what it was made from."""

    index: int
    time_s: float  # since the start of the run or recording
    action: str  # its name, or such as "forward=0.3 turn=-0.5"
    decision: Decision
    moment: Moment
    reset: bool  # the memory was cleared before this step
    faults: tuple[str, ...]
    latency_ms: float  # from having the readings to having the decision


class Observer:
    """Something that follows an agent: a trace, a recording, a report."""

    def streamed(self, sensor: str, block: Any, start_ns: int, restart: bool) -> None:
        """Take a block of a stream, such as a Sound, whether or not a step will use it."""

    def stepped(self, step: Step) -> None:
        pass

    def close(self) -> None:
        pass


class Agent:
    """A policy with its memory, behind a synchroniser. It makes no step outside `between_ns`."""

    def __init__(
        self,
        policy: Policy,
        *,
        live: bool = True,
        greedy: bool = True,
        seed: int = 0,
        muted: Collection[str] = (),
        sensors: Mapping[str, SensorSettings] | None = None,
        start_ns: int | None = None,
        between_ns: tuple[float, float] = ALWAYS,
    ) -> None:
        self.policy = policy
        self.greedy = greedy
        self.seed = seed
        self.muted = tuple(muted)
        settings = as_trained(policy.contract, sensors or {}, SensorSettings)
        self._synchroniser = Synchroniser(
            policy.contract,
            live=live,
            muted=muted,
            settings=settings,
            on_block=self._tell_streamed,
            between_ns=between_ns,
        )
        self.sensors = self._synchroniser.sensors  # those that are not muted, by name
        self.observers: list[Observer] = []
        self.steps = 0
        self._start_ns = start_ns
        self._random = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Clear the policy's memory."""
        self._state = self.policy.blank_state()
        self._is_blank = True

    def feed(self, reading: Reading) -> list[Step]:
        """Take one reading, and make the steps that are then due."""
        began = time.perf_counter()
        self._synchroniser.add(reading)
        return self._decide_all(self._synchroniser.due(reading.received_ns), began)

    def tick(self, now_ns: int) -> list[Step]:
        """Let time pass. This paces a policy that has no camera."""
        return self._decide_all(self._synchroniser.due(now_ns), time.perf_counter())

    def finish(self) -> list[Step]:
        """Make the steps that were reading ahead, because the recording is over."""
        return self._decide_all(self._synchroniser.finish(), time.perf_counter())

    def lockstep(self, readings: Iterable[Reading], time_ns: int) -> Step | None:
        """Make exactly one step, on a simulator's whole observation. Returns None if its frame is malformed."""
        began = time.perf_counter()
        for reading in readings:
            self._synchroniser.add(reading)
        if self._start_ns is None:
            self._start_ns = self._synchroniser.earliest_ns = time_ns
        moment = self._synchroniser.now(time_ns)
        return self.decide(moment, began=began) if moment else None

    def decide(self, moment: Moment, forced_option: int = -1, began: float | None = None) -> Step:
        began = began or time.perf_counter()
        if not self.steps:
            starts = (self._start_ns, self._synchroniser.earliest_ns, moment.time_ns)
            self._start_ns = min(start for start in starts if start is not None)
        reset = self._is_blank or moment.restart
        self._is_blank = False
        noise = self._random.random(self.policy.contract.noise_size, np.float32)
        decision, self._state = self.policy.step(moment.inputs, self._state, reset, noise, self.greedy, forced_option)
        faults = moment.faults
        if not decision.is_finite:
            faults += (NOT_FINITE,)
            self.reset()
        step = Step(
            index=self.steps,
            time_s=(moment.time_ns - (self._start_ns or 0)) / SECOND,
            action=self.policy.contract.actions.text(decision.action),
            decision=decision,
            moment=moment,
            reset=reset,
            faults=faults,
            latency_ms=(time.perf_counter() - began) * 1000,
        )
        self.steps += 1
        for observer in self.observers:
            observer.stepped(step)
        return step

    def faults(self, now_ns: int) -> tuple[str, ...]:
        """Return what is wrong with the sensors at that time."""
        return self._synchroniser.faults(now_ns)

    def sensor_statuses(self, now_ns: int) -> dict[str, SensorStatus]:
        return self._synchroniser.statuses(now_ns)

    def explain_absence(self, sensor: str, problem: str) -> None:
        """Take a source's word for why nothing is coming, to give with the sensor's fault."""
        self._synchroniser.explain_absence(sensor, problem)

    def losses(self) -> list[str]:
        """Describe the readings that were dropped as malformed."""
        return self._synchroniser.losses()

    def unusable(self) -> str | None:
        """Say so if every reading of some sensor was malformed."""
        return self._synchroniser.unusable()

    @property
    def longest_wait_ns(self) -> int:
        """The longest that there can be between two steps while the sensors are healthy."""
        return self._synchroniser.longest_timeout_ns + self.policy.contract.period_ns

    def _decide_all(self, moments: Iterator[Moment], began: float) -> list[Step]:
        steps = []
        for moment in moments:
            steps.append(self.decide(moment, began=began))
            began = time.perf_counter()
        return steps

    def _tell_streamed(self, sensor: str, block: Any, start_ns: int, restart: bool) -> None:
        for observer in self.observers:
            observer.streamed(sensor, block, start_ns, restart)
