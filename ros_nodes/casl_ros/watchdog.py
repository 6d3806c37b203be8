"""Stops the base if an agent hangs or dies while commanding it. Each heartbeat says where commands go."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass

from rclpy.node import Node
from std_msgs.msg import String

from casl_ros.heartbeat import ANSWER_TOPIC, HEARTBEAT_TOPIC, QOS, Answer, Beat, packed
from casl_ros.loop import Loop
from casl_ros.wheels import Wheels
from casl_runtime.contract import SECOND
from casl_runtime.process import StopRequest
from casl_runtime.safety import COMMAND_PERIOD_NS, HANG_NS, STOP, STOP_BURST

TICK_NS = SECOND // 50
FORGET_NS = 10 * SECOND  # an agent that has been silent for so long is gone


@dataclass
class Ward:
    """One agent, as it was last heard."""

    beat: Beat
    heard_ns: int
    is_overruled: bool = False  # its base was stopped. It gets no answer until it has disarmed, which makes it disarm

    @property
    def is_driving(self) -> bool:
        return self.beat.commanding and not self.is_overruled


class Watchdog(Node):
    """It keeps each agent's heartbeats apart, so that an idle one cannot hide the silence of one that drives."""

    def __init__(self) -> None:
        super().__init__("casl_watchdog")
        self.is_leaving = False
        self._wards: dict[str, Ward] = {}
        self._wheels: dict[str, Wheels] = {}  # by topic
        self._answers = self.create_publisher(String, ANSWER_TOPIC, QOS)
        self.create_subscription(String, HEARTBEAT_TOPIC, self._on_beat, QOS)

    @property
    def is_on_guard(self) -> bool:
        return any(ward.is_driving for ward in self._wards.values())

    def tick(self) -> None:
        for name, ward in list(self._wards.items()):
            silent_ns = time.monotonic_ns() - ward.heard_ns
            if ward.is_driving and silent_ns > HANG_NS:
                self._stop_base(ward)
            elif silent_ns > FORGET_NS:
                del self._wards[name]

    def _stop_base(self, ward: Ward) -> None:
        ward.is_overruled, wheels = True, self._wheels[ward.beat.wheels["topic"]]
        for sent in range(STOP_BURST):
            wheels.send(STOP, ward.beat.stamp_ns + time.monotonic_ns() - ward.heard_ns)
            if not sent:
                self.get_logger().error(f"the agent has hung or died; sent a stop on {wheels.topic}")
            time.sleep(COMMAND_PERIOD_NS / SECOND)

    def _on_beat(self, message: String) -> None:
        beat = Beat(**json.loads(message.data))
        known = self._wards.get(beat.agent)
        is_overruled = bool(known and known.is_overruled and beat.commanding)
        self._wards[beat.agent] = Ward(beat, time.monotonic_ns(), is_overruled)
        wheels = self._connect(beat)
        if wheels and not (is_overruled or self.is_leaving):
            self._answers.publish(packed(Answer(beat.agent, beat.age_ns, wheels.reaches_base())))

    def _connect(self, beat: Beat) -> Wheels | None:
        """Long before the stop is needed. A topic has one type, which an idle agent may not take from a driving one."""
        topic = beat.wheels["topic"]
        if wheels := self._wheels.get(topic):
            if (wheels.is_stamped, wheels.frame_id) == (beat.wheels["is_stamped"], beat.wheels["frame_id"]):
                return wheels
            if self.is_on_guard and not beat.commanding:
                return None
            wheels.close()
        self._wheels[topic] = Wheels(self, **beat.wheels)
        return self._wheels[topic]


def main(stop: StopRequest) -> None:
    node = Watchdog()
    loop = Loop(node, TICK_NS, node.tick)
    while not stop.is_set():
        loop.once()
        if stop.is_suspending:
            _see_off(node, loop)
            stop.suspend()
    _see_off(node, loop)
    node.destroy_node()


def _see_off(node: Watchdog, loop: Loop) -> None:
    """Answer no more, and stay until the agent has stopped the base or has failed to.

    One that still drives on after that has another watchdog.
    """
    node.is_leaving, deadline_ns = True, time.monotonic_ns() + 3 * HANG_NS
    loop.once(until_ns=time.monotonic_ns())  # the agent may only just have armed
    while node.is_on_guard and time.monotonic_ns() < deadline_ns:
        loop.once()
    node.is_leaving = False
