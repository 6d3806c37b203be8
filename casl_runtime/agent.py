"""The agent: readings in, steps out. It owns no thread, clock or socket, so a replay is exact."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from casl_runtime.contract import SECOND
from casl_runtime.fusion import Fusion, Moment
from casl_runtime.policy import Decision, Policy
from casl_runtime.readings import Reading, SensorSettings, as_trained
from casl_runtime.sound import Sound

NOT_FINITE = "policy output not finite"


@dataclass(slots=True)
class Step:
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

    def heard(self, sensor: str, sound: Sound, start_ns: int, restart: bool) -> None:
        pass

    def stepped(self, step: Step) -> None:
        pass

    def close(self) -> None:
        pass


class Agent:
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
    ) -> None:
        self.policy, self.greedy, self.seed, self.muted = policy, greedy, seed, tuple(muted)
        settings = as_trained(policy.contract, sensors or {}, SensorSettings)
        self.fusion = Fusion(policy.contract, live, muted, settings, self._tell_heard)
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
        self.fusion.add(reading)
        return self._decide_all(self.fusion.due(reading.received_ns), began)

    def tick(self, now_ns: int) -> list[Step]:
        """Let time pass. This paces a policy that has no camera."""
        return self._decide_all(self.fusion.due(now_ns), time.perf_counter())

    def finish(self) -> list[Step]:
        """The recording is over: make the steps that were reading ahead."""
        return self._decide_all(self.fusion.finish(), time.perf_counter())

    def lockstep(self, readings: Iterable[Reading], time_ns: int) -> Step | None:
        """Exactly one step, on a simulator's whole observation. None if its frame is malformed."""
        began = time.perf_counter()
        for reading in readings:
            self.fusion.add(reading)
        if self._start_ns is None:
            self._start_ns = self.fusion.earliest_ns = time_ns
        moment = self.fusion.now(time_ns)
        return self.decide(moment, began=began) if moment else None

    def decide(self, moment: Moment, forced_option: int = -1, began: float | None = None) -> Step:
        began = began or time.perf_counter()
        if not self.steps:
            starts = (self._start_ns, self.fusion.earliest_ns, moment.time_ns)
            self._start_ns = min(start for start in starts if start is not None)
        reset, self._is_blank = self._is_blank or moment.restart, False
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

    def _decide_all(self, moments: Iterator[Moment], began: float) -> list[Step]:
        steps = []
        for moment in moments:
            steps.append(self.decide(moment, began=began))
            began = time.perf_counter()
        return steps

    def _tell_heard(self, sensor: str, sound: Sound, start_ns: int, restart: bool) -> None:
        for observer in self.observers:
            observer.heard(sensor, sound, start_ns, restart)
