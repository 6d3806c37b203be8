"""The figures that `casl run` and `casl replay` end with."""

from __future__ import annotations

from array import array
from collections import Counter
from typing import Any

from casl_runtime.agent import Observer, Step
from casl_runtime.util.statistics import percentiles

LISTED_FAULTS = 20


class Summary(Observer):
    def __init__(self) -> None:
        self._latencies_ms = array("f")
        self._actions: Counter[str] = Counter()
        self._faults: Counter[str] = Counter()

    def stepped(self, step: Step) -> None:
        self._latencies_ms.append(step.latency_ms)
        if isinstance(step.decision.action, int):
            self._actions[step.action] += 1
        for fault in step.faults:
            self._faults[fault] += 1

    def result(self) -> dict[str, Any]:
        return {
            "steps": len(self._latencies_ms),
            "latency_ms": percentiles(self._latencies_ms),
            "actions": dict(self._actions.most_common()),
            "steps_with_faults": dict(self._faults.most_common(LISTED_FAULTS)),
        }
