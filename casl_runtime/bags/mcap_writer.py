"""Writes a new rosbag2 MCAP, as a bag's folder or as one file."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path

import yaml
from mcap.writer import CompressionType, Writer

from casl_runtime.errors import CaslError
from casl_runtime.messages import layouts
from casl_runtime.util.files import replacing

METADATA_VERSION = 5  # which every rosbag2 since Humble reads


class McapWriter:
    """It never overwrites. Messages must be added in order of time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        is_one_file = path.suffix == ".mcap"
        self._file_path = path if is_one_file else path / f"{path.name}_0.mcap"
        try:
            self._file_path.parent.mkdir(parents=True, exist_ok=is_one_file)
            self._file = self._file_path.open("xb")
        except FileExistsError as error:
            raise CaslError(f"{path} exists, and a recording never overwrites; choose another name") from error
        self._writer = Writer(self._file, compression=CompressionType.LZ4)
        self._channels: dict[tuple[str, str], int] = {}  # by topic and type
        self._counts: Counter[tuple[str, str]] = Counter()
        self._first_ns = self._last_ns = 0

    def start(self) -> None:
        self._writer.start("ros2", "casl")

    def add(self, topic: str, type_name: str, time_ns: int, data: bytes) -> None:
        key = (topic, type_name)
        if key not in self._channels:
            definition, _ = layouts.store().generate_msgdef(type_name, ros_version=2)
            schema = self._writer.register_schema(type_name, "ros2msg", definition.encode())
            self._channels[key] = self._writer.register_channel(topic, "cdr", schema, {"offered_qos_profiles": ""})
        self._writer.add_message(self._channels[key], time_ns, data, time_ns)
        self._counts[key] += 1
        self._first_ns = self._first_ns or time_ns
        self._last_ns = time_ns

    def flush(self) -> None:
        """Make all that has been added outlast a power cut."""
        self._writer.flush()
        os.fsync(self._file.fileno())

    def finish(self) -> None:
        """Write the index and the metadata."""
        metadata = self._metadata()
        self._writer.add_metadata("rosbag2", {"serialized_metadata": yaml.safe_dump(metadata)})
        self._writer.finish()
        self._file.flush()
        os.fsync(self._file.fileno())
        if self._path.is_dir():
            with replacing(self._path / "metadata.yaml") as draft:
                draft.write_text(yaml.safe_dump({"rosbag2_bagfile_information": metadata}), "utf-8")

    def close(self) -> None:
        self._file.close()

    def _metadata(self) -> dict[str, object]:
        def extent() -> dict[str, object]:
            return {
                "starting_time": {"nanoseconds_since_epoch": self._first_ns},
                "duration": {"nanoseconds": self._last_ns - self._first_ns},
                "message_count": self._counts.total(),
            }

        plain = {"serialization_format": "cdr", "offered_qos_profiles": ""}
        return extent() | {
            "version": METADATA_VERSION,
            "storage_identifier": "mcap",
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [self._file_path.name],
            "files": [extent() | {"path": self._file_path.name}],
            "topics_with_message_count": [
                {"topic_metadata": {"name": topic, "type": type_name} | plain, "message_count": count}
                for (topic, type_name), count in self._counts.items()
            ],
        }
