"""Keeps an uneven stream of frames to the policy's rate."""

from __future__ import annotations

# A frame may be this early. No usual frame rate has a frame right on the edge, where rounding would decide.
SLACK_PERCENT = 28


class Pacer:
    """Picks the times that become steps."""

    def __init__(self, period_ns: int) -> None:
        self._period_ns = period_ns
        self._slack_ns = period_ns * SLACK_PERCENT // 100
        self.due_ns: int | None = None

    def wants(self, time_ns: int) -> bool:
        return self.due_ns is None or time_ns >= self.due_ns - self._slack_ns

    def took(self, time_ns: int) -> None:
        if self.due_ns is None or time_ns - self.due_ns >= self._period_ns - self._slack_ns:
            self.due_ns = time_ns
        self.due_ns += self._period_ns
