"""All that casl uses of rclpy's private API. Look here first when a new ROS distribution breaks a node.

rclpy's executor rebuilds its whole wait set in Python for each callback, which costs more than a policy's step.
So subscriptions and services are waited on directly, as `rclpy.wait_for_message` does.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation as rcl
from rclpy.node import Node


def parameter_overrides(node: Node) -> dict[str, Any]:
    """Return the parameters that the node was started with, whether it has declared them or not."""
    return {name: parameter.value for name, parameter in node._parameter_overrides.items()}


class Waiter:
    """Waits on a node's entities, and returns those that are ready."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._wait_sets: dict[tuple[int, int], Any] = {}

    def subscriptions(self, guard_condition: Any, timeout_ns: int) -> list[Any]:
        """Wait for a message, or for the guard condition. Any wait on that clears it, so no other wait has it."""
        subscriptions = list(self._node.subscriptions)
        wait_set = self._empty_set(len(subscriptions), 0)
        wait_set.add_guard_condition(guard_condition.handle)
        for subscription in subscriptions:
            wait_set.add_subscription(subscription.handle)
        wait_set.wait(timeout_ns)
        ready = wait_set.get_ready_entities("subscription")
        return [subscription for subscription in subscriptions if subscription.handle.pointer in ready]

    def services(self) -> list[Any]:
        services = list(self._node.services)
        if not services:
            return []
        wait_set = self._empty_set(0, len(services))
        for service in services:
            wait_set.add_service(service.handle)
        wait_set.wait(0)
        ready = wait_set.get_ready_entities("service")
        return [service for service in services if service.handle.pointer in ready]

    def _empty_set(self, subscriptions: int, services: int) -> Any:
        sizes = (subscriptions, services)
        if sizes not in self._wait_sets:
            # One guard condition, and no timers, clients or events.
            self._wait_sets[sizes] = rcl.WaitSet(subscriptions, 1, 0, 0, services, 0, self._node.context.handle)
        self._wait_sets[sizes].clear_entities()
        return self._wait_sets[sizes]


def take_messages(subscription: Any) -> list[tuple[Any, int]]:
    """Return the waiting messages, each with when it was sent by its sender's wall clock."""
    messages = []
    for _ in range(subscription.qos_profile.depth):
        taken = subscription.handle.take_message(subscription.msg_type, subscription.raw)
        if not taken:
            break
        message, facts = taken
        messages.append((message, facts["source_timestamp"]))
    return messages


def take_requests(service: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the waiting requests, each with its header."""
    for _ in range(service.qos_profile.depth):
        request, header = service.handle.service_take_request(service.srv_type.Request)
        if header is None:
            return
        yield request, header
