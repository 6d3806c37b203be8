"""Replays a casl recording on exactly the frames and samples that each step used, and compares the decisions."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from casl_runtime.agent import NOT_FINITE, Agent, Observer, Step
from casl_runtime.errors import CaslError
from casl_runtime.messages import layouts
from casl_runtime.messages.topics import DECISION_TOPIC, RUN_TOPIC, SENSOR_PREFIX
from casl_runtime.policy.actions import ContinuousActions
from casl_runtime.policy.inference import Policy, figure_names
from casl_runtime.runs.replay import check_range
from casl_runtime.runs.run_header import platform_of, read_header
from casl_runtime.sensors.base import BufferOptions
from casl_runtime.sensors.health import Health
from casl_runtime.sensors.readings import Moment
from casl_runtime.sensors.settings import SensorSettings
from casl_runtime.sources.recording import Recording

SAME_PLATFORM_TOLERANCE = 1e-4  # two processors of one kind can still round differently
OTHER_PLATFORM_TOLERANCE = 0.02
LISTED_RANGES = 100


class Verification:
    """Iterate over it, once, for the steps. One that differs says how among its faults."""

    def __init__(
        self,
        policy: Policy,
        recording: str | os.PathLike[str],
        *,
        muted: Collection[str] = (),
        tolerance: float | None = None,
        end_s: float | None = None,
    ) -> None:
        self.recording = opened = Recording(recording)
        check_range(0, end_s)
        if not opened.is_casl_run or (first := opened.source.first(RUN_TOPIC)) is None:
            raise CaslError(f"{opened.path} holds no casl run to verify; make one with --record, or leave out --verify")
        self._run = run = read_header(first, opened.path)
        self._contract, self._end_s = policy.contract, end_s
        self._is_same_policy = run.policy_sha256 == policy.sha256
        # Elsewhere, rounding could end an option a step early, and every later step would differ.
        self._follows_option = self._is_same_policy and (run.platform != platform_of(policy) or tolerance is not None)
        default = OTHER_PLATFORM_TOLERANCE if self._follows_option else SAME_PLATFORM_TOLERANCE
        self._tolerance = default if tolerance is None else tolerance
        if not 0 <= self._tolerance < 1:
            raise CaslError("--tolerance is a difference of probabilities, from 0 to below 1")
        muted = [*muted, *(name for name in run.muted if name in self._contract.by_name)]
        self.agent = Agent(policy, live=False, greedy=run.greedy, seed=run.seed, muted=muted)
        self.observers: list[Observer] = []
        self._decoders = {}
        self._buffers = {}
        for name, sensor in self.agent.sensors.items():
            recorded = run.contract.by_name.get(name)
            if recorded is None or recorded.kind != sensor.kind:
                raise CaslError(f"{opened.path} has no {sensor.kind} sensor called {name}; add --mute {name}")
            if topic := opened.source.topics.get(SENSOR_PREFIX + name):
                self._decoders[topic.name] = sensor.decoder(topic.type)
            health = Health(name, SensorSettings(), self._contract.period_ns, sensor.stuck_fault)
            self._buffers[name] = sensor.buffer(BufferOptions(health, self._tell_streamed))
        self.first_difference: dict[str, Any] | None = None
        self.differing_steps = 0
        self._ranges: list[list[int]] = []

    def __iter__(self) -> Iterator[Step]:
        for message in self.recording.source.messages([DECISION_TOPIC, *self._decoders]):
            if message.topic != DECISION_TOPIC:
                reading = self._decoders[message.topic].decode(message.read, message.time_ns)
                if reading and not isinstance(reading.value, CaslError):
                    self._buffers[reading.sensor].restore(reading)
                continue
            try:
                decision = layouts.deserialise(message.read(None), layouts.DIAGNOSTICS, "cdr")
                recorded = {pair.key: pair.value for pair in decision.status[0].values}
                if self._end_s is not None and float(recorded["time_s"]) >= self._end_s:
                    return
                step = self._step(recorded, layouts.stamp_ns(decision.header.stamp))
            except (KeyError, IndexError, ValueError) as error:
                raise CaslError(f"the record of step {self.agent.steps} is damaged") from error
            for observer in self.observers:
                observer.stepped(step)
            yield step
        if not self.agent.steps:
            raise CaslError(f"{self.recording.path} holds no step to verify")

    def result(self) -> dict[str, Any]:
        verdict = "no step differs"
        if first := self.first_difference:
            verdict = f"step {first['step']} is the first that differs: {first['reason']}"
        return {
            "ok": not first,
            "verdict": verdict,
            "first_difference": first,
            "differing_steps": self.differing_steps,
            "differing_ranges": self._ranges[:LISTED_RANGES],
            "same_policy": self._is_same_policy,
            "tolerance": self._tolerance if self._is_same_policy else None,
            "followed_recorded_option": self._follows_option,
            "lost": self.recording.losses,
        }

    def _tell_streamed(self, sensor: str, block: Any, start_ns: int, restart: bool) -> None:
        for observer in self.observers:
            observer.streamed(sensor, block, start_ns, restart)

    def _step(self, recorded: dict[str, str], time_ns: int) -> Step:
        faults = tuple(fault for fault in recorded["faults"].split("; ") if fault not in ("", NOT_FINITE))
        moment = Moment(time_ns, restart=bool(int(recorded["reset"])), faults=faults)
        reasons = self._recall(moment, recorded)
        index = int(recorded["step"])
        if index != self.agent.steps:
            reasons.append("steps before it are missing from the recording")
        option = int(recorded["option"])
        if not 0 <= option < self._run.contract.options:
            raise ValueError(option)
        step = self.agent.decide(moment, option if self._follows_option else -1)
        step = replace(step, index=index, time_s=float(recorded["time_s"]))
        reasons += self._compare(step, recorded)
        if not reasons:
            return step
        self.differing_steps += 1
        self.first_difference = self.first_difference or {
            "step": index,
            "time_s": step.time_s,
            "reason": "; ".join(reasons),
        }
        if self._ranges and self._ranges[-1][1] == index - 1:
            self._ranges[-1][1] = index
        else:
            self._ranges.append([index, index])
        return replace(step, faults=(*step.faults, f"differs: {reasons[0]}"))

    def _recall(self, moment: Moment, recorded: dict[str, str]) -> list[str]:
        """Fill in the moment. Returns what is wrong with the readings."""
        problems = [
            buffer.recall(moment, recorded, self._run.contract.sensor(name)) for name, buffer in self._buffers.items()
        ]
        return [problem for problem in problems if problem]

    def _compare(self, step: Step, recorded: dict[str, str]) -> list[str]:
        reasons = []
        if self._action_differs(step, recorded):
            reasons.append(f"the action is {step.action}, and was {recorded['action']}")
        if not self._is_same_policy:
            return reasons
        if step.decision.option != int(recorded["option"]):
            reasons.append(f"the option is {step.decision.option}, and was {recorded['option']}")
        keys = figure_names(self._contract)
        now = np.array(step.decision.figures())
        then = np.array([float(recorded[key]) for key in keys])
        differs = ~np.isclose(now, then, rtol=0, atol=self._tolerance, equal_nan=True)
        for title in ("value", "probability", "attention"):
            is_off = differs & np.char.startswith(keys, title)
            if is_off.any():
                reasons.append(f"{title} is off by {abs(now - then)[is_off].max():.2g}")
        return reasons

    def _action_differs(self, step: Step, recorded: dict[str, str]) -> bool:
        decision, actions = step.decision, self._contract.actions
        if isinstance(actions, ContinuousActions):
            if self._is_same_policy:  # its values are compared among its figures
                return False
            then = [float(recorded.get(f"value.{name}", "nan")) for name in actions.names]
            return not np.allclose(decision.action, then, rtol=0, atol=self._tolerance)
        if step.action == recorded["action"]:
            return False
        if not self._follows_option:
            return True
        # Within the tolerance, two actions can tie, and a sample can fall either side of a boundary.
        chances = dict(zip(actions.names, decision.probabilities, strict=True))
        lead = decision.probabilities.max() - chances.get(recorded["action"], -1)
        return bool(self._run.greedy and lead > 2 * self._tolerance)
