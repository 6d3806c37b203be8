"""Records a run as a rosbag2 MCAP from which it can be reproduced. docs/recordings.md describes the topics."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from casl_runtime.agent import Agent, Observer, Step
from casl_runtime.bags.mcap_writer import McapWriter
from casl_runtime.control.decision_message import encode_decision
from casl_runtime.errors import CaslError, explain
from casl_runtime.messages import layouts
from casl_runtime.messages.topics import DECISION_TOPIC, RUN_TOPIC, SENSOR_PREFIX
from casl_runtime.runs.run_header import RunHeader, platform_of
from casl_runtime.sensors.readings import Snapshot

FLUSH_EVERY_S = 0.5
BACKLOG_BYTES = 256 << 20  # past this, frames are left out; past twice this, the recording ends
ENTRY_BYTES = 2048  # what a queued message costs beyond its payload

Entry = tuple[str, int, int, Callable[[], tuple[str, bytes]]]  # topic, log time, size, and how to serialise it


class Recorder(Observer):
    """Serialising and writing happen on a thread. Unless it may `wait`, nothing that the disk does reaches the agent.

    `complain` is called, on either thread, the first time that something is lost.
    """

    def __init__(self, path: Path, agent: Agent, complain: Callable[[str], object], wait: bool = False) -> None:
        if agent.steps:
            raise CaslError("a recording must begin before the agent's first step")
        self.path = path
        self.problem = ""
        self.frames_lost = 0
        self._contract = agent.policy.contract
        self._sensors = agent.sensors
        self._complain = complain
        self._wait = wait
        self._header = RunHeader(
            policy_sha256=agent.policy.sha256,
            contract=self._contract,
            seed=agent.seed,
            greedy=agent.greedy,
            muted=agent.muted,
            platform=platform_of(agent.policy),
        )
        self._entries: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        self._queued_bytes = self._written_bytes = 0
        self._last_ns = 0
        self._last_snapshots: dict[str, Snapshot] = {}
        self._has_failed = False
        self._thread = threading.Thread(target=self._write, args=(McapWriter(path),), name="casl recorder", daemon=True)
        self._thread.start()

    def streamed(self, sensor: str, block: Any, start_ns: int, restart: bool) -> None:
        message = partial(self._sensors[sensor].encode, block.copy(), start_ns, restart)
        self._put(SENSOR_PREFIX + sensor, start_ns + block.duration_ns, block.nbytes, message)

    def stepped(self, step: Step) -> None:
        moment = step.moment
        for name, snapshot in moment.snapshots.items():
            if snapshot is self._last_snapshots.get(name):
                continue
            self._last_snapshots[name] = snapshot
            size = snapshot.payload.nbytes
            if not self._wait and self._backlog + size > BACKLOG_BYTES:
                self.frames_lost += 1
                self._report("the disk is too slow, so frames are being left out of the recording")
            else:
                message = partial(self._sensors[name].encode, snapshot.original, snapshot.time_ns, moment.restart)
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
        if not self._last_ns:
            self._last_ns = max(time_ns - 1, 1)
            self._entries.put((RUN_TOPIC, self._last_ns, 0, self._run_header))
        # No two log times are equal, so the order that the agent saw survives any tool that sorts by them.
        self._last_ns = max(self._last_ns + 1, time_ns)
        self._queued_bytes += size + ENTRY_BYTES
        self._entries.put((topic, self._last_ns, size + ENTRY_BYTES, message))

    def _run_header(self) -> tuple[str, bytes]:
        return layouts.STRING, layouts.serialise(layouts.STRING, self._header.model_dump_json())

    def _decision(self, step: Step) -> tuple[str, bytes]:
        used: dict[str, object] = {"time_s": step.time_s}
        for sensor in self._sensors.values():
            used |= sensor.provenance(step.moment)
        return layouts.DIAGNOSTICS, encode_decision(step, self._contract, step.moment.time_ns, **used)

    def _write(self, bag: McapWriter) -> None:
        try:
            with closing(bag):
                bag.start()
                self._write_until_closed(bag)
                bag.finish()
        except Exception as error:  # nobody else can see what goes wrong on this thread
            self._fail(explain(error))
            while not self._entries.empty():
                self._entries.get()

    def _write_until_closed(self, bag: McapWriter) -> None:
        flushed = time.monotonic()
        while True:
            with suppress(queue.Empty):
                entry = self._entries.get(timeout=FLUSH_EVERY_S / 2)
                if entry is None:
                    return
                topic, time_ns, size, message = entry
                type_name, data = message()
                bag.add(topic, type_name, time_ns, data)
                self._written_bytes += size
            if time.monotonic() - flushed >= FLUSH_EVERY_S:
                bag.flush()
                flushed = time.monotonic()

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            self.problem = problem
            self._complain(f"{self.path}: {problem}")

    def _fail(self, cause: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            self._report(f"the recording has stopped early: {cause}")
