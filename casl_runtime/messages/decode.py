"""A topic's serialised messages as one sensor's readings."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from casl_runtime.contract import AudioSensor, Sensor, VectorSensor
from casl_runtime.errors import CaslError
from casl_runtime.frames import Picture, is_depth
from casl_runtime.messages import layouts
from casl_runtime.messages.audio import AudioStream
from casl_runtime.messages.encode import EPISODE_START, PCM
from casl_runtime.messages.layouts import Buffer, Wire
from casl_runtime.readings import Reading, Snapshot

Read = Callable[[int | None], Buffer]  # a message's first so many bytes, or all of them


def in_memory(data: Buffer) -> Read:
    return lambda size: memoryview(data)[:size]


class Decoder:
    def __init__(self, sensor: Sensor, type_name: str, wire: Wire = "cdr", rate_hz: int = 0, channels: int = 0) -> None:
        if type_name not in layouts.TYPES_BY_KIND[sensor.kind]:
            accepted = ", ".join(layouts.TYPES_BY_KIND[sensor.kind])
            raise CaslError(f"{sensor.name} cannot be fed from a {type_name}; it takes: {accepted}")
        self.sensor, self._type_name, self._wire = sensor, type_name, wire
        self.audio = AudioStream(rate_hz, channels)
        layouts.store(wire)  # built now, and not while a frame waits

    def decode(self, read: Read, received_ns: int) -> Reading | None:
        """Frames and vectors are not read past their header until a step uses them. None: no sound is ready yet."""
        name = self.sensor.name
        if self._type_name == layouts.TWIST:  # which has no header
            return Reading(name, partial(self.snapshot, read), received_ns)
        try:
            if not isinstance(self.sensor, AudioSensor):
                stamp_ns, frame_id = layouts.read_header(read(layouts.HEADER_BYTES), self._wire)
                value = partial(self.snapshot, read)
                return Reading(name, value, received_ns, stamp_ns, frame_id == EPISODE_START.encode())
            message = layouts.deserialise(read(None), self._type_name, self._wire)
            sound = self.audio.decode(message)
        except CaslError as error:
            return Reading(name, error, received_ns)
        head = getattr(message, "header", None)
        stamp = head.stamp if head else getattr(message, "timestamp", None)
        stamp_ns = layouts.stamp_ns(stamp) if stamp else 0
        starts_episode = bool(head and head.frame_id == EPISODE_START)
        return Reading(name, sound, received_ns, stamp_ns, starts_episode) if sound else None

    def snapshot(self, read: Read) -> Snapshot:
        message = layouts.deserialise(read(None), self._type_name, self._wire)
        if isinstance(self.sensor, VectorSensor):
            message = message.twist if self._type_name == layouts.TWIST_STAMPED else message
            return np.array([_field(message, field) for field in self.sensor.fields])
        if self._type_name == layouts.COMPRESSED_IMAGE:
            return Picture(message.data, message.format)
        shape = (message.width, message.height, message.step)
        return Picture(message.data, message.encoding, *shape, bool(message.is_bigendian))


def content(type_name: str, first: Buffer | None, wire: Wire) -> str | None:
    """What a topic carries: "image", "depth", "audio", "vector" or nothing of use. Its first message can tell more."""
    kind = next((kind for kind, types in layouts.TYPES_BY_KIND.items() if type_name in types), None)
    if kind != "image" or first is None:
        return kind
    try:
        message = layouts.deserialise(first, type_name, wire)
    except CaslError:
        return kind
    encoding = message.format if type_name == layouts.COMPRESSED_IMAGE else message.encoding
    return "audio" if encoding.startswith(PCM) else "depth" if is_depth(encoding) else kind


def distinct(topics: Iterable[str]) -> list[str]:
    """Without the copies that image_transport and audio_capture publish beside a topic. Stamped sound is better."""
    names = set(topics)
    copies = {f"{name}/{transport}" for name in names for transport in ("compressed", "compressedDepth", "zstd")}
    copies |= {name.removesuffix("_stamped") for name in names if name.endswith("_stamped")}
    return sorted(names - copies)


def info_topic(audio_topic: str) -> str:
    """Where audio_capture says what is on `audio_topic`."""
    folder, slash, _ = audio_topic.rpartition("/")
    return f"{folder}{slash}audio_info"


def _field(message: Any, field: str) -> float:
    """A path such as "angular_velocity.z". In a JointState, "position.elbow", or a name by itself for its position."""
    try:
        if not hasattr(message, "effort"):
            return float(reduce(getattr, field.split("."), message))
        quantity, _, joint = ("position", "", field) if field in message.name else field.partition(".")
        return float(getattr(message, quantity)[message.name.index(joint)])
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise CaslError(f"a {message.__msgtype__} message has no number called {field!r}") from error
