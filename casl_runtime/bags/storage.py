"""What the bag containers share: topics, messages, limits, and a file that is read a chunk at a time."""

from __future__ import annotations

import bz2
import heapq
import mmap
import struct
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import lz4.frame
import zstandard

from casl_runtime.errors import CaslError
from casl_runtime.messages.layouts import Buffer, Read, in_memory

MAX_MESSAGE_BYTES = 512 << 20  # also of a chunk, and of either once decompressed; an 8K RGBA frame is 127 MiB
MAX_OPEN_BYTES = 2 << 30  # of chunks that overlap in time, and so are open together
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class DamageError(Exception):
    """These bytes are not what they should be."""


# What reading damaged bytes raises, from us, struct, the text codecs and the decompressors.
DAMAGE = (DamageError, struct.error, ValueError, KeyError, EOFError, OSError, RuntimeError, zstandard.ZstdError)


@dataclass
class Topic:
    name: str
    type: str
    encoding: str  # of its messages: "cdr", "ros1", or one that casl cannot read
    messages: int = 0


class Message(NamedTuple):
    time_ns: int
    topic: str
    read: Read


class Storage(ABC):
    """One file of a bag. Making one surveys it. Whatever cannot be read is skipped, and told in `losses`."""

    format: str

    def __init__(self, path: Path, label: str, losses: list[str]) -> None:
        self.path, self._label, self._losses = path, label, losses
        self.topics: dict[int, Topic] = {}
        self.start_ns, self.end_ns = 1 << 64, 0

    @abstractmethod
    def messages(self, topics: Collection[str], from_ns: int) -> Iterator[Message]:
        """Yield those topics' messages, in order of time. It may begin earlier than asked."""

    def _lose(self, what: str) -> None:
        if len(self._losses) < 50 and (loss := f"{self._label}: {what}") not in self._losses:
            self._losses.append(loss)

    def _count(self, channel: int, start_ns: int, end_ns: int, messages: int = 1) -> None:
        if messages and channel in self.topics:
            self.topics[channel].messages += messages
            self.start_ns = min(self.start_ns, start_ns)
            self.end_ns = max(self.end_ns, end_ns)


class Chunk(NamedTuple):
    start_ns: int
    end_ns: int
    offset: int
    size: int
    compression: str
    full_size: int
    crc: int = 0
    channels: frozenset[int] | None = None  # those that it holds, if the file says


class ChunkedStorage(Storage):
    """A file of chunks that each hold some messages. It is mapped, so a frame that is never used is never read."""

    def __init__(self, path: Path, label: str, losses: list[str]) -> None:
        super().__init__(path, label, losses)
        self._chunks: list[Chunk] = []
        self._map()
        self._survey()
        del self._file, self._mapping  # a mapping holds a descriptor, and a bag can have thousands of files
        self._chunks.sort(key=lambda chunk: (chunk.start_ns, chunk.offset))

    @abstractmethod
    def _survey(self) -> None: ...

    @abstractmethod
    def _records(self, content: memoryview) -> Iterator[tuple[int, int, memoryview]]:
        """Yield the time, channel and bytes of each message in a chunk. Topics that it defines are noted."""

    def messages(self, topics: Collection[str], from_ns: int) -> Iterator[Message]:
        self._map()
        wanted = {channel: topic.name for channel, topic in self.topics.items() if topic.name in topics}
        waiting: list[tuple[int, int, str, memoryview]] = []
        order = waiting_bytes = 0
        for chunk, following in zip(self._chunks, [*self._chunks[1:], None], strict=False):
            if chunk.channels is None or not chunk.channels.isdisjoint(wanted):
                for time_ns, channel, data in self._read_chunk(chunk) if chunk.end_ns >= from_ns else ():
                    if channel in wanted:
                        heapq.heappush(waiting, (time_ns, order := order + 1, wanted[channel], data))
                        waiting_bytes += len(data)
            if waiting_bytes > MAX_OPEN_BYTES:
                raise CaslError(f"{self._label} is too far out of order to replay: over {MAX_OPEN_BYTES >> 30} GiB")
            while waiting and (following is None or waiting[0][0] < following.start_ns):
                time_ns, _, topic, data = heapq.heappop(waiting)
                waiting_bytes -= len(data)
                yield Message(time_ns, topic, in_memory(data))

    def _map(self) -> None:
        with self.path.open("rb") as file:
            self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._file = memoryview(self._mapping)
        self._released_at = 0

    def _passed(self, offset: int) -> None:
        """Let go of the pages that have been read, so that memory does not grow with the file."""
        if abs(offset - self._released_at) > 32 << 20:
            self._released_at = offset
            self._mapping.madvise(mmap.MADV_DONTNEED)

    def _read_chunk(self, chunk: Chunk) -> Iterator[tuple[int, int, memoryview]]:
        self._passed(chunk.offset)
        stored = self._file[chunk.offset : chunk.offset + chunk.size]
        is_whole = len(stored) == chunk.size
        try:
            content = memoryview(
                decompress(stored, chunk.compression, chunk.full_size) if chunk.compression else stored
            )
            if is_whole and chunk.crc and crc32(content) != chunk.crc:
                raise DamageError("its checksum is wrong")
            yield from self._records(content)
        except DAMAGE as error:
            if is_whole:  # otherwise the survey has already said that the file is cut short
                self._lose(f"messages were lost from the chunk at byte {chunk.offset:,} ({error})")

    def _count_by_reading(self, chunks: Iterable[Chunk]) -> list[Chunk]:
        """Count a file that has no index to trust. Returns the chunks that hold messages, with their contents."""
        found = []
        for chunk in chunks:
            times, channels = [], set()
            for time_ns, channel, _ in self._read_chunk(chunk):
                self._count(channel, time_ns, time_ns)
                times.append(time_ns)
                channels.add(channel)
            if times:
                found.append(chunk._replace(start_ns=min(times), end_ns=max(times), channels=frozenset(channels)))
        return found


def decompress(data: Buffer, compression: str, size: int = MAX_MESSAGE_BYTES) -> bytes:
    """Return at most `size` bytes of it, or as many as come out before it is cut short."""
    if size > MAX_MESSAGE_BYTES:
        raise DamageError(f"it claims {size:,} bytes, past the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
    if compression == "zstd":
        return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(size)
    if compression == "lz4":
        return lz4.frame.LZ4FrameDecompressor().decompress(data, size)
    if compression == "bz2":
        return bz2.BZ2Decompressor().decompress(data, size)
    raise DamageError(f"its compression, {compression!r}, is not zstd, lz4 or bz2")


class Cursor:
    """Reads little-endian fields in turn."""

    def __init__(self, data: memoryview, offset: int = 0) -> None:
        self.data, self.offset = data, offset

    def __bool__(self) -> bool:
        return self.offset < len(self.data)

    def numbers(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(layout, self.data, self.offset)
        self.offset += struct.calcsize(layout)
        return values

    def take(self, size: int) -> memoryview:
        if self.offset + size > len(self.data):
            raise DamageError("a record runs past its end")
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def sized(self) -> memoryview:
        return self.take(*self.numbers("<I"))

    def text(self) -> str:
        return str(self.sized(), "utf-8")
