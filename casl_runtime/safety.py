"""From decisions to wheel commands, and the rules for when there must be none. It is handed the time."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping

from pydantic import Field

from casl_runtime.agent import NOT_FINITE, Agent, Step
from casl_runtime.contract import SECOND, STOP, Record, Twist

COMMAND_PERIOD_NS = SECOND // 20  # far inside a base's timeout, which is usually half a second
STOP_BURST = 5  # zeros that are sent, in case one is lost, before the topic is left to others
# Fast DDS can hold a healthy process's publishers up for 333 ms when it meets a new one, such as `ros2 topic echo`.
# These two outlast that and a command period, and still leave time to stop within half a second.
HANG_NS = 410 * SECOND // 1000  # the watchdog takes over after this long without a heartbeat
STALL_NS = 395 * SECOND // 1000  # so an agent that finds it was held up nearly that long must not carry on
PAUSE_NS = 3 * SECOND // 10  # simulated time that stands still for this long has been paused
LONGEST_RAMP_S = 0.25  # one command gains no more speed than the acceleration limits allow in this time
RESUME_AFTER_NS = SECOND
LIMITED_STEPS = (30, 300)  # the share of commands that the limits changed is of at least, and at most, so many
NOTICEABLE = 0.01  # m/s or rad/s


class DriveSettings(Record):
    max_linear_speed: float = Field(0.5, ge=0, description="The fastest that the base is told to move, in m/s")
    max_angular_speed: float = Field(1.5, ge=0, description="The fastest that the base is told to turn, in rad/s")
    max_linear_acceleration: float = Field(1.0, gt=0, description="In m/s^2. A stop ignores it")
    max_angular_acceleration: float = Field(4.0, gt=0, description="In rad/s^2. A stop ignores it")
    auto_resume: bool = Field(False, description="Arm again, unasked, once a sensor's fault has been gone for a second")
    require_watchdog: bool = Field(True, description="Drive only while a watchdog answers")


class Pilot:
    """Starts disarmed. Call `stepped` with each step, and `command` after it and every COMMAND_PERIOD_NS.

    Times are pairs: the sensors' clock, which a simulation may pause, and the steady clock. In lockstep a slow
    machine is no fault of the episode and must not change it, so memory outlasts a stop and commands are not ramped.
    """

    def __init__(
        self,
        agent: Agent,
        commands: Mapping[str, Twist],
        settings: DriveSettings,
        announce: Callable[[str], None],
        in_lockstep: bool = False,
    ) -> None:
        self._agent, self._commands, self._settings, self._announce = agent, commands, settings, announce
        self._in_lockstep = in_lockstep
        self.armed = False
        self.reason = "not yet enabled"  # why it is not armed
        self.wants_resume = False
        self._target = self._sent = STOP
        self._zeros_due = 0
        self._step_fault: str | None = None
        self._decided_ns: int | None = None
        self._last: tuple[int, int] | None = None
        self._clock_moved_ns = self._faulted_ns = 0
        self._wanted: Twist | None = None  # by the policy, at its last step while armed
        self._were_limited: deque[bool] = deque(maxlen=LIMITED_STEPS[1])
        self.outside_fault: Callable[[], str | None] = lambda: None  # a fault that is not the agent's own
        timeouts_ns = [health.timeout_ns for health in agent.fusion.health.values()]
        period_ns = agent.policy.contract.period_ns
        self._decision_timeout_ns = max(timeouts_ns, default=PAUSE_NS) + period_ns

    @property
    def is_commanding(self) -> bool:
        return self.armed or self._zeros_due > 0

    @property
    def limited_share(self) -> float | None:
        """Of the recent steps, those whose command the limits had not let through by the next."""
        count = len(self._were_limited)
        return sum(self._were_limited) / count if count >= LIMITED_STEPS[0] else None

    def enable(self, now_ns: int, steady_ns: int) -> str | None:
        """Arm, or return why not."""
        if missing := [name for name in self._agent.policy.contract.actions.names if name not in self._commands]:
            return f"no command is set for: {', '.join(missing)}; set commands.{missing[0]} to [m/s, rad/s]"
        if fault := self._check(now_ns, steady_ns):
            return fault
        if not self.armed:
            if not self._in_lockstep:  # what was heard while disarmed was not an order
                self._agent.reset()
                self._target = STOP
            self.armed, self.reason, self._zeros_due, self._wanted = True, "", 0, None
            self.start_from_rest()
            self._announce("armed")
        return None

    def start_from_rest(self) -> None:
        """The base is standing, so speed is built up afresh."""
        self._sent = STOP

    def stop(self, reason: str, may_resume: bool = False) -> None:
        """Send a stop, clear the policy's memory and disarm."""
        self.wants_resume = may_resume and (self.wants_resume or (self.armed and self._settings.auto_resume))
        self._target = self._sent = STOP
        if not self._in_lockstep:
            self._agent.reset()  # memories from before a gap would mislead
        if self.armed:
            self.armed, self.reason, self._zeros_due = False, reason, STOP_BURST
            self._announce(f"stopped and disarmed: {reason}")

    def stepped(self, step: Step, now_ns: int) -> None:
        self._decided_ns = now_ns
        self._step_fault = None if step.decision.is_finite else NOT_FINITE
        wanted = self._agent.policy.contract.actions.command(step.decision.action, self._commands)
        self._target = self._limited(wanted) if step.decision.is_finite else STOP
        if self.armed and self._wanted:
            self._were_limited.append(math.dist(self._wanted, self._sent) > NOTICEABLE)
        self._wanted = wanted

    def command(self, now_ns: int, steady_ns: int) -> Twist | None:
        """What to publish now, if anything."""
        elapsed_s = max(now_ns - self._last[0], 0) / SECOND if self._last else 0.0
        if not self._check(now_ns, steady_ns) and self.wants_resume and steady_ns - self._faulted_ns > RESUME_AFTER_NS:
            self.wants_resume = False
            self.enable(now_ns, steady_ns)
        if self.armed:
            self._sent = self._target if self._in_lockstep else self._approach(min(elapsed_s, LONGEST_RAMP_S))
            return self._sent
        if self._zeros_due:
            self._zeros_due -= 1
            return STOP
        return None

    def _check(self, now_ns: int, steady_ns: int) -> str | None:
        last_ns, last_steady_ns = self._last or (now_ns, steady_ns)
        if now_ns != last_ns or not self._last:
            self._clock_moved_ns = steady_ns
        if now_ns < last_ns and self._decided_ns is not None:  # a bag that carries the clock has looped
            self._decided_ns = min(self._decided_ns, now_ns)
        self._last = (now_ns, steady_ns)
        fault = self._step_fault or "; ".join(self._agent.fusion.faults(now_ns))
        if self.armed and not self._in_lockstep and steady_ns - last_steady_ns > STALL_NS:
            fault = f"the agent was held up for {(steady_ns - last_steady_ns) / SECOND:.2f} s"
        elif steady_ns - self._clock_moved_ns > PAUSE_NS:
            fault = "simulated time is not advancing"
        elif not fault and (self._decided_ns is None or abs(now_ns - self._decided_ns) > self._decision_timeout_ns):
            fault = "no recent decision"
        if not fault and (outside := self.outside_fault()):
            if self.is_commanding or self.wants_resume:
                self.stop(outside)
            return outside
        if fault:
            self._faulted_ns = steady_ns
            self.stop(fault, may_resume=True)
        return fault or None

    def _limited(self, twist: Twist) -> Twist:
        """Slowed as a whole, so that an arc keeps its radius."""
        x, y, turn = twist
        pairs = ((math.hypot(x, y), self._settings.max_linear_speed), (abs(turn), self._settings.max_angular_speed))
        scale = min((limit / speed for speed, limit in pairs if speed > limit), default=1.0)
        return (x * scale, y * scale, turn * scale)

    def _approach(self, elapsed_s: float) -> Twist:
        x, y, turn = self._sent
        to_x, to_y, to_turn = self._target
        linear = _reach(math.hypot(to_x - x, to_y - y), self._settings.max_linear_acceleration * elapsed_s)
        angular = _reach(abs(to_turn - turn), self._settings.max_angular_acceleration * elapsed_s)
        return (to_x - (to_x - x) * linear, to_y - (to_y - y) * linear, to_turn - (to_turn - turn) * angular)


def _reach(distance: float, allowed: float) -> float:
    """The part of a change that must be left for later."""
    return 1 - allowed / distance if distance > allowed else 0.0
