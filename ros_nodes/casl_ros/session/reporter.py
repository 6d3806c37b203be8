"""Publishes the agent's decisions and its diagnostics."""

from __future__ import annotations

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

from casl_ros.lockstep import DECISION_TOPIC, DEPTH
from casl_runtime.agent import Step
from casl_runtime.control.decision_message import encode_decision
from casl_runtime.control.diagnostics import Diagnostics
from casl_runtime.messages import layouts
from casl_runtime.messages.diagnostics import OK, encode_statuses
from casl_runtime.policy.contract import Contract

Troubles = dict[str, tuple[int, str | None]]  # by part: how grave its trouble would be, and what that is, if any


class Reporter:
    """In lockstep every decision is published, since the simulator waits for it. Otherwise, only if it is wanted."""

    def __init__(self, node: Node, contract: Contract, in_lockstep: bool) -> None:
        self._node = node
        self._contract = contract
        self._in_lockstep = in_lockstep
        self._last_decision = b""
        self._decisions = node.create_publisher(DiagnosticArray, DECISION_TOPIC, DEPTH)
        self._statuses = node.create_publisher(DiagnosticArray, "/diagnostics", DEPTH)
        layouts.store()  # which is slow to build, so not later, when the robot may be moving

    def decision(self, step: Step, command_stamp_ns: int) -> None:
        if self._in_lockstep or self._decisions.get_subscription_count():
            stamp_ns = step.moment.stamp_ns or step.moment.time_ns
            self._last_decision = encode_decision(step, self._contract, stamp_ns, command_stamp_ns=command_stamp_ns)
            self.repeat_decision()

    def repeat_decision(self) -> None:
        self._decisions.publish(self._last_decision)

    def diagnose(self, diagnostics: Diagnostics, troubles: Troubles, now_ns: int, stamp_ns: int) -> None:
        name = self._node.get_fully_qualified_name().lstrip("/")
        parts = {part: (level, trouble) if trouble else (OK, "ok") for part, (level, trouble) in troubles.items()}
        statuses = diagnostics.statuses(name, now_ns, parts)
        self._statuses.publish(encode_statuses(stamp_ns, statuses, hardware=name))
        for change in diagnostics.changes(statuses):
            self._node.get_logger().warning(change)

    def close(self) -> None:
        self._node.destroy_publisher(self._statuses)
        self._node.destroy_publisher(self._decisions)
