"""MCAP files (https://mcap.dev/spec)."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from zlib import crc32

from casl_runtime.bags.storage import DAMAGE, MAX_MESSAGE_BYTES, Chunk, ChunkedStorage, Cursor, DamageError, Topic

MAGIC = b"\x89MCAP0\r\n"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = 2, 3, 4, 5, 6
_STATISTICS, _DATA_END = 11, 15
_RUN_BYTES = 1 << 20  # messages outside any chunk are read in runs of about this size


class McapFile(ChunkedStorage):
    format = "MCAP"

    def __init__(self, path: Path, label: str, losses: list[str]) -> None:
        self._schemas = {0: ""}
        super().__init__(path, label, losses)

    def _survey(self) -> None:
        chunks, is_all_chunked = self._walk()
        if is_all_chunked and self._read_summary():
            self._chunks = chunks
        else:
            self.topics.clear()
            self.start_ns, self.end_ns = 1 << 64, 0
            self._chunks = self._count_by_reading(chunks)

    def _walk(self) -> tuple[list[Chunk], bool]:
        """Hop over the file's records to find its chunks. Also returns whether they alone hold all its messages."""
        chunks: list[Chunk] = []
        cursor, is_all_chunked = Cursor(self._file, len(MAGIC)), True
        run_start = run_end = 0
        try:
            while True:
                start = cursor.offset
                self._passed(start)
                opcode, size = cursor.numbers("<BQ")
                if opcode == _DATA_END:
                    break
                if opcode == 0:
                    raise DamageError("blank")
                if opcode == _CHUNK:
                    body = Cursor(self._file, cursor.offset)
                    start_ns, end_ns, full_size, crc = body.numbers("<QQQI")
                    compression, (stored,) = body.text(), body.numbers("<Q")
                    if run_end:
                        chunks.append(Chunk(0, 0, run_start, run_end - run_start, "", 0))
                    chunks.append(Chunk(start_ns, end_ns, body.offset, stored, compression, full_size, crc))
                    run_end = 0
                cursor.take(size)
                if opcode in (_SCHEMA, _CHANNEL, _MESSAGE):
                    is_all_chunked &= opcode != _MESSAGE
                    if run_end and start - run_start > _RUN_BYTES:
                        chunks.append(Chunk(0, 0, run_start, run_end - run_start, "", 0))
                        run_end = 0
                    run_start, run_end = run_start if run_end else start, cursor.offset
        except DAMAGE:
            self._lose(f"it is cut short or damaged at byte {start:,} of {len(self._file):,}; what followed is lost")
            is_all_chunked = False
        if run_end:
            chunks.append(Chunk(0, 0, run_start, run_end - run_start, "", 0))
        return chunks, is_all_chunked

    def _read_summary(self) -> bool:
        """Take the topics and counts from the end of the file, if they are there and sound."""
        try:
            footer = len(self._file) - len(MAGIC) - 29
            opcode, _, start, _, crc = Cursor(self._file, footer).numbers("<BQQQI")
            if opcode != _FOOTER or not start or (crc and crc != crc32(self._file[start : footer + 25])):
                return False
            statistics = None
            for opcode, body in _split(self._file[start:footer]):
                self._define(opcode, body)
                if opcode == _STATISTICS:
                    statistics = body
            if statistics is None or not all(topic.type for topic in self.topics.values()):
                return False
            total, *_, start_ns, end_ns = statistics.numbers("<QHIIIIQQ")
            counts = Cursor(statistics.sized())
            while counts:
                channel, messages = counts.numbers("<HQ")
                self._count(channel, start_ns, end_ns, messages)
            return total == sum(topic.messages for topic in self.topics.values())
        except DAMAGE:
            return False

    def _records(self, content: memoryview) -> Iterator[tuple[int, int, memoryview]]:
        for opcode, body in _split(content):
            if opcode == _MESSAGE:
                channel, _, time_ns, _ = body.numbers("<HIQQ")
                yield time_ns, channel, body.data[body.offset :]
            else:
                self._define(opcode, body)

    def _define(self, opcode: int, body: Cursor) -> None:
        if opcode == _SCHEMA:
            (schema,) = body.numbers("<H")
            self._schemas[schema] = body.text()
        elif opcode == _CHANNEL:
            channel, schema = body.numbers("<HH")
            self.topics.setdefault(channel, Topic(body.text(), self._schemas.get(schema, ""), body.text()))


def _split(content: memoryview) -> Iterator[tuple[int, Cursor]]:
    cursor = Cursor(content)
    while cursor:
        opcode, size = cursor.numbers("<BQ")
        if not opcode:
            raise DamageError("a record is blank")
        if size > MAX_MESSAGE_BYTES:
            raise DamageError(f"a record claims {size:,} bytes, past the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
        yield opcode, Cursor(cursor.take(size))
