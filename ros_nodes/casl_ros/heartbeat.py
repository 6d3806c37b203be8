"""What an agent and its watchdog say to each other. The agent beats, and the watchdog answers each beat."""

from __future__ import annotations

import json
import os
import socket
import time
import uuid
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from std_msgs.msg import String

from casl_ros.command_publisher import CommandPublisher
from casl_runtime.actuators.base import Actuator, Command
from casl_runtime.control.timing import STALL_NS
from casl_runtime.util.times import MS

HEARTBEAT_TOPIC, ANSWER_TOPIC = "casl/heartbeat", "casl/watchdog"
# On a reliable topic, one lost beat would hold back those behind it, and look like a hang.
QOS = QoSProfile(depth=8, reliability=ReliabilityPolicy.BEST_EFFORT)
# A new process of Fast DDS opens the shared-memory port of each one that it finds. If that one has been idle, the
# health check sleeps for 333 ms, and nothing is sent meanwhile. Answers that have come steadily show that it is over.
STEADY_NS, STUMBLE_NS = 600 * MS, 200 * MS


class Beat(NamedTuple):
    agent: str  # its process, its host and a mark of its own
    age_ns: int  # since it was configured
    commanding: bool
    stamp_ns: int  # on the clock that its commands carry
    actuator: dict[str, Any]  # its entry, as in a policy
    topic: str
    type_name: str
    frame_id: str
    safe_command: Command | None  # what the watchdog must send


class Answer(NamedTuple):
    agent: str
    age_ns: int  # of the beat that is answered
    reaches_base: bool  # more than an onlooker subscribes to the watchdog's stops


def packed(news: Beat | Answer) -> String:
    return String(data=json.dumps(news._asdict()))


class Heartbeat:
    """Beats for the agent. It also listens for a second agent in the namespace, of which one must give way."""

    def __init__(self, node: Node, actuator: Actuator) -> None:
        self.rival = ""  # why this agent must end, once it has given way to another
        self._node = node
        self._actuator = actuator.model_dump(exclude={"commands"})
        self._name = f"process {os.getpid()} on {socket.gethostname()} #{uuid.uuid4().hex[:6]}"
        self._born_ns = time.monotonic_ns()
        self._is_commanding = False
        self._steady_since_ns = self._answered_ns = self._reached_ns = 0
        self._rivals: set[str] = set()
        self._publisher = node.create_publisher(String, HEARTBEAT_TOPIC, QOS)
        self._subscriptions = [
            node.create_subscription(String, HEARTBEAT_TOPIC, self._on_beat, QOS),
            node.create_subscription(String, ANSWER_TOPIC, self._on_answer, QOS),
        ]

    def beat(
        self, is_commanding: bool, stamp_ns: int, commands: CommandPublisher, safe_command: Command | None
    ) -> None:
        self._is_commanding = is_commanding
        beat = Beat(
            agent=self._name,
            age_ns=self._age_ns(),
            commanding=is_commanding,
            stamp_ns=stamp_ns,
            actuator=self._actuator,
            topic=commands.topic,
            type_name=commands.type_name,
            frame_id=commands.frame_id,
            safe_command=safe_command,
        )
        self._publisher.publish(packed(beat))

    @property
    def reaches_base(self) -> bool:
        """Whether a watchdog's stop would be heard. During a second launch two answer, and one is enough."""
        return self._reached_ns > 0 and self._answered_ns - self._reached_ns <= STALL_NS

    def fault(self) -> str | None:
        """Say why the agent is unguarded, if it is."""
        if not self._answered_ns:
            return "no watchdog has answered; start one with: ros2 run casl node watchdog"
        if time.monotonic_ns() - self._answered_ns > STALL_NS:
            return "the watchdog has stopped answering"
        return None

    def unready(self, is_base_listening: bool) -> str | None:
        """Say why the agent may not arm yet, if it may not."""
        now_ns = time.monotonic_ns()
        if fault := self.fault():
            return fault
        if now_ns - self._answered_ns > STUMBLE_NS or self._answered_ns - self._steady_since_ns < STEADY_NS:
            return "the watchdog is not yet answering steadily; try again in a second"
        if is_base_listening and now_ns - self._reached_ns > STUMBLE_NS:
            return "the watchdog has not yet found the base; try again in a second"
        return None

    def close(self) -> None:
        self._node.destroy_publisher(self._publisher)
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)

    def _age_ns(self) -> int:
        return time.monotonic_ns() - self._born_ns

    def _on_answer(self, message: String) -> None:
        answer = Answer(**json.loads(message.data))
        if answer.agent != self._name:
            return
        now_ns = time.monotonic_ns()
        if max(now_ns - self._answered_ns, self._age_ns() - answer.age_ns) > STUMBLE_NS:
            self._steady_since_ns = now_ns
        self._answered_ns = now_ns
        if answer.reaches_base:
            self._reached_ns = now_ns

    def _on_beat(self, message: String) -> None:
        """Settle which of two agents stays: the one that is driving or, if both are or neither is, the older."""
        if self._name in message.data:
            return
        other = Beat(**json.loads(message.data))
        rival = f"another agent ({other.agent.partition(' #')[0]}) is running in {self._node.get_namespace()}"
        if (other.commanding, other.age_ns) > (self._is_commanding, self._age_ns()):
            self.rival = f"{rival}; end that one, or launch this one with a namespace:= of its own"
        elif other.agent not in self._rivals:
            self._rivals.add(other.agent)
            self._node.get_logger().warning(f"{rival}, and must give way to this one")
