"""When a request to arm was really made. One that waited in a queue must not move a robot long after."""

from __future__ import annotations

from casl_runtime.util.times import SECOND

FRESH_NS = SECOND
REPEAT_NS = SECOND // 4  # a second request must come this much later, to show that it was not in the same queue


class RequestAge:
    """A request that seems old may only come from a computer whose clock is off. Then the next seems just as old."""

    def __init__(self) -> None:
        self._doubted: tuple[int, int] | None = None  # the first such request's seeming age, and when it was taken

    def refusal(self, sent_ns: int, now_ns: int) -> str | None:
        """Say why the request is too old, if it is. `sent_ns` is by the sender's wall clock, or 0 if not known."""
        age_ns = now_ns - sent_ns
        if not sent_ns or abs(age_ns) <= FRESH_NS:
            return None
        if not self._doubted or abs(age_ns - self._doubted[0]) > REPEAT_NS / 2:
            self._doubted = (age_ns, now_ns)
        elif now_ns - self._doubted[1] >= REPEAT_NS:
            return None
        when = f"{age_ns / SECOND:.1f} s ago" if age_ns > 0 else f"{-age_ns / SECOND:.1f} s from now"
        return f"the request is too old to trust (by its sender's clock it was made {when}); send it again"
