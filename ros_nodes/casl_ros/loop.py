"""One thread's loop round a node: messages as they come, and a tick on the steady clock.

rclpy's executor rebuilds its whole wait set in Python for each callback, which costs more than a policy's step.
So subscriptions are waited on directly, as `rclpy.wait_for_message` does, and so are services.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation as rcl
from rclpy.node import Node

# Of a subscription this deep, only the newest message is delivered. With a depth of 1, a large frame whose lost part
# is still being sent again would be pushed out by the next, and on a busy machine hardly any would get through.
NEWEST_ONLY = 5
HELD_UP_NS = 250_000_000  # a tick that is this late was kept by more than a slow step


class Loop:
    def __init__(self, node: Node, period_ns: int, tick: Callable[[], None]) -> None:
        self._node, self._period_ns, self._tick = node, period_ns, tick
        self._wait_sets: dict[tuple[int, int], Any] = {}
        self._bell = node.create_guard_condition(lambda: None)
        self._due_ns = time.monotonic_ns()
        self.sent_ns = 0  # when the message or request in hand was published, by its sender's wall clock
        self.on_wake: Callable[[], None] | None = None

    def wake(self) -> None:
        """Has `on_wake` called on the loop's thread. Any thread may ask."""
        self._bell.trigger()

    def once(self, until_ns: int | None = None) -> None:
        """Wait for a message, the next tick or the steady clock's `until_ns`, and do what is then due."""
        self._deliver(max(min(self._due_ns, until_ns or self._due_ns) - time.monotonic_ns(), 0))
        if time.monotonic_ns() - self._due_ns > HELD_UP_NS:  # the tick must not take what is waiting for missing
            self._deliver(0)
        if (now_ns := time.monotonic_ns()) >= self._due_ns:
            self._due_ns = now_ns + self._period_ns
            self._tick()
            self._serve()

    def _deliver(self, timeout_ns: int) -> None:
        subscriptions = list(self._node.subscriptions)
        wait_set = self._wait(subscriptions, [], timeout_ns)
        ready = wait_set.get_ready_entities("subscription")
        # A step is made as its frame is taken, so the deep queues, which hold sound, go first.
        due = [subscription for subscription in subscriptions if subscription.handle.pointer in ready]
        for subscription in sorted(due, key=lambda each: -each.qos_profile.depth):
            messages: list[Any] = []
            while len(messages) < subscription.qos_profile.depth and (
                taken := subscription.handle.take_message(subscription.msg_type, subscription.raw)
            ):
                messages.append(taken)
            for message, facts in messages[-1:] if subscription.qos_profile.depth == NEWEST_ONLY else messages:
                self.sent_ns = facts["source_timestamp"]
                subscription.callback(message)
        if self.on_wake:
            self.on_wake()

    def _serve(self) -> None:
        services = list(self._node.services)
        ready = self._wait([], services, 0).get_ready_entities("service") if services else ()
        for service in (service for service in services if service.handle.pointer in ready):
            for _ in range(service.qos_profile.depth):
                request, header = service.handle.service_take_request(service.srv_type.Request)
                if header is None:
                    break
                self.sent_ns = header.source_timestamp
                service.send_response(service.callback(request, service.srv_type.Response()), header)

    def _wait(self, subscriptions: list[Any], services: list[Any], timeout_ns: int) -> Any:
        sizes = (len(subscriptions), len(services))
        if sizes not in self._wait_sets:
            self._wait_sets[sizes] = rcl.WaitSet(sizes[0], 1, 0, 0, sizes[1], 0, self._node.context.handle)
        wait_set = self._wait_sets[sizes]
        wait_set.clear_entities()
        if not services:  # any wait on the bell silences it, so only one that `on_wake` follows may
            wait_set.add_guard_condition(self._bell.handle)
        for subscription in subscriptions:
            wait_set.add_subscription(subscription.handle)
        for service in services:
            wait_set.add_service(service.handle)
        wait_set.wait(timeout_ns)
        return wait_set
