"""Plays a recording of any kind that casl reads, in real time, on the topics bag/SENSOR."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from rclpy.node import Node

from casl_ros.lockstep import DEPTH
from casl_ros.message_classes import message_class
from casl_ros.source_parameters import agent_settings, declare
from casl_ros.topic_inputs import STREAM_DEPTH
from casl_runtime.errors import CaslError
from casl_runtime.policy.file import PolicyFile
from casl_runtime.sensors.readings import Reading
from casl_runtime.sources.recording import Recording
from casl_runtime.util.process import StopRequest
from casl_runtime.util.times import SECOND

POLL_S = 0.05
PAUSE_S = 0.1  # before each time through
LINGER_S = 0.2  # for the last messages to be read


class PlayerNode(Node):
    def __init__(self, stop: StopRequest) -> None:
        super().__init__("casl_player")
        self._stop, self._agent = stop, agent_settings(self)
        self._policy = PolicyFile.read(self._agent.policy).contract
        if not (path := declare(self, "bag", "", "A bag or a video file")):
            raise CaslError("source:=bag needs a recording; add bag:=PATH")
        self._loops = declare(self, "loop", False, "Start again at the end")
        self._recording = Recording(path)
        self._sensors: dict[str, Any] = {}

    def play(self) -> None:
        wanted = set(self._policy.by_name) - set(self._agent.mute)
        for name, _, type_name, _ in self._messages():  # a first look, to learn the types
            if name not in self._sensors:
                depth = STREAM_DEPTH if self._policy.sensor(name).is_stream else DEPTH
                self._sensors[name] = self.create_publisher(message_class(type_name), f"bag/{name}", depth)
            if wanted == set(self._sensors):
                break
        else:
            raise CaslError(
                f"{self._recording.path} has no usable message for {', '.join(wanted - set(self._sensors))}"
            )
        while not all(each.get_subscription_count() for each in self._sensors.values()) and self._sleep(POLL_S):
            pass
        while self._sleep(PAUSE_S):
            self.get_logger().info(f"playing {self._recording.path}")
            offset_ns = None
            for name, time_ns, _, data in self._messages():
                offset_ns = time.monotonic_ns() - time_ns if offset_ns is None else offset_ns
                if not self._sleep((time_ns + offset_ns - time.monotonic_ns()) / SECOND):
                    return
                self._sensors[name].publish(data)
            for loss in self._recording.losses:
                self.get_logger().warning(loss)
            if not self._loops:
                self._sleep(LINGER_S)
                return

    def _messages(self) -> Iterator[tuple[str, int, str, bytes]]:
        for reading in self._readings():
            value = reading.value
            stamp_ns = reading.stamp_ns or reading.received_ns - reading.duration_ns
            try:
                if isinstance(value, CaslError):
                    raise value
                loaded = value() if callable(value) else value
                sensor = self._policy.sensor(reading.sensor)
                type_name, data = sensor.encode(loaded, max(stamp_ns, 0), reading.starts_episode)
                yield reading.sensor, reading.received_ns, type_name, data
            except CaslError as error:
                self.get_logger().warning(f"{reading.sensor}: {error}", throttle_duration_sec=5)

    def _readings(self) -> Iterator[Reading]:
        inputs = self._agent.inputs(self._policy)
        topics = {name: each.source for name, each in inputs.items() if each.source}
        formats = {name: each.format_hint for name, each in inputs.items()}
        return self._recording.readings(self._policy, self._agent.mute, topics, formats)

    def _sleep(self, seconds: float) -> bool:
        """Sleep, and return False if we have been asked to stop."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and not self._stop.is_set():
            time.sleep(min(left, POLL_S))
        return not self._stop.is_set()


def main(stop: StopRequest) -> None:
    node = PlayerNode(stop)
    node.play()
    node.destroy_node()
