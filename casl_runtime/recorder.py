"""Records a run as a rosbag2 MCAP from which it can be reproduced. docs/recordings.md describes the topics."""

from __future__ import annotations

import json
import os
import platform
import queue
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
import soxr
import yaml
from mcap.writer import CompressionType, Writer

from casl_runtime.agent import Agent, Observer, Step
from casl_runtime.contract import Contract, Record
from casl_runtime.errors import CaslError, explain
from casl_runtime.files import replacing
from casl_runtime.frames import Picture
from casl_runtime.messages import encode, layouts
from casl_runtime.messages.encode import DECISION_TOPIC, RUN_TOPIC, SENSOR_PREFIX
from casl_runtime.policy import Policy
from casl_runtime.readings import Snapshot
from casl_runtime.sound import Sound
from casl_runtime.tracks import Shot

FORMAT_VERSION = 1
FLUSH_EVERY_S = 0.5
BACKLOG_BYTES = 256 << 20  # past this, frames are left out; past twice this, the recording ends
ENTRY_BYTES = 2048  # what a queued message costs beyond its payload

Entry = tuple[str, int, int, Callable[[], tuple[str, bytes]]]  # topic, log time, size, and how to serialise it


class Run(Record):
    """The first message of a recording."""

    format: int = FORMAT_VERSION
    policy_sha256: str
    contract: Contract
    seed: int
    greedy: bool
    muted: tuple[str, ...]
    platform: str


def platform_of(policy: Policy) -> str:
    """All that can change the last digits of a decision."""
    import onnxruntime

    libraries = f"onnxruntime {onnxruntime.__version__}, OpenCV {cv2.__version__}, soxr {soxr.__version__}"
    return f"{platform.machine()}, {policy.provider}, {libraries}"


def checksum(snapshot: Snapshot) -> int:
    return zlib.crc32(_payload(snapshot).data)


def _payload(snapshot: Snapshot) -> np.ndarray:
    return snapshot.octets if isinstance(snapshot, Picture) else np.array(snapshot, "<f8")


