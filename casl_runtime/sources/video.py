"""A video file, with its sound, as readings."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from casl_runtime.errors import CaslError
from casl_runtime.media.files import open_media
from casl_runtime.media.pixels import MAX_PIXELS, Picture, check_size
from casl_runtime.media.sound import Sound, from_av
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.readings import Reading
from casl_runtime.util.times import MS, SECOND

START_NS = 1_000_000_000 * SECOND  # a video has no date, and to ROS a time of zero means none
USUAL_FRAME_NS = 40 * MS  # for a frame with no time
ROUNDING_NS = 50 * MS  # by which a container's times can be off
MISSED_NS = 2 * SECOND  # a stream that ends this early has lost something


class Video:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.start_ns = START_NS
        self.losses: list[str] = []
        with self._open() as container:
            self._first_ns = (container.start_time or 0) * SECOND // av.time_base
            self.duration_ns = (container.duration or 0) * SECOND // av.time_base
            self._pictures = [
                stream.index
                for stream in container.streams.video
                if stream.codec_context and not stream.disposition & av.stream.Disposition.attached_pic
            ]
            self._sounds = [stream.index for stream in container.streams.audio if stream.codec_context]
            self._streams = [_describe(container.streams[index]) for index in self._pictures + self._sounds]
        if not self._streams:
            raise CaslError(f"{path} holds neither pictures nor sound")

    def describe(self) -> dict[str, Any]:
        """Describe it as a bag: its streams stand for topics, and their packets for messages."""
        with self._open() as container:
            counts = dict.fromkeys(self._pictures + self._sounds, 0)
            for packet in container.demux(*(container.streams[index] for index in counts)):
                counts[packet.stream_index] += packet.size > 0
        topics = [stream | {"messages": count} for stream, count in zip(self._streams, counts.values(), strict=True)]
        return {
            "format": "video",
            "duration_s": self.duration_ns / SECOND,
            "messages": sum(counts.values()),
            "topics": topics,
        }

    def readings(self, policy: Interface, muted: Collection[str], from_ns: int) -> Iterator[Reading]:
        unused = {"camera": list(self._pictures), "microphone": list(self._sounds)}  # by the sensor's role
        streams = []
        for sensor in (sensor for sensor in policy.sensors if sensor.name not in muted):
            if not unused.get(sensor.role):
                raise CaslError(f"{self.path} has no {sensor.kind} for {sensor.name}; add --mute {sensor.name}")
            streams.append(self._read(sensor.name, unused[sensor.role].pop(0), from_ns))
        # Each stream is read on its own, so it does not matter how the file interleaves them.
        return heapq.merge(*streams, key=lambda reading: reading.received_ns)

    def _open(self) -> av.container.InputContainer:
        try:
            return open_media(self.path)
        except av.FFmpegError as error:
            raise CaslError(f"{self.path} is neither a bag nor a video that can be read ({error.strerror})") from error

    def _read(self, sensor: str, index: int, from_ns: int) -> Iterator[Reading]:
        end_ns = run_ns = START_NS
        run_samples = 0
        for frame in self._frames(index, from_ns):
            time_ns = end_ns
            if frame.pts is not None and frame.time_base:
                time_ns = START_NS + round(frame.pts * frame.time_base * SECOND) - self._first_ns
            if isinstance(frame, av.VideoFrame):
                end_ns = time_ns + USUAL_FRAME_NS
                yield Reading(sensor, partial(_picture, frame), time_ns)
                continue
            # Containers round their times, so count samples until the two really part.
            if not run_samples or abs(time_ns - end_ns) > ROUNDING_NS:
                run_ns, run_samples = time_ns, 0
            sound = Sound(from_av(frame), frame.sample_rate)
            start_ns = run_ns + run_samples * SECOND // sound.rate_hz
            run_samples += frame.samples
            end_ns = start_ns + sound.duration_ns
            yield Reading(sensor, sound, end_ns)
        if (missing_ns := START_NS + self.duration_ns - end_ns) > MISSED_NS:
            self.losses.append(f"{sensor} ends {missing_ns / SECOND:.1f} s before the length that the file states")

    def _frames(self, index: int, from_ns: int) -> Iterator[Any]:
        damaged = 0
        with self._open() as container:
            stream: Any = container.streams[index]
            if stream.type == "video":
                stream.codec_context.thread_type = "AUTO"
                stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            try:
                if from_ns > START_NS:
                    container.seek((from_ns - START_NS + self._first_ns) * av.time_base // SECOND)
                for packet in container.demux(stream):
                    try:
                        yield from packet.decode()
                    except av.FFmpegError:
                        damaged += 1
            except av.FFmpegError as error:
                self.losses.append(f"the rest of the {stream.type} cannot be read ({error.strerror})")
        if damaged:
            self.losses.append(f"{damaged} damaged {stream.type} packets were skipped")


def _describe(stream: Any) -> dict[str, Any]:
    codec = stream.codec_context
    if stream.type == "audio":
        detail = f"{codec.sample_rate} Hz, {codec.layout.nb_channels} channels"
    else:
        if codec.width:
            check_size(codec.width, codec.height)
        detail = f"{codec.width}x{codec.height}"
    return {"name": f"{stream.type}:{stream.index}", "type": f"{codec.name}, {detail}"}


def _picture(frame: av.VideoFrame) -> Picture:
    pixels = frame.to_ndarray(format="rgb24")
    return Picture.of(np.rot90(pixels, round(frame.rotation / 90)))  # phones store it sideways and say so
