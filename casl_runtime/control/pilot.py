"""From decisions to commands, and the rules for when there must be none. It is handed the time."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

from casl_runtime.actuators.base import Actuator, Command
from casl_runtime.agent import NOT_FINITE, Agent, Step
from casl_runtime.control.settings import DriveSettings
from casl_runtime.control.timing import STALL_NS, STOP_BURST
from casl_runtime.util.times import MS, SECOND

PAUSE_NS = 300 * MS  # simulated time that stands still for this long has been paused
LONGEST_RAMP_S = 0.25  # one command gains no more speed than the acceleration limits allow in this time
RESUME_AFTER_NS = SECOND
# The share of commands that the limits changed is of at least, and at most, so many steps.
FEWEST_LIMITED_STEPS, MOST_LIMITED_STEPS = 30, 300
NOTICEABLE = 0.01  # a change of command, in its own units


class Pilot:
    """Arms, limits and stops an actuator. It starts disarmed.

    Call `stepped` with each step, and `command` after it and every COMMAND_PERIOD_NS. Times are pairs: the sensors'
    clock, which a simulation may pause, and the steady clock. In lockstep a slow machine is no fault of the episode and
    must not change it, so memory outlasts a stop and commands are not ramped.
    """

    def __init__(
        self,
        agent: Agent,
        actuator: Actuator,
        settings: DriveSettings,
        announce: Callable[[str], None],
        in_lockstep: bool = False,
    ) -> None:
        self.armed = False
        self.reason = "not yet enabled"  # why it is not armed
        self.wants_resume = False
        self.outside_fault: Callable[[], str | None] = lambda: None  # a fault that is not the agent's own

        self._agent = agent
        self._actions = agent.policy.contract.actions
        self._actuator = actuator
        self._limits = actuator.limits(settings)
        self._resumes = settings.auto_resume
        self._announce = announce
        self._in_lockstep = in_lockstep
        self._decision_timeout_ns = agent.longest_wait_ns

        self._sent = actuator.safe_command(None)
        self._target = self._sent
        self._wanted: Command | None = None  # by the policy, at its last step while armed
        self._stops_due = 0
        self._were_limited: deque[bool] = deque(maxlen=MOST_LIMITED_STEPS)

        self._step_fault: str | None = None
        self._decided_ns: int | None = None
        self._last_times_ns: tuple[int, int] | None = None
        self._clock_moved_ns = 0
        self._faulted_ns = 0

    @property
    def is_commanding(self) -> bool:
        return self.armed or self._stops_due > 0

    @property
    def limited_share(self) -> float | None:
        """The share of recent steps whose command the limits had not let through by the next."""
        count = len(self._were_limited)
        return sum(self._were_limited) / count if count >= FEWEST_LIMITED_STEPS else None

    def enable(self, now_ns: int, steady_ns: int) -> str | None:
        """Arm, or return why not."""
        if missing := self._actions.uncommanded(self._actuator):
            return f"no command is set for: {', '.join(missing)}; {self._actuator.how_to_command(missing[0])}"
        if fault := self._check(now_ns, steady_ns):
            return fault
        if not self.armed:
            self._sent = self._actuator.safe_command(self._sent)
            if not self._in_lockstep:  # what was heard while disarmed was not an order
                self._agent.reset()
                self._target = self._sent
            self.armed = True
            self.reason = ""
            self._stops_due = 0
            self._wanted = None
            self._announce("armed")
        return None

    def start_from(self, command: Command | None) -> None:
        """Ramp up afresh from that command, because later ones have not reached the actuator."""
        self._sent = command

    def stop(self, reason: str, may_resume: bool = False) -> None:
        """Send the safe command, clear the policy's memory and disarm."""
        self.wants_resume = may_resume and (self.wants_resume or (self.armed and self._resumes))
        self._target = self._sent = self._actuator.safe_command(self._sent)
        if not self._in_lockstep:
            self._agent.reset()  # memories from before a gap would mislead
        if self.armed:
            self.armed = False
            self.reason = reason
            self._stops_due = STOP_BURST
            self._announce(f"stopped and disarmed: {reason}")

    def stepped(self, step: Step, now_ns: int) -> None:
        self._decided_ns = now_ns
        self._step_fault = None if step.decision.is_finite else NOT_FINITE
        if self.armed and self._wanted and self._sent:
            self._were_limited.append(math.dist(self._wanted, self._sent) > NOTICEABLE)
        self._wanted = self._actions.command(step.decision.action, self._actuator)
        if self._wanted and step.decision.is_finite:
            self._target = self._limits.clip(self._wanted)
        else:
            self._target = self._actuator.safe_command(self._sent)

    def command(self, now_ns: int, steady_ns: int) -> Command | None:
        """Return what to publish now, if anything."""
        elapsed_s = max(now_ns - self._last_times_ns[0], 0) / SECOND if self._last_times_ns else 0.0
        fault = self._check(now_ns, steady_ns)
        if not fault and self.wants_resume and steady_ns - self._faulted_ns > RESUME_AFTER_NS:
            self.wants_resume = False
            self.enable(now_ns, steady_ns)
        if self.armed:
            if self._in_lockstep or self._target is None:
                self._sent = self._target
            else:
                self._sent = self._limits.approach(self._sent, self._target, min(elapsed_s, LONGEST_RAMP_S))
            return self._sent
        if self._stops_due:
            self._stops_due -= 1
            return self._actuator.safe_command(self._sent)
        return None

    def _check(self, now_ns: int, steady_ns: int) -> str | None:
        """Stop if anything is wrong, and return what."""
        if fault := self._own_fault(now_ns, steady_ns):
            self._faulted_ns = steady_ns
            self.stop(fault, may_resume=True)
            return fault
        fault = self.outside_fault()
        if fault and (self.is_commanding or self.wants_resume):
            self.stop(fault)
        return fault

    def _own_fault(self, now_ns: int, steady_ns: int) -> str | None:
        last_ns, last_steady_ns = self._last_times_ns or (now_ns, steady_ns)
        if now_ns != last_ns or not self._last_times_ns:
            self._clock_moved_ns = steady_ns
        if now_ns < last_ns and self._decided_ns is not None:  # a bag that carries the clock has looped
            self._decided_ns = min(self._decided_ns, now_ns)
        self._last_times_ns = (now_ns, steady_ns)

        held_up_ns = steady_ns - last_steady_ns
        if self.armed and not self._in_lockstep and held_up_ns > STALL_NS:
            return f"the agent was held up for {held_up_ns / SECOND:.2f} s"
        if steady_ns - self._clock_moved_ns > PAUSE_NS:
            return "simulated time is not advancing"
        if fault := self._step_fault or "; ".join(self._agent.faults(now_ns)):
            return fault
        if self._decided_ns is None or abs(now_ns - self._decided_ns) > self._decision_timeout_ns:
            return "no recent decision"
        return None