class Recorder(Observer):
    """Serialising and writing happen on a thread. Unless it may `wait`, nothing that the disk does reaches the agent.

    `complain` is called, on either thread, the first time that something is lost.
    """

    def __init__(self, path: Path, agent: Agent, complain: Callable[[str], object], wait: bool = False) -> None:
        if agent.steps:
            raise CaslError("a recording must begin before the agent's first step")
        self.path, self.problem, self.frames_lost = path, "", 0
        self._contract, self._complain, self._wait = agent.policy.contract, complain, wait
        self._run = Run(
            policy_sha256=agent.policy.sha256,
            contract=self._contract,
            seed=agent.seed,
            greedy=agent.greedy,
            muted=agent.muted,
            platform=platform_of(agent.policy),
        )
        self._entries: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        self._queued_bytes = self._written_bytes = self._first_ns = self._last_ns = 0
        self._last_shots: dict[str, Shot] = {}
        self._has_failed = False
        self._thread = threading.Thread(target=self._write, args=(self._create(),), name="casl recorder", daemon=True)
        self._thread.start()

    def heard(self, sensor: str, sound: Sound, start_ns: int, restart: bool) -> None:
        sound = Sound(sound.samples.copy(), sound.rate_hz)
        message = partial(encode.reading, self._contract.sensor(sensor), sound, start_ns, restart)
        self._put(SENSOR_PREFIX + sensor, start_ns + sound.duration_ns, sound.samples.nbytes, message)

    def stepped(self, step: Step) -> None:
        moment = step.moment
        for name, shot in moment.shots.items():
            if shot is not self._last_shots.get(name):
                self._last_shots[name] = shot
                size = _payload(shot.original).nbytes
                if not self._wait and self._backlog + size > BACKLOG_BYTES:
                    self.frames_lost += 1
                    self._report("the disk is too slow, so frames are being left out of the recording")
                else:
                    sensor = self._contract.sensor(name)
                    message = partial(encode.reading, sensor, shot.original, shot.time_ns, moment.restart)
                    self._put(SENSOR_PREFIX + name, moment.time_ns, size, message)
        self._put(DECISION_TOPIC, moment.time_ns, 0, partial(self._decision, step))

    def close(self, timeout_s: float | None = None) -> None:
        self._entries.put(None)
        self._thread.join(timeout_s)
        if self._thread.is_alive():
            self._fail("the disk did not take the end of the recording in time")

    @property
    def _backlog(self) -> int:
        return self._queued_bytes - self._written_bytes

    def _put(self, topic: str, time_ns: int, size: int, message: Callable[[], tuple[str, bytes]]) -> None:
        while self._wait and self._backlog > BACKLOG_BYTES // 8 and not self._has_failed:
            time.sleep(0.005)
        if self._backlog > 2 * BACKLOG_BYTES:
            self._fail("the disk has stopped taking data")
        if self._has_failed:
            return
        if not self._first_ns:
            self._first_ns = self._last_ns = max(time_ns - 1, 1)
            run = self._run.model_dump_json()
            self._entries.put(
                (RUN_TOPIC, self._first_ns, 0, lambda: (layouts.STRING, layouts.serialise(layouts.STRING, run)))
            )
        # No two log times are equal, so the order that the agent saw survives any tool that sorts by them.
        self._last_ns = max(self._last_ns + 1, time_ns)
        self._queued_bytes += size + ENTRY_BYTES
        self._entries.put((topic, self._last_ns, size + ENTRY_BYTES, message))

    def _decision(self, step: Step) -> tuple[str, bytes]:
        used: dict[str, object] = {"time_s": step.time_s}
        for name, shot in step.moment.shots.items():
            used |= {f"stamp_ns.{name}": shot.time_ns, f"crc32.{name}": checksum(shot.original)}
        for name, (start, end) in step.moment.spans.items():
            used |= {f"first_sample.{name}": start, f"end_sample.{name}": end}
        return layouts.DIAGNOSTICS, encode.decision(step, self._contract, step.moment.time_ns, **used)

    def _create(self) -> BinaryIO:
        try:
            if self.path.suffix == ".mcap":
                self.path.parent.mkdir(parents=True, exist_ok=True)
                return self.path.open("xb")
            self.path.mkdir(parents=True)
            return (self.path / f"{self.path.name}_0.mcap").open("xb")
        except FileExistsError as error:
            raise CaslError(f"{self.path} exists, and a recording never overwrites; choose another name") from error

    def _write(self, file: BinaryIO) -> None:
        channels: dict[tuple[str, str], int] = {}
        counts: Counter[tuple[str, str]] = Counter()
        try:
            with file:
                writer = Writer(file, compression=CompressionType.LZ4)
                writer.start("ros2", "casl")
                flushed = time.monotonic()
                while True:
                    try:
                        if (entry := self._entries.get(timeout=FLUSH_EVERY_S / 2)) is None:
                            break
                        topic, time_ns, size, message = entry
                        type_name, data = message()
                        if (topic, type_name) not in channels:
                            channels[topic, type_name] = _register(writer, topic, type_name)
                        writer.add_message(channels[topic, type_name], time_ns, data, time_ns)
                        counts[topic, type_name] += 1
                        self._written_bytes += size
                    except queue.Empty:
                        pass
                    if time.monotonic() - flushed >= FLUSH_EVERY_S:
                        writer.flush()
                        os.fsync(file.fileno())
                        flushed = time.monotonic()
                metadata = self._metadata(Path(file.name).name, counts)
                writer.add_metadata("rosbag2", {"serialized_metadata": yaml.safe_dump(metadata)})
                writer.finish()
                file.flush()
                os.fsync(file.fileno())
            if self.path.is_dir():
                with replacing(self.path / "metadata.yaml") as draft:
                    draft.write_text(yaml.safe_dump({"rosbag2_bagfile_information": metadata}), "utf-8")
        except Exception as error:  # nobody else can see what goes wrong on this thread
            self._fail(explain(error))
            while not self._entries.empty():
                self._entries.get()

    def _metadata(self, file_name: str, counts: Counter[tuple[str, str]]) -> dict[str, object]:
        """Version 5, which every rosbag2 since Humble reads."""

        def extent() -> dict[str, object]:
            return {
                "starting_time": {"nanoseconds_since_epoch": self._first_ns},
                "duration": {"nanoseconds": self._last_ns - self._first_ns},
                "message_count": counts.total(),
            }

        plain = {"serialization_format": "cdr", "offered_qos_profiles": ""}
        return extent() | {
            "version": 5,
            "storage_identifier": "mcap",
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [file_name],
            "files": [extent() | {"path": file_name}],
            "topics_with_message_count": [
                {"topic_metadata": {"name": topic, "type": type_name} | plain, "message_count": count}
                for (topic, type_name), count in counts.items()
            ],
        }

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            self.problem = problem
            self._complain(f"{self.path}: {problem}")

    def _fail(self, cause: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            self._report(f"the recording has stopped early: {cause}")


def _register(writer: Writer, topic: str, type_name: str) -> int:
    definition, _ = layouts.store().generate_msgdef(type_name, ros_version=2)
    schema = writer.register_schema(type_name, "ros2msg", definition.encode())
    return writer.register_channel(topic, "cdr", schema, {"offered_qos_profiles": ""})


def read_run(data: layouts.Buffer, source: Path) -> Run:
    try:
        fields = json.loads(layouts.deserialise(data, layouts.STRING, "cdr").data)
        if fields["format"] > FORMAT_VERSION:
            raise CaslError(f"{source} is a recording of format {fields['format']}, from a newer casl; upgrade")
        return Run.model_validate(fields)
    except (ValueError, TypeError, KeyError) as error:
        raise CaslError(f"{source} has a damaged {RUN_TOPIC} message ({explain(error)})") from error
