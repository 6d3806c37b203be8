"""Many recordings against one policy, with one summary. A bad one is listed, and the rest go on."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from casl_runtime.errors import CaslError, explain
from casl_runtime.util import cluster

Result = dict[str, Any]


def replay_all(one: Callable[[Path], Result], recordings: Sequence[Path], address: str | None) -> Result:
    began, results = time.monotonic(), {}
    outcomes = cluster.spread(one, recordings, address) if address else map(partial(_attempt, one), recordings)
    failed: dict[str, str] = {}
    for path, outcome in zip(recordings, outcomes, strict=True):
        if isinstance(outcome, CaslError):
            failed[str(path)] = str(outcome)
            continue
        results[str(path)] = outcome
        if outcome.get("interrupted"):
            break
    duration_s = sum(each.get("duration_s", 0) for each in results.values())
    latencies = [each["latency_ms"] for each in results.values() if each["steps"]]
    return {
        "ok": not failed and all(each.get("ok", True) for each in results.values()),
        "recordings": len(recordings),
        "replayed": len(results),
        "failed": failed,
        "steps": sum(each["steps"] for each in results.values()),
        # Of the slowest recording.
        "latency_ms": {key: max((each[key] for each in latencies), default=None) for key in ("p50", "p99", "max")},
        **{
            key: dict(sum((Counter(each[key]) for each in results.values()), Counter()).most_common())
            for key in ("actions", "steps_with_faults")
        },
        "duration_s": duration_s,
        "times_real_time": duration_s / (time.monotonic() - began),
        "each": {
            path: {
                key: each[key] for key in ("steps", "actions", "steps_with_faults", "lost", "verdict") if each.get(key)
            }
            for path, each in results.items()
        },
    }


def _attempt(one: Callable[[Path], Result], path: Path) -> Result | CaslError:
    try:
        return one(path)
    except (CaslError, OSError, ValidationError) as error:
        return CaslError(explain(error))
