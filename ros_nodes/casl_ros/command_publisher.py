"""An actuator's topic, as the agent and the watchdog both publish it."""

from __future__ import annotations

from rclpy.node import Node

from casl_ros.message_classes import message_class
from casl_runtime.actuators.base import Actuator, Command
from casl_runtime.util.times import SECOND

ONLOOKERS = ("_ros2cli", "rosbag2_recorder")  # how the nodes of `ros2 topic echo` and `ros2 bag record` begin


class CommandPublisher:
    """The *base* is whatever subscribes to it, other than an onlooker."""

    def __init__(self, node: Node, actuator: Actuator, topic: str, type_name: str, frame_id: str) -> None:
        self.type_name = type_name
        self.frame_id = frame_id
        self._node = node
        self._actuator = actuator
        self._message = message_class(type_name)()
        self._header = getattr(self._message, "header", None)
        if self._header is not None:
            self._header.frame_id = frame_id
        # Reliable, which suits any subscriber. Only the newest command is worth sending again.
        self._publisher = node.create_publisher(type(self._message), topic, 1)
        self.topic: str = self._publisher.topic_name

    @property
    def short_type_name(self) -> str:
        return self.type_name.rpartition("/")[2]

    def send(self, command: Command, stamp_ns: int) -> None:
        self._actuator.fill(self._message, command)
        if self._header is not None:
            self._header.stamp.sec, self._header.stamp.nanosec = divmod(stamp_ns, SECOND)
        self._publisher.publish(self._message)

    def wanted_type(self) -> str | None:
        """Return the type for its subscribers, if it has any.

        A tool such as `ros2 topic echo` takes whichever type it finds, so one subscriber to a later type decides.
        """
        wanted = {info.topic_type for info in self._node.get_subscriptions_info_by_topic(self.topic)}
        default, *others = self._actuator.message_types.values()
        return next((each for each in reversed(others) if each in wanted), default) if wanted else None

    def listeners(self) -> set[str]:
        """Return the nodes that subscribe to our type, but for onlookers."""
        subscriptions = self._node.get_subscriptions_info_by_topic(self.topic)
        names = {info.node_name for info in subscriptions if info.topic_type == self.type_name}
        return {name for name in names if not name.startswith(ONLOOKERS)}

    def is_subscribed_to(self) -> bool:
        return bool(self._publisher.get_subscription_count())

    def reaches_base(self) -> bool:
        return self.is_subscribed_to() and bool(self.listeners())

    def reaches_only_onlookers(self) -> bool:
        return self.is_subscribed_to() and not self.listeners()

    def unheard(self) -> str | None:
        """Return a warning, if no base would hear a command."""
        if self.listeners():
            return None
        our_types = set(self._actuator.message_types.values())
        others = sorted(
            topic
            for topic, types in self._node.get_topic_names_and_types()
            if topic != self.topic and our_types & set(types) and self._node.count_subscribers(topic)
        )
        fix = f"set {self._actuator.topic}:= to its topic, which may be {' or '.join(others)}" if others else "start it"
        return f"no base listens for a {self.short_type_name} on {self.topic}; {fix}"

    def close(self) -> None:
        self._node.destroy_publisher(self._publisher)
