"""Statuses as a serialised DiagnosticArray."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from casl_runtime.messages.layouts import DIAGNOSTICS, build, header, serialise

OK, WARN, ERROR = range(3)

Status = tuple[str, int, str, Mapping[str, Any]]  # name, level, message, values


def encode_statuses(stamp_ns: int, statuses: Iterable[Status], hardware: str = "") -> bytes:
    built = []
    for name, level, message, values in statuses:
        pairs = [build("diagnostic_msgs/msg/KeyValue", key, str(value)) for key, value in values.items()]
        built.append(build("diagnostic_msgs/msg/DiagnosticStatus", level, name, message, hardware, pairs))
    return serialise(DIAGNOSTICS, header(stamp_ns), built)
