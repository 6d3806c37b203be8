"""A bag's topics as a policy's sensors."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from casl_runtime.bags.bag import Bag
from casl_runtime.bags.storage import Topic
from casl_runtime.contract import SECOND, AudioSensor, Interface, Sensor, VectorSensor
from casl_runtime.errors import CaslError
from casl_runtime.messages import layouts
from casl_runtime.messages.audio import UnknownRateError
from casl_runtime.messages.decode import Decoder, content, distinct, in_memory, info_topic
from casl_runtime.messages.encode import SENSOR_PREFIX
from casl_runtime.readings import Reading
from casl_runtime.sound import Sound

Formats = Mapping[str, tuple[int, int]]  # by sensor: the rate and channels of bare PCM, or 0 where they are not known


class SensorError(CaslError):
    """The fix names `casl replay`'s options. A caller that has other settings can name its own after the problem."""

    def __init__(self, sensor: str, problem: str, fix: str) -> None:
        super().__init__(f"{problem}; {fix}")
        self.sensor, self.problem = sensor, problem


class UnchosenError(SensorError):
    pass


class BareSoundError(SensorError):
    pass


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
            raise CaslError(f"{bag.path} is empty: it holds no messages{''.join(f'; {loss}' for loss in bag.losses)}")
        taken = {name: self._named(policy.sensor(name), topic) for name, topic in named.items()}
        self.topics: dict[str, str] = {}
        self._decoders: dict[str, list[Decoder]] = {}
        for sensor in (sensor for sensor in policy.sensors if sensor.name not in muted):
            topic = taken.get(sensor.name) or self._only_fit(sensor, {topic.name for topic in taken.values()})
            taken[sensor.name], self.topics[sensor.name] = topic, topic.name
            decoder = Decoder(sensor, topic.type, _wire(topic), *formats.get(sensor.name, (0, 0)))
            self._decoders.setdefault(topic.name, []).append(decoder)
            info = bag.topics.get(info_topic(topic.name))
            if (
                isinstance(sensor, AudioSensor)
                and info
                and info.type == layouts.AUDIO_INFO
                and (first := bag.first(info.name))
            ):
                decoder.audio.take_info(layouts.deserialise(first, info.type, _wire(info)))

    def readings(self, from_ns: int) -> Iterator[Reading]:
        heard: dict[str, tuple[int, int]] = {}  # by sensor: when sound was first logged, and how much has come since
        for message in self._bag.messages(self._decoders, from_ns):
            for decoder in self._decoders[message.topic]:
                if (reading := decoder.decode(message.read, message.time_ns)) is None:
                    continue
                if isinstance(reading.value, UnknownRateError):
                    fix = "add --audio-rate HZ and --audio-channels N"
                    raise BareSoundError(reading.sensor, f"{message.topic}: {reading.value}", fix)
                if decoder.audio.assumes_mono and isinstance(reading.value, Sound):
                    first_ns, sound_ns = heard.get(reading.sensor, (message.time_ns, 0))
                    heard[reading.sensor] = (first_ns, sound_ns + reading.value.duration_ns)
                    if sound_ns > 1.7 * (message.time_ns - first_ns) > SECOND:
                        raise BareSoundError(
                            reading.sensor,
                            f"{message.topic} carries {sound_ns / (message.time_ns - first_ns):.1f} times the"
                            f" sound that one channel at {decoder.audio.rate_hz} Hz would",
                            "add --audio-channels N",
                        )
                yield reading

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
            for topic in list(topics.values())[:20]
        ]
        raise UnchosenError(
            sensor.name,
            f"{self._bag.path} has no {sensor.name}: no {sensor.kind} topic fits among"
            f" {', '.join(held)}{', ...' if len(topics) > 20 else ''}",
            f"add --mute {sensor.name} to replay without it",
        )

    def _fits(self, sensor: Sensor, topic: Topic) -> bool:
        if not topic.messages or topic.type not in layouts.TYPES_BY_KIND[sensor.kind]:
            return False
        if isinstance(sensor, VectorSensor):
            try:
                Decoder(sensor, topic.type, _wire(topic)).snapshot(in_memory(self._bag.first(topic.name) or b""))
            except CaslError:
                return False
        return _content(self._bag, topic) == sensor.kind


def _readable(bag: Bag) -> list[Topic]:
    encodings = sorted({topic.encoding for topic in bag.topics.values()})
    if encodings and not {"cdr", "ros1"} & set(encodings):
        raise CaslError(f"{bag.path} holds messages encoded as {', '.join(encodings)}; casl reads ROS's cdr and ros1")
    return sorted(bag.topics.values(), key=lambda topic: topic.name)


def _wire(topic: Topic) -> layouts.Wire:
    return "ros1" if topic.encoding == "ros1" else "cdr"


def _content(bag: Bag, topic: Topic) -> str | None:
    if topic.encoding not in ("cdr", "ros1"):
        return None
    is_picture = topic.messages and topic.type in layouts.TYPES_BY_KIND["image"]
    return content(topic.type, bag.first(topic.name) if is_picture else None, _wire(topic))
