"""One thread's loop round a node: messages as they come, and a tick on the steady clock."""

from __future__ import annotations

import time
from collections.abc import Callable

from rclpy.node import Node

from casl_ros.rclpy_private import Waiter, take_messages, take_requests
from casl_runtime.util.times import MS

# Of a subscription this deep, only the newest message is delivered. With a depth of 1, a large frame whose lost part
# is still being sent again would be pushed out by the next, and on a busy machine hardly any would get through.
NEWEST_ONLY = 5
HELD_UP_NS = 250 * MS  # a tick that is this late was kept by more than a slow step


class Loop:
    def __init__(self, node: Node, period_ns: int, tick: Callable[[], None]) -> None:
        self._period_ns = period_ns
        self._tick = tick
        self._waiter = Waiter(node)
        self._bell = node.create_guard_condition(lambda: None)
        self._due_ns = time.monotonic_ns()
        self.sent_ns = 0  # when the message or request in hand was published, by its sender's wall clock
        self.on_wake: Callable[[], None] | None = None

    def wake(self) -> None:
        """Have `on_wake` called on the loop's thread. Any thread may ask."""
        self._bell.trigger()

    def once(self, until_ns: int | None = None) -> None:
        """Wait for a message, the next tick or the steady clock's `until_ns`, and do what is then due."""
        end_ns = min(self._due_ns, until_ns or self._due_ns)
        self._deliver(max(end_ns - time.monotonic_ns(), 0))
        if time.monotonic_ns() - self._due_ns > HELD_UP_NS:  # the tick must not take what is waiting for missing
            self._deliver(0)
        if (now_ns := time.monotonic_ns()) >= self._due_ns:
            self._due_ns = now_ns + self._period_ns
            self._tick()
            self._serve()

    def _deliver(self, timeout_ns: int) -> None:
        ready = self._waiter.subscriptions(self._bell, timeout_ns)
        # A step is made as its frame is taken, so the deep queues, which hold streams, go first.
        for subscription in sorted(ready, key=lambda each: -each.qos_profile.depth):
            messages = take_messages(subscription)
            if subscription.qos_profile.depth == NEWEST_ONLY:
                messages = messages[-1:]
            for message, sent_ns in messages:
                self.sent_ns = sent_ns
                subscription.callback(message)
        if self.on_wake:
            self.on_wake()

    def _serve(self) -> None:
        for service in self._waiter.services():
            for request, header in take_requests(service):
                self.sent_ns = header.source_timestamp
                response = service.callback(request, service.srv_type.Response())
                service.send_response(response, header)
