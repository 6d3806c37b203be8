"""The figures by which casl reports a latency."""

from __future__ import annotations

from typing import Any

import numpy as np


def percentiles(values: Any) -> dict[str, float | None]:
    figures = np.percentile(values, (50, 99, 100)).round(4).tolist() if len(values) else [None] * 3
    return dict(zip(("p50", "p99", "max"), figures, strict=True))
