"""ROS 1 bags, format 2.0 (https://wiki.ros.org/Bags/Format/2.0)."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from casl_runtime.bags.storage import DAMAGE, MAX_MESSAGE_BYTES, Chunk, ChunkedStorage, Cursor, DamageError, Topic
from casl_runtime.util.times import SECOND

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _BAG_HEADER, _CHUNK, _CHUNK_INFO, _CONNECTION = b"\x02", b"\x03", b"\x05", b"\x06", b"\x07"

Fields = dict[bytes, bytes]


class Ros1File(ChunkedStorage):
    format = "ROS 1"

    def _survey(self) -> None:
        chunks: dict[int, Chunk] = {}  # by the offset of their record, which is how the index names them
        counts: list[tuple[int, int, int, int]] = []
        indexed: list[Chunk] = []
        cursor, is_closed = Cursor(self._file, len(MAGIC)), False
        try:
            while cursor:
                start = cursor.offset
                self._passed(start)
                fields = _fields(cursor.sized())
                operation, (size,) = fields[b"op"], cursor.numbers("<I")
                if operation == _CHUNK:
                    compression = fields[b"compression"].decode().replace("none", "")
                    full_size = _number(fields[b"size"])
                    if not size:  # it was still being written, and its sizes were never filled in
                        size, full_size = len(self._file), MAX_MESSAGE_BYTES
                    chunks[start] = Chunk(0, 0, cursor.offset, size, compression, full_size)
                data = cursor.take(size)
                if operation == _BAG_HEADER:
                    is_closed = 0 < _number(fields[b"index_pos"]) <= len(self._file)
                elif operation == _CONNECTION:
                    self._define(fields, data)
                elif operation == _CHUNK_INFO:
                    times = _time(fields[b"start_time"]), _time(fields[b"end_time"])
                    held = dict(struct.iter_unpack("<II", data))
                    counts += [(connection, *times, messages) for connection, messages in held.items()]
                    chunk = chunks[_number(fields[b"chunk_pos"])]
                    indexed.append(chunk._replace(start_ns=times[0], end_ns=times[1], channels=frozenset(held)))
            if not is_closed:
                self._lose("it was never closed, so its last moments may be missing")
        except DAMAGE:
            self._lose(f"it is cut short or damaged at byte {start:,} of {len(self._file):,}; what followed is lost")
        if {c.offset for c in indexed} == {c.offset for c in chunks.values()} and all(
            c[0] in self.topics for c in counts
        ):
            self._chunks = indexed
            for count in counts:
                self._count(*count)
        else:
            self._chunks = self._count_by_reading(chunks.values())

    def _records(self, content: memoryview) -> Iterator[tuple[int, int, memoryview]]:
        cursor = Cursor(content)
        while cursor:
            fields, data = _fields(cursor.sized()), cursor.sized()
            if fields[b"op"] == _MESSAGE:
                yield _time(fields[b"time"]), _number(fields[b"conn"]), data
            elif fields[b"op"] == _CONNECTION:
                self._define(fields, data)

    def _define(self, fields: Fields, data: memoryview) -> None:
        topic = Topic(fields[b"topic"].decode(), _fields(data)[b"type"].decode(), "ros1")
        self.topics.setdefault(_number(fields[b"conn"]), topic)


def _fields(header: memoryview) -> Fields:
    cursor, fields = Cursor(header), {}
    while cursor:
        name, equals, value = bytes(cursor.sized()).partition(b"=")
        if not equals:
            raise DamageError("a record's header is malformed")
        fields[name] = value
    return fields


def _number(field: bytes) -> int:
    return int.from_bytes(field, "little")


def _time(field: bytes) -> int:
    return _number(field[:4]) * SECOND + _number(field[4:8])
