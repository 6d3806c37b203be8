"""A bag of any kind, in one file or many, as topics and a stream of messages. It is never written to."""

from __future__ import annotations

import heapq
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import yaml
import zstandard

from casl_runtime.bags import mcap_file, ros1_file, sqlite_file
from casl_runtime.bags.storage import DAMAGE, MAX_MESSAGE_BYTES, ZSTD_MAGIC, Message, Storage, Topic, decompress
from casl_runtime.errors import CaslError
from casl_runtime.messages.layouts import Buffer, Read
from casl_runtime.util.files import head

MAGICS = (mcap_file.MAGIC, ros1_file.MAGIC, sqlite_file.MAGIC, ZSTD_MAGIC)
PART = re.compile(r"[^.].*\.(mcap|db3|bag|bag\.active)(\.zstd)?")
MAX_EXPANSION = 1_000  # a zstd file may unpack to this many times its size, or to MAX_MESSAGE_BYTES if that is more


def is_bag(path: Path) -> bool:
    return (
        path.is_dir()
        or path.name == "metadata.yaml"
        or bool(PART.fullmatch(path.name))
        or head(path).startswith(MAGICS)
    )


def files_of(path: Path) -> list[Path]:
    """Return the files in a bag's folder that belong to it, given the folder or its metadata.yaml."""
    folder = path.parent if path.name == "metadata.yaml" else path
    return [*folder.glob("metadata.yaml"), *(file for file in folder.glob("*") if PART.match(file.name))]


