"""Sensor topics as readings. Types and reliability are found from the publishers, and followed if they change."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from casl_ros.loop import NEWEST_ONLY
from casl_ros.settings import InputSettings
from casl_runtime.agent import Agent
from casl_runtime.contract import AudioSensor, Sensor
from casl_runtime.errors import CaslError
from casl_runtime.messages import layouts
from casl_runtime.messages.audio import UnknownRateError
from casl_runtime.messages.decode import Decoder, distinct, in_memory, info_topic
from casl_runtime.readings import Reading

SOUND_DEPTH = 512  # sound comes in bursts and must all be kept; of anything else, only the newest matters
SETTLE_S = 1.5  # discovery takes a moment, and the first camera that it finds may not be the only one


def message_class(type_name: str) -> Any:
    package, _, name = type_name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError) as error:
        raise CaslError(f"{type_name} is not installed here; source the workspace that has {package}") from error


@dataclass
class Feed:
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
        self._node, self._agent, self._now_ns, self._deliver = node, agent, now_ns, deliver
        self._feeds = []
        for name in agent.fusion.health:
            try:
                topic = settings[name].source and node.resolve_topic_name(settings[name].source)
            except (RuntimeError, ValueError) as error:
                raise CaslError(
                    f"{settings[name].source!r} is not a topic name; for a device, use source:=devices"
                ) from error
            self._feeds.append(Feed(agent.policy.contract.sensor(name), settings[name], topic))
        layouts.store()  # which is slow to build, so not later, when the robot may be moving

    def connect(self) -> None:
        """Look at the graph. Call it now and then."""
        for feed in self._feeds:
            try:
                feed.topic = feed.topic or self._discover(feed)
                self._subscribe(feed)
            except CaslError as error:
                self._agent.fusion.health[feed.sensor.name].problem = str(error)

    def close(self) -> None:
        for feed in self._feeds:
            self._unsubscribe(feed)

    def _discover(self, feed: Feed) -> str:
        """Only within our own namespace, so that one robot never steers by another's camera."""
        kind, name = feed.sensor.kind, feed.sensor.name
        inside, taken = self._node.get_namespace().rstrip("/") + "/", {other.topic for other in self._feeds}
        accepted = set(layouts.TYPES_BY_KIND[kind]) - ({layouts.COMPRESSED_IMAGE} if kind == "audio" else set())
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

    def _subscribe(self, feed: Feed) -> None:
        if not (publishers := self._node.get_publishers_info_by_topic(feed.topic)):
            raise CaslError(f"nothing publishes {feed.topic}")
        # A reliable subscriber hears no best-effort publisher, and a best-effort one loses large frames.
        is_reliable = all(each.qos_profile.reliability == ReliabilityPolicy.RELIABLE for each in publishers)
        type_name, is_audio = min(each.topic_type for each in publishers), isinstance(feed.sensor, AudioSensor)
        if feed.offer != (type_name, is_reliable):
            self._unsubscribe(feed)
            decoder = Decoder(feed.sensor, type_name, "cdr", feed.settings.rate_hz, feed.settings.channels)
            reliability = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
            qos = QoSProfile(depth=SOUND_DEPTH if is_audio else NEWEST_ONLY, reliability=reliability)
            on_message = partial(self._on_message, decoder)
            feed.subscription = self._node.create_subscription(
                message_class(type_name), feed.topic, on_message, qos, raw=True
            )
            feed.offer, feed.decoder = (type_name, is_reliable), decoder
            self._agent.fusion.health[feed.sensor.name].problem = f"nothing has come on {feed.topic}"
            self._node.get_logger().info(f"{feed.sensor.name}: {feed.topic} ({type_name}, {reliability.name.lower()})")
        if feed.decoder and "AudioData" in type_name and not feed.info_subscription:
            qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
            feed.info_subscription = self._node.create_subscription(
                message_class(layouts.AUDIO_INFO), info_topic(feed.topic), feed.decoder.audio.take_info, qos
            )

    def _unsubscribe(self, feed: Feed) -> None:
        for subscription in filter(None, (feed.subscription, feed.info_subscription)):
            self._node.destroy_subscription(subscription)
        feed.offer = feed.subscription = feed.info_subscription = None

    def _on_message(self, decoder: Decoder, data: bytes) -> None:
        if reading := decoder.decode(in_memory(data), self._now_ns()):
            if isinstance(reading.value, UnknownRateError):
                advice = f"{reading.value}; wait 5 s for one, or set sensors.{reading.sensor}.rate_hz and .channels"
                reading = replace(reading, value=CaslError(advice))
            self._deliver(reading)
