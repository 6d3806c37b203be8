"""How a running agent is doing, in the shape of ROS's /diagnostics."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

from casl_runtime.agent import Agent, Observer, Step
from casl_runtime.control.pilot import Pilot
from casl_runtime.messages.diagnostics import ERROR, OK, WARN, Status
from casl_runtime.sync.synchroniser import SensorStatus
from casl_runtime.util.statistics import percentiles
from casl_runtime.util.times import SECOND

LATENCY_STEPS = 300  # over which the latency is reported
STARTUP_REPORTS = 3
MUCH_LIMITED = 1 / 3  # of the commands
LIMITED = (
    "the speed or acceleration limits change over a third of the policy's commands, so the robot does not move as the"
    " policy expects; see limited_share in /diagnostics, and raise the limits if that is safe"
)


class Diagnostics(Observer):
    """Gathers the statuses of an agent, its pilot and its sensors."""

    def __init__(self, agent: Agent, pilot: Pilot) -> None:
        self._agent, self._pilot = agent, pilot
        self._latencies_ms: deque[float] = deque(maxlen=LATENCY_STEPS)
        self._dropped: dict[str, int] = {}
        self._told: dict[str, str] = {}
        self._reports = 0
        self._has_told_of_limits = False

    def stepped(self, step: Step) -> None:
        self._latencies_ms.append(step.latency_ms)

    def statuses(self, node: str, now_ns: int, parts: Mapping[str, tuple[int, str]]) -> list[Status]:
        """Return the agent's status, its limits' and each sensor's. `parts` has the level and message of others."""
        agent, pilot = self._agent, self._pilot
        figures = {"armed": pilot.armed, "provider": agent.policy.provider, "steps": agent.steps}
        latency = {f"latency_ms.{name}": figure for name, figure in percentiles(self._latencies_ms).items()}
        state = (OK, "armed") if pilot.armed else (WARN, f"disarmed: {pilot.reason}")
        statuses: list[Status] = [(f"{node}: agent", *state, figures | latency)]
        statuses.append((f"{node}: limits", *self._limits()))
        for name, status in agent.sensor_statuses(now_ns).items():
            statuses.append((f"{node}: {name}", *self._sensor(name, status)))
        return statuses + [(f"{node}: {name}", *state, {}) for name, state in parts.items()]

    def _sensor(self, name: str, status: SensorStatus) -> tuple[int, str, dict[str, object]]:
        has_dropped_more = status.dropped > self._dropped.get(name, 0)
        self._dropped[name] = status.dropped
        values: dict[str, object] = {
            "rate_hz": round(status.rate_hz, 2),
            "age_s": "never" if status.age_s is None else round(status.age_s, 3),
            "dropped": status.dropped,
            "last_problem": status.problem if status.dropped else "",
            "stamp_offset_s": round(status.delay_ns / SECOND, 4),
        }
        if status.fault:
            return ERROR, status.fault, values
        if has_dropped_more:
            return WARN, f"{name} sent a malformed reading, which was dropped: {status.problem}", values
        if status.doubt:
            return WARN, status.doubt, values
        return OK, "ok", values

    def _limits(self) -> tuple[int, str, dict[str, object]]:
        share = self._pilot.limited_share
        if share is None or share < MUCH_LIMITED:
            return OK, "ok", {"limited_share": round(share or 0.0, 3)}
        return WARN, LIMITED, {"limited_share": round(share, 3)}

    def changes(self, statuses: list[Status]) -> list[str]:
        """Return the troubles that are new since the last call. The first few seconds' are only start-up."""
        self._reports += 1
        if self._reports <= STARTUP_REPORTS:
            return []
        troubles = {name: message for name, level, message, _ in statuses[1:] if level != OK}
        told, self._told = self._told, troubles
        news = [message for name, message in troubles.items() if told.get(name) != message]
        if LIMITED in news and self._has_told_of_limits:  # the share may well hover round its threshold
            news.remove(LIMITED)
        self._has_told_of_limits |= LIMITED in news
        return news
