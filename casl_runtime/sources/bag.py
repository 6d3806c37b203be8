"""A bag's topics as a policy's sensors."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from casl_runtime.bags.bag import Bag
from casl_runtime.bags.storage import Topic
from casl_runtime.errors import CaslError, UnknownFormatError
from casl_runtime.messages import layouts
from casl_runtime.messages.topics import SENSOR_PREFIX, distinct
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.base import Decoder, Sensor, topic_content
from casl_runtime.sensors.readings import Reading
from casl_runtime.sensors.settings import FormatHint
from casl_runtime.util.times import SECOND

Formats = Mapping[str, tuple[int, int]]  # by sensor: the fields of a FormatHint
LISTED_TOPICS = 20


class SensorError(CaslError):
    """An error whose fix names `casl replay`'s options. Other callers can put their own fix after its problem."""

    def __init__(self, sensor: str, problem: str, fix: str) -> None:
        super().__init__(f"{problem}; {fix}")
        self.sensor, self.problem = sensor, problem


class UnchosenError(SensorError):
    """No topic fits the sensor, or several do."""


class FormatHintError(SensorError):
    """The sensor's messages cannot be read without a FormatHint."""


def describe(bag: Bag) -> dict[str, Any]:
    topics = [
        {"name": topic.name, "type": topic.type, "messages": topic.messages}
        | ({"content": kind} if (kind := _content(bag, topic)) else {})
        for topic in _readable(bag)
    ]
    messages = sum(topic.messages for topic in bag.topics.values())
    emptiness = {} if messages else {"note": "the bag is empty"}
    return {
        "format": bag.format,
        "duration_s": bag.duration_ns / SECOND,
        "messages": messages,
        "topics": topics,
    } | emptiness


class BagSensors:
    """Chooses a topic for each unmuted sensor, unless it is `named`, and decodes their messages."""

    def __init__(
        self,
        bag: Bag,
        policy: Interface,
        muted: Collection[str],
        named: Mapping[str, str],
        formats: Formats,
    ) -> None:
        self._bag = bag
        if not any(topic.messages for topic in _readable(bag)):
            raise CaslError("; ".join([f"{bag.path} is empty: it holds no messages", *bag.losses]))
        taken = {name: self._named(policy.sensor(name), topic) for name, topic in named.items()}
        self.topics: dict[str, str] = {}
        self._decoders: dict[str, list[Decoder]] = {}
        for sensor in (sensor for sensor in policy.sensors if sensor.name not in muted):
            topic = taken.get(sensor.name) or self._only_fit(sensor, {topic.name for topic in taken.values()})
            taken[sensor.name], self.topics[sensor.name] = topic, topic.name
            decoder = sensor.decoder(topic.type, _wire(topic), FormatHint(*formats.get(sensor.name, ())))
            self._decoders.setdefault(topic.name, []).append(decoder)
            self._give_info(decoder, topic)

    def readings(self, from_ns: int) -> Iterator[Reading]:
        for message in self._bag.messages(self._decoders, from_ns):
            for decoder in self._decoders[message.topic]:
                reading = decoder.decode(message.read, message.time_ns)
                if reading is None:
                    continue
                if isinstance(reading.value, UnknownFormatError):
                    fix = "add --audio-rate HZ and --audio-channels N"
                    raise FormatHintError(reading.sensor, f"{message.topic}: {reading.value}", fix)
                if problem := decoder.misreading(reading):
                    raise FormatHintError(reading.sensor, f"{message.topic} {problem}", "add --audio-channels N")
                yield reading

    def _give_info(self, decoder: Decoder, topic: Topic) -> None:
        name, type_name = decoder.info_topic(topic.name) or ("", "")
        info = self._bag.topics.get(name)
        if info and info.type == type_name and (first := self._bag.first(name)):
            decoder.take_info(layouts.deserialise(first, type_name, _wire(info)))

    def _named(self, sensor: Sensor, name: str) -> Topic:
        topics = self._bag.topics
        topic = topics.get(name) or topics.get(f"/{name}") or topics.get(name.removeprefix("/"))
        if topic and topic.messages and self._fits(sensor, topic):
            return topic
        problem = f"{self._bag.path} has no messages on {name}"
        if topic and topic.messages:
            is_depth = _content(self._bag, topic) == "depth"
            problem = f"{name} " + ("holds depth, not pictures" if is_depth else f"({topic.type}) does not fit")
        fitting = ", ".join(topic.name for topic in topics.values() if self._fits(sensor, topic)) or "none"
        raise CaslError(f"{problem}; the topics that can feed {sensor.name} are: {fitting}")

    def _only_fit(self, sensor: Sensor, taken: Collection[str]) -> Topic:
        topics = self._bag.topics
        if own := topics.get(SENSOR_PREFIX + sensor.name):
            return own
        candidates = distinct(t.name for t in topics.values() if t.name not in taken and self._fits(sensor, t))
        if len(candidates) == 1:
            return topics[candidates[0]]
        if candidates:
            problem = f"several topics could feed {sensor.name}: {', '.join(candidates)}"
            raise UnchosenError(sensor.name, problem, f"choose with --topic {sensor.name}=TOPIC")
        held = [
            f"{topic.name} ({'depth' if _content(self._bag, topic) == 'depth' else topic.type})"
            for topic in list(topics.values())[:LISTED_TOPICS]
        ]
        raise UnchosenError(
            sensor.name,
            f"{self._bag.path} has no {sensor.name}: no {sensor.kind} topic fits among"
            f" {', '.join(held)}{', ...' if len(topics) > LISTED_TOPICS else ''}",
            f"add --mute {sensor.name} to replay without it",
        )

    def _fits(self, sensor: Sensor, topic: Topic) -> bool:
        if not topic.messages or not _is_readable(topic):
            return False
        if sensor.content(topic.type, partial(_first_message, self._bag, topic)) != sensor.kind:
            return False
        decoder = sensor.decoder(topic.type, _wire(topic))
        return decoder.can_read(lambda size: (self._bag.first(topic.name) or b"")[:size])


def _readable(bag: Bag) -> list[Topic]:
    if bag.topics and not any(map(_is_readable, bag.topics.values())):
        encodings = sorted({topic.encoding for topic in bag.topics.values()})
        raise CaslError(f"{bag.path} holds messages encoded as {', '.join(encodings)}; casl reads ROS's cdr and ros1")
    return sorted(bag.topics.values(), key=lambda topic: topic.name)


def _wire(topic: Topic) -> layouts.Wire:
    return "ros1" if topic.encoding == "ros1" else "cdr"


def _is_readable(topic: Topic) -> bool:
    return topic.encoding in ("cdr", "ros1")


def _content(bag: Bag, topic: Topic) -> str | None:
    return topic_content(topic.type, partial(_first_message, bag, topic)) if _is_readable(topic) else None


def _first_message(bag: Bag, topic: Topic) -> Any:
    """Return it deserialised, or None if it has none that can be."""
    if topic.messages and (first := bag.first(topic.name)):
        with suppress(CaslError):
            return layouts.deserialise(first, topic.type, _wire(topic))
    return None
