"""How a running agent is doing, in the shape of ROS's /diagnostics."""

from __future__ import annotations

from collections import deque

from casl_runtime.agent import Agent, Observer, Step
from casl_runtime.contract import SECOND
from casl_runtime.messages.encode import ERROR, OK, WARN, Status
from casl_runtime.outputs import percentiles
from casl_runtime.safety import Pilot


class Diagnostics(Observer):
    def __init__(self, agent: Agent, pilot: Pilot) -> None:
        self._agent, self._pilot = agent, pilot
        self._latencies_ms: deque[float] = deque(maxlen=300)
        self._dropped: dict[str, int] = {}
        self._told: dict[str, str] = {}
        self._reports = 0

    def stepped(self, step: Step) -> None:
        self._latencies_ms.append(step.latency_ms)

    def statuses(self, node: str, now_ns: int, recording_problem: str | None) -> list[Status]:
        """The agent's first, then each sensor's, then the recording's if there is one."""
        agent, pilot = self._agent, self._pilot
        figures = {"armed": pilot.armed, "provider": agent.policy.provider, "steps": agent.steps}
        latency = {f"latency_ms.{name}": figure for name, figure in percentiles(self._latencies_ms).items()}
        state = (OK, "armed") if pilot.armed else (WARN, f"disarmed: {pilot.reason}")
        statuses: list[Status] = [(f"{node}: agent", *state, figures | latency)]
        for name, health in agent.fusion.health.items():
            state = (OK, "ok")
            if fault := health.fault(now_ns):
                state = (ERROR, fault)
            elif health.dropped > self._dropped.get(name, 0):
                state = (WARN, f"{name} sent a malformed reading, which was dropped: {health.problem}")
            self._dropped[name] = health.dropped
            age_s = health.age_s(now_ns)
            values = {
                "rate_hz": round(health.rate_hz(now_ns), 2),
                "age_s": "never" if age_s is None else round(age_s, 3),
                "dropped": health.dropped,
                "last_problem": health.problem if health.dropped else "",
                "stamp_offset_s": round(agent.fusion.clocks[name].stamp_offset_ns / SECOND, 4),
            }
            statuses.append((f"{node}: {name}", *state, values))
        if recording_problem is not None:
            statuses.append((f"{node}: recording", ERROR if recording_problem else OK, recording_problem or "ok", {}))
        return statuses

    def changes(self, statuses: list[Status]) -> list[str]:
        """The troubles that are new since the last call. The first few seconds' are only start-up."""
        self._reports += 1
        if self._reports <= 3:
            return []
        troubles = {name: message for name, level, message, _ in statuses[1:] if level != OK}
        told, self._told = self._told, troubles
        return [message for name, message in troubles.items() if told.get(name) != message]
