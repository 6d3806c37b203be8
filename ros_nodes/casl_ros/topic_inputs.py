"""Sensor topics as readings. Types and reliability are found from the publishers, and followed if they change."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from casl_ros.loop import NEWEST_ONLY
from casl_ros.message_classes import message_class
from casl_ros.settings import InputSettings
from casl_runtime.agent import Agent
from casl_runtime.errors import CaslError, UnknownFormatError
from casl_runtime.messages import layouts
from casl_runtime.messages.layouts import in_memory
from casl_runtime.messages.topics import distinct
from casl_runtime.sensors.base import Decoder, Sensor
from casl_runtime.sensors.readings import Reading

STREAM_DEPTH = 512  # a stream comes in bursts and must all be kept; of anything else, only the newest matters
SETTLE_S = 1.5  # discovery takes a moment, and the first camera that it finds may not be the only one


@dataclass
class SensorTopic:
    """One sensor's topic, and how it is subscribed to."""

    sensor: Sensor
    settings: InputSettings
    topic: str  # empty until one is found
    offer: tuple[str, bool] | None = None  # the type and reliability that we subscribed with
    decoder: Decoder | None = None
    subscription: Any = None
    info_subscription: Any = None
    candidates: list[str] = field(default_factory=list)
    candidates_since: float = 0.0


class TopicInputs:
    def __init__(
        self,
        node: Node,
        agent: Agent,
        settings: Mapping[str, InputSettings],
        now_ns: Callable[[], int],
        deliver: Callable[[Reading], object],
    ) -> None:
        self._node = node
        self._agent = agent
        self._now_ns = now_ns
        self._deliver = deliver
        self._feeds = []
        for name, sensor in agent.sensors.items():
            try:
                topic = settings[name].source and node.resolve_topic_name(settings[name].source)
            except (RuntimeError, ValueError) as error:
                raise CaslError(
                    f"{settings[name].source!r} is not a topic name; for a device, use source:=devices"
                ) from error
            self._feeds.append(SensorTopic(sensor, settings[name], topic))
        layouts.store()  # which is slow to build, so not later, when the robot may be moving

    def connect(self) -> None:
        """Look at the graph. Call it now and then."""
        for feed in self._feeds:
            try:
                feed.topic = feed.topic or self._discover(feed)
                self._subscribe(feed)
            except CaslError as error:
                self._agent.explain_absence(feed.sensor.name, str(error))

    def close(self) -> None:
        for feed in self._feeds:
            self._unsubscribe(feed)

    def _discover(self, feed: SensorTopic) -> str:
        """Find the one topic that fits, within our own namespace, so that a robot never steers by another's camera."""
        kind, name = feed.sensor.kind, feed.sensor.name
        inside = self._node.get_namespace().rstrip("/") + "/"
        taken = {other.topic for other in self._feeds}
        # Those that are of its kind by their type alone, with no message to look at.
        accepted = {each for each in feed.sensor.message_types if feed.sensor.content(each, lambda: None) == kind}
        found = [
            topic
            for topic, types in self._node.get_topic_names_and_types()
            if topic.startswith(inside) and accepted & set(types) and self._node.count_publishers(topic)
        ]
        candidates = [
            t for t in distinct(found) if t not in taken and not t.startswith((f"{inside}sim/", f"{inside}bag/"))
        ]
        if candidates != feed.candidates:
            feed.candidates, feed.candidates_since = candidates, time.monotonic()
        if len(candidates) == 1 and time.monotonic() - feed.candidates_since >= SETTLE_S:
            return candidates[0]
        if len(candidates) > 1:
            raise CaslError(f"several topics fit; set sensors.{name}.source to one of: {', '.join(candidates)}")
        raise CaslError(f"looking for an {kind} topic under {inside}")

    def _subscribe(self, feed: SensorTopic) -> None:
        if not (publishers := self._node.get_publishers_info_by_topic(feed.topic)):
            raise CaslError(f"nothing publishes {feed.topic}")
        # A reliable subscriber hears no best-effort publisher, and a best-effort one loses large frames.
        is_reliable = all(each.qos_profile.reliability == ReliabilityPolicy.RELIABLE for each in publishers)
        type_name = min(each.topic_type for each in publishers)
        if feed.offer != (type_name, is_reliable):
            self._unsubscribe(feed)
            decoder = feed.sensor.decoder(type_name, "cdr", feed.settings.format_hint)
            reliability = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
            qos = QoSProfile(depth=STREAM_DEPTH if feed.sensor.is_stream else NEWEST_ONLY, reliability=reliability)
            on_message = partial(self._on_message, decoder)
            feed.subscription = self._node.create_subscription(
                message_class(type_name), feed.topic, on_message, qos, raw=True
            )
            feed.offer, feed.decoder = (type_name, is_reliable), decoder
            self._agent.explain_absence(feed.sensor.name, f"nothing has come on {feed.topic}")
            self._node.get_logger().info(f"{feed.sensor.name}: {feed.topic} ({type_name}, {reliability.name.lower()})")
        if feed.decoder and not feed.info_subscription and (info := feed.decoder.info_topic(feed.topic)):
            info_topic, info_type = info
            qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
            feed.info_subscription = self._node.create_subscription(
                message_class(info_type), info_topic, feed.decoder.take_info, qos
            )

    def _unsubscribe(self, feed: SensorTopic) -> None:
        for subscription in filter(None, (feed.subscription, feed.info_subscription)):
            self._node.destroy_subscription(subscription)
        feed.offer = feed.subscription = feed.info_subscription = None

    def _on_message(self, decoder: Decoder, data: bytes) -> None:
        if reading := decoder.decode(in_memory(data), self._now_ns()):
            if isinstance(reading.value, UnknownFormatError):
                message = f"{reading.value}; wait 5 s for one, or set sensors.{reading.sensor}.rate_hz and .channels"
                reading = replace(reading, value=CaslError(message))
            self._deliver(reading)
