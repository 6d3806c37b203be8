"""Keeps an agent that armed itself, for a simulator, from moving a real base."""

from __future__ import annotations

from rclpy.node import Node

from casl_ros.command_publisher import CommandPublisher
from casl_ros.lockstep import SIMULATOR_NODE


class SimulatorInterlock:
    """While it `is_engaged`, the agent arms itself, and may move only if the simulator is all that listens."""

    def __init__(self, node: Node, is_engaged: bool) -> None:
        self.is_engaged = is_engaged  # until a person enables or stops the agent
        self._log = node.get_logger()
        self._strangers: set[str] = set()

    def allows_motion(self, commands: CommandPublisher) -> bool:
        if not self.is_engaged:
            return True
        listeners = commands.listeners()
        strangers = listeners - {SIMULATOR_NODE}
        if strangers - self._strangers and SIMULATOR_NODE in listeners:
            self._strangers |= strangers
            self._log.warning(
                f"{', '.join(sorted(strangers))} also listens on {commands.topic}, and may be a real base, so only"
                " stops are sent; to drive all the same, call casl/enable"
            )
        return listeners == {SIMULATOR_NODE}
