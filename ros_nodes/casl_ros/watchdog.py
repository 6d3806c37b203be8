"""Stops the base if the agent hangs or dies while commanding it. Each heartbeat says where commands go."""

from __future__ import annotations

import json
import time
from typing import Any

from rclpy.node import Node
from std_msgs.msg import String
from std_srvs.srv import SetBool

from casl_ros.loop import Loop
from casl_ros.wheels import ENABLE_SERVICE, HEARTBEAT_QOS, HEARTBEAT_TOPIC, Wheels
from casl_runtime.contract import SECOND
from casl_runtime.process import StopRequest
from casl_runtime.safety import COMMAND_PERIOD_NS, HANG_NS, STOP, STOP_BURST


class Watchdog(Node):
    def __init__(self) -> None:
        super().__init__("casl_watchdog")
        self._wheels: Wheels | None = None
        self._where: dict[str, Any] = {}
        self.is_on_guard = False
        self._heard_ns = self._stamp_ns = 0
        self._enable = self.create_client(SetBool, ENABLE_SERVICE)
        self.create_subscription(String, HEARTBEAT_TOPIC, self._on_heartbeat, HEARTBEAT_QOS)

    def tick(self) -> None:
        if self.is_on_guard and time.monotonic_ns() - self._heard_ns > HANG_NS:
            self.stop_base("the agent has hung or died")

    def stop_base(self, reason: str) -> None:
        assert self._wheels
        self.is_on_guard = False
        for sent in range(STOP_BURST):
            self._wheels.send(STOP, self._stamp_ns + time.monotonic_ns() - self._heard_ns)
            if not sent:  # if it was only the heartbeat that failed, the agent must not drive on either
                self._enable.remove_pending_request(self._enable.call_async(SetBool.Request(data=False)))
                self.get_logger().error(f"{reason}; sent a stop on {self._wheels.topic}")
            time.sleep(COMMAND_PERIOD_NS / SECOND)

    def _on_heartbeat(self, message: String) -> None:
        beat = json.loads(message.data)
        if beat["wheels"] != self._where:  # connect now, long before the stop is needed
            if self._wheels:
                self._wheels.close()
            self._wheels, self._where = Wheels(self, **beat["wheels"]), beat["wheels"]
        self.is_on_guard, self._stamp_ns, self._heard_ns = beat["commanding"], beat["stamp_ns"], time.monotonic_ns()


def main(stop: StopRequest) -> None:
    node = Watchdog()
    loop = Loop(node, COMMAND_PERIOD_NS // 2, node.tick)
    while not stop.is_set():
        loop.once()
    # Ctrl-C reaches both at once. Stay until the agent has stopped the base itself, or has failed to.
    deadline_ns = time.monotonic_ns() + HANG_NS
    while node.is_on_guard and time.monotonic_ns() < deadline_ns:
        loop.once()
    if node.is_on_guard:
        node.stop_base("the watchdog is exiting while the agent drives")
    node.destroy_node()