class Bag:
    def __init__(self, path: Path) -> None:
        self.path = path.parent if path.name == "metadata.yaml" else path
        self.losses: list[str] = []
        self._firsts: dict[str, Buffer | None] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._parts = [part for file in self._files() if (part := self._open(file))]
        self.topics: dict[str, Topic] = {}
        for topic in (topic for part in self._parts for topic in part.topics.values()):
            type_name = topic.type if "/msg/" in topic.type else topic.type.replace("/", "/msg/", 1)
            self.topics.setdefault(topic.name, Topic(topic.name, type_name, topic.encoding)).messages += topic.messages
        if self.losses and not self.topics:
            raise CaslError(f"nothing in {self.path} can be read: {'; '.join(self.losses[:3])}")
        self.format = ", ".join(sorted({part.format for part in self._parts}))
        self._parts = sorted((part for part in self._parts if part.start_ns <= part.end_ns), key=lambda p: p.start_ns)
        self.start_ns = self._parts[0].start_ns if self._parts else 0
        self.duration_ns = max((part.end_ns for part in self._parts), default=0) - self.start_ns

    def messages(self, topics: Collection[str], from_ns: int = 0) -> Iterator[Message]:
        """Yield those topics' messages in order of time. A file is only opened once its time has come."""
        parts = [part for part in self._parts if part.end_ns >= from_ns]
        while parts:
            together = [parts.pop(0)]
            while parts and parts[0].start_ns < max(part.end_ns for part in together):
                together.append(parts.pop(0))
            streams = (part.messages(topics, from_ns) for part in together)
            for message in heapq.merge(*streams, key=lambda message: message.time_ns):
                is_cdr = self.topics[message.topic].encoding == "cdr"
                if message.time_ns >= from_ns:
                    yield message._replace(read=partial(_unpacked, message.read)) if is_cdr else message

    def first(self, topic: str) -> Buffer | None:
        """Return the topic's first message that can be read."""
        if topic not in self._firsts:
            self._firsts[topic] = None
            for message in self.messages([topic]):
                with suppress(CaslError):
                    self._firsts[topic] = bytes(message.read(None))
                    break
        return self._firsts[topic]

    def _files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        files = [file for file in self.path.iterdir() if PART.fullmatch(file.name)]
        # A recorder that died while compressing a file leaves the whole original beside half a copy.
        names = {file.name.removesuffix(".zstd"): file for file in sorted(files, reverse=True) if file.is_file()}
        if not names:
            raise CaslError(f"{self.path} is not a bag: it holds no .mcap, .db3 or .bag file")
        if len({re.sub(r"_\d+$", "", name.split(".bag")[0].rsplit(".", 1)[0]) for name in names}) > 1:
            names = {name: names[name] for name in self._listed() if name in names}
            if not names:
                raise CaslError(f"{self.path} holds several recordings; name one of its files")
        self.losses += [
            f"{name}: metadata.yaml lists it, but it is missing" for name in self._listed() if name not in names
        ]
        return sorted(names.values(), key=lambda file: (len(file.name), file.name))

    def _listed(self) -> list[str]:
        """Return the files that metadata.yaml names. All else is read from those, which cannot be out of date."""
        try:
            metadata = yaml.load((self.path / "metadata.yaml").read_bytes(), yaml.CBaseLoader)
            listed = metadata["rosbag2_bagfile_information"]["relative_file_paths"]
            return [Path(name).name.removesuffix(".zstd") for name in listed]
        except (OSError, yaml.YAMLError, KeyError, TypeError):
            return []

    def _open(self, file: Path) -> Storage | None:
        label = file.name
        if head(file).startswith(ZSTD_MAGIC):
            file = self._unpack(file)
        magic = head(file)
        if magic.startswith(mcap_file.MAGIC):
            return mcap_file.McapFile(file, label, self.losses)
        if magic.startswith(ros1_file.MAGIC):
            return ros1_file.Ros1File(file, label, self.losses)
        if magic.startswith(sqlite_file.MAGIC):
            # After a power cut, the last messages are in a log that sqlite can only apply by writing.
            log = file.with_name(f"{file.name}-wal")
            if has_log := log.is_file() and log.stat().st_size > 0:
                shutil.copyfile(log, self._scratch_file(log))
                file = shutil.copyfile(file, self._scratch_file(file))
            return sqlite_file.SqliteFile(file, label, self.losses, is_copy=has_log)
        self.losses.append(f"{label}: it is {'not MCAP, sqlite3 or a ROS 1 bag' if magic else 'empty'}")
        return None

    def _unpack(self, file: Path) -> Path:
        copy = self._scratch_file(file)
        limit = max(MAX_MESSAGE_BYTES, MAX_EXPANSION * file.stat().st_size)
        stream = zstandard.ZstdDecompressor().decompressobj()
        with file.open("rb") as packed, copy.open("wb") as unpacked:
            try:
                # Small bites, because four bytes of zstd can stand for 128 KiB.
                while not stream.eof and (bite := packed.read(4096)):
                    unpacked.write(stream.decompress(bite))
                    if unpacked.tell() > limit:
                        raise CaslError(f"{file} unpacks to over {MAX_EXPANSION:,} times its size; unpack it with zstd")
                    if stream.eof and packed.seek(-len(stream.unused_data), 1) < file.stat().st_size:
                        stream = zstandard.ZstdDecompressor().decompressobj()
            except zstandard.ZstdError:
                pass
            if not stream.eof:
                self.losses.append(f"{file.name}: it is cut short or damaged at byte {packed.tell():,}")
        return copy

    def _scratch_file(self, file: Path) -> Path:
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="casl-")
        return Path(self._scratch.name, file.name)


def _unpacked(read: Read, size: int | None) -> Buffer:
    """rosbag2 can compress each message. CDR never starts as zstd does, so no metadata need say so."""
    data = read(size)
    if data[:4] != ZSTD_MAGIC:
        return data
    try:
        data = data if size is None else read(None)
        if (stated := zstandard.frame_content_size(data)) > MAX_MESSAGE_BYTES:
            raise CaslError(f"a message unpacks to {stated:,} bytes, past the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
        return decompress(data, "zstd", size or (stated if stated > 0 else MAX_MESSAGE_BYTES))
    except DAMAGE as error:
        raise CaslError("a compressed message is damaged") from error
