"""Stops the base if an agent hangs or dies while commanding it. Each heartbeat says what to send, and where."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_msgs.msg import String

from casl_ros.command_publisher import CommandPublisher
from casl_ros.heartbeat import ANSWER_TOPIC, HEARTBEAT_TOPIC, QOS, Answer, Beat, packed
from casl_runtime.actuators.base import Actuator
from casl_runtime.control.timing import COMMAND_PERIOD_NS, HANG_NS, STOP_BURST
from casl_runtime.util.process import StopRequest
from casl_runtime.util.times import MS, SECOND

LONGEST_WAIT_NS = 100 * MS  # after which signals are looked at
FORGET_NS = 10 * SECOND  # an agent that has been silent for so long is gone
SEE_OFF_NS = 3 * HANG_NS


@dataclass
class WatchedAgent:
    """One agent, as it was last heard."""

    beat: Beat
    heard_ns: int
    is_overruled: bool = False  # its base was stopped. It gets no answer until it has disarmed, which makes it disarm

    @property
    def is_driving(self) -> bool:
        return self.beat.commanding and not self.is_overruled

    @property
    def silent_ns(self) -> int:
        return time.monotonic_ns() - self.heard_ns


class WatchdogNode(Node):
    """It keeps each agent's heartbeats apart, so that an idle one cannot hide the silence of one that drives."""

    def __init__(self) -> None:
        # It has no parameters, and their services would be most of the work of each wait.
        super().__init__("casl_watchdog", start_parameter_services=False)
        self._is_leaving = False
        self._agents: dict[str, WatchedAgent] = {}
        self._commands: dict[str, CommandPublisher] = {}  # by topic
        self._answers = self.create_publisher(String, ANSWER_TOPIC, QOS)
        self.create_subscription(String, HEARTBEAT_TOPIC, self._on_beat, QOS)
        self._spinner = SingleThreadedExecutor()
        self._spinner.add_node(self)

    def watch(self) -> None:
        """Wait for a beat or for one to be overdue, and stop the base of any agent that has hung."""
        wait_ns = min([LONGEST_WAIT_NS, *(HANG_NS - agent.silent_ns for agent in self._driving())])
        self._spinner.spin_once(max(wait_ns, 0) / SECOND)
        # It may be this process that is held up, at any line. So the time is read once, before the beats are taken.
        overdue_ns = time.monotonic_ns() - HANG_NS
        if any(agent.heard_ns < overdue_ns for agent in self._driving()):
            self._take_waiting_beats()
        for name, agent in list(self._agents.items()):
            if agent.is_driving and agent.heard_ns < overdue_ns:
                self._stop_base(agent)
            elif agent.silent_ns > FORGET_NS:
                del self._agents[name]

    def see_off(self) -> None:
        """Answer no more, and stay until the agent has stopped the base or has failed to.

        One that still drives on after that has another watchdog.
        """
        self._is_leaving = True
        deadline_ns = time.monotonic_ns() + SEE_OFF_NS
        self._take_waiting_beats()  # the agent may only just have armed
        while self._driving() and time.monotonic_ns() < deadline_ns:
            self.watch()
        self._is_leaving = False

    def _driving(self) -> list[WatchedAgent]:
        return [agent for agent in self._agents.values() if agent.is_driving]

    def _take_waiting_beats(self) -> None:
        for _ in range(QOS.depth):
            self._spinner.spin_once(0)

    def _stop_base(self, agent: WatchedAgent) -> None:
        agent.is_overruled = True
        beat = agent.beat
        if beat.safe_command is None:  # it has been sent nothing
            return
        commands = self._commands[beat.topic]
        for sent in range(STOP_BURST):
            commands.send(tuple(beat.safe_command), beat.stamp_ns + agent.silent_ns)
            if not sent:
                self.get_logger().error(f"the agent has hung or died; sent a stop on {commands.topic}")
            time.sleep(COMMAND_PERIOD_NS / SECOND)

    def _on_beat(self, message: String) -> None:
        beat = Beat(**json.loads(message.data))
        known = self._agents.get(beat.agent)
        is_overruled = bool(known and known.is_overruled and beat.commanding)
        self._agents[beat.agent] = WatchedAgent(beat, time.monotonic_ns(), is_overruled)
        commands = self._connect(beat)
        if commands and not (is_overruled or self._is_leaving):
            self._answers.publish(packed(Answer(beat.agent, beat.age_ns, commands.reaches_base())))

    def _connect(self, beat: Beat) -> CommandPublisher | None:
        """Open the agent's topic, long before the stop is needed.

        A topic has one type, which an idle agent may not take from a driving one.
        """
        if commands := self._commands.get(beat.topic):
            if (commands.type_name, commands.frame_id) == (beat.type_name, beat.frame_id):
                return commands
            if self._driving() and not beat.commanding:
                return None
            commands.close()
        commands = CommandPublisher(self, Actuator.parse(beat.actuator), beat.topic, beat.type_name, beat.frame_id)
        self._commands[beat.topic] = commands
        return commands


def main(stop: StopRequest) -> None:
    Actuator.kinds()  # imported now, and not while an agent waits for an answer
    node = WatchdogNode()
    while not stop.is_set():
        node.watch()
        if stop.is_suspending:
            node.see_off()
            stop.suspend()
    node.see_off()
    node.destroy_node()
