"""rosbag2's sqlite3 files."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import apsw

from casl_runtime.bags.storage import MAX_MESSAGE_BYTES, Message, Storage, Topic
from casl_runtime.errors import CaslError

MAGIC = b"SQLite format 3\0"
_INLINE_BYTES = 16_384  # a larger message is left in the file until it is used
_UNREADABLE = (apsw.Error, UnicodeDecodeError)


class SqliteFile(Storage):
    """`is_copy` says that the file is ours, so that sqlite may apply the journal that lies beside it."""

    format = "sqlite3"

    def __init__(self, path: Path, label: str, losses: list[str], is_copy: bool = False) -> None:
        super().__init__(path, label, losses)
        self._is_in_order, self._last_row = True, 0
        try:
            if is_copy:
                recovery = apsw.Connection(str(path))
                recovery.execute("PRAGMA writable_schema = ON; PRAGMA wal_checkpoint; SELECT 1 FROM topics").fetchall()
                recovery.close()
        except _UNREADABLE:
            self._lose("its journal could not be applied, so its last moments may be missing")
        try:
            self._survey(self._connect())
        except _UNREADABLE as error:
            found = sum(topic.messages for topic in self.topics.values())
            self._lose(f"it is cut short or damaged after {found:,} messages ({error}); what followed is lost")

    def messages(self, topics: Collection[str], from_ns: int) -> Iterator[Message]:
        wanted = {key: topic.name for key, topic in self.topics.items() if topic.name in topics}
        if not wanted:
            return
        try:
            database = self._connect()
            rows = database.execute(
                f"SELECT id, topic_id, timestamp, CASE WHEN length(data) <= {_INLINE_BYTES} THEN CAST(data AS BLOB) END"
                f" FROM messages {'NOT INDEXED' if self._is_in_order else ''}"
                f" WHERE id <= ? AND timestamp >= ? AND topic_id IN ({', '.join(map(str, wanted))})"
                f" ORDER BY {'id' if self._is_in_order else 'timestamp, id'}",
                (self._last_row, min(from_ns, (1 << 63) - 1)),
            )
            for row, topic, time_ns, data in rows:
                if isinstance(time_ns, int) and topic in wanted:
                    yield Message(time_ns, wanted[topic], partial(_read, database, row, data))
        except _UNREADABLE as error:
            self._lose(f"its last messages cannot be read ({error})")

    def _connect(self) -> apsw.Connection:
        # An immutable database is never written to, and no journal appears beside it.
        flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        database = apsw.Connection(f"{self.path.resolve().as_uri()}?immutable=1", flags)
        database.config(apsw.SQLITE_DBCONFIG_ENABLE_VIEW, 0)  # a view could compute for ever
        database.execute("PRAGMA writable_schema = ON")  # which lets sqlite read a file that is shorter than it says
        return database

    def _survey(self, database: apsw.Connection) -> None:
        for key, name, kind, wire in database.execute("SELECT id, name, type, serialization_format FROM topics"):
            if isinstance(key, int):
                self.topics[key] = Topic(str(name), str(kind), str(wire))
        last_ns = 0
        for row, topic, time_ns in database.execute("SELECT rowid, topic_id, timestamp FROM messages NOT INDEXED"):
            if row <= self._last_row:
                raise apsw.CorruptError("its rows are out of order")
            if isinstance(time_ns, int):
                self._count(topic, time_ns, time_ns)
                self._is_in_order &= time_ns >= last_ns
                last_ns = time_ns
            self._last_row = row
        if self.path.stat().st_size < _stated_size(self.path):
            raise apsw.CorruptError("the file is shorter than it says")


def _stated_size(path: Path) -> int:
    with path.open("rb") as file:
        header = file.read(32)
    page_bytes = int.from_bytes(header[16:18], "big")
    return (65_536 if page_bytes == 1 else page_bytes) * int.from_bytes(header[28:32], "big")


def _read(database: apsw.Connection, row: int, data: bytes | None, size: int | None) -> bytes:
    if data is not None:
        return data[:size]
    try:
        with closing(database.blob_open("main", "messages", "data", row, False)) as blob:
            if (length := blob.length()) > MAX_MESSAGE_BYTES:
                raise CaslError(f"a message of {length:,} bytes is past the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
            return blob.read(-1 if size is None else size)
    except apsw.Error as error:
        raise CaslError("a message is cut short or damaged") from error
