"""The agent's side of the simulator's topics: one whole observation in, one decision out."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from rclpy.node import Node

from casl_ros.message_classes import message_class
from casl_runtime.messages.layouts import in_memory
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.base import Decoder, Sensor
from casl_runtime.sensors.readings import Reading

DECISION_TOPIC = "casl/decision"
SIMULATOR_NODE = "casl_simulator"
DEPTH = 10


def sim_topic(sensor: Sensor) -> tuple[str, str]:
    """Return the name and type of a sensor's topic."""
    return f"sim/{sensor.name}", sensor.usual_type


class SimInputs:
    """Calls `step` once for each observation, and `repeat` if the simulator, having missed the answer, asks again."""

    def __init__(
        self,
        node: Node,
        policy: Interface,
        step: Callable[[list[Reading], int], bool],
        repeat: Callable[[], None],
    ) -> None:
        self._node = node
        self._step = step
        self._repeat = repeat
        self._readings: dict[str, Reading] = {}
        self._time_ns = self._arrived_ns = 0
        self._subscriptions = []
        for sensor in policy.sensors:
            topic, type_name = sim_topic(sensor)
            on_message = partial(self._on_message, sensor.decoder(type_name))
            self._subscriptions.append(
                node.create_subscription(message_class(type_name), topic, on_message, DEPTH, raw=True)
            )

    def now_ns(self) -> int:
        """Return the simulator's time. It runs on between observations, so that a dead simulator goes stale."""
        return self._time_ns + time.monotonic_ns() - self._arrived_ns

    def close(self) -> None:
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)

    def _on_message(self, decoder: Decoder, data: bytes) -> None:
        if (reading := decoder.decode(in_memory(data), 0)) is None:
            return
        time_ns = reading.stamp_ns + reading.duration_ns
        self._readings[reading.sensor] = replace(reading, received_ns=time_ns)
        of_this_time = sum(each.received_ns == time_ns for each in self._readings.values())
        if of_this_time < len(self._subscriptions):
            return
        readings, self._readings = list(self._readings.values()), {}
        if time_ns == self._time_ns:
            self._repeat()
            return
        self._time_ns, self._arrived_ns = time_ns, time.monotonic_ns()
        if not self._step(readings, time_ns):
            self._time_ns = 0
