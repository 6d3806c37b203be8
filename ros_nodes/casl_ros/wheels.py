"""The command topic, as the agent and the watchdog both publish it."""

from __future__ import annotations

from typing import Any

from geometry_msgs.msg import Twist, TwistStamped
from rclpy.node import Node

from casl_runtime import contract
from casl_runtime.contract import SECOND

TYPE_NAMES = {False: "geometry_msgs/msg/Twist", True: "geometry_msgs/msg/TwistStamped"}  # by whether it is stamped
ONLOOKERS = ("_ros2cli", "rosbag2_recorder")  # how the nodes of `ros2 topic echo` and `ros2 bag record` begin


class Wheels:
    def __init__(self, node: Node, topic: str, is_stamped: bool, frame_id: str) -> None:
        self._node, self.is_stamped, self.frame_id = node, is_stamped, frame_id
        # Reliable, which suits any subscriber. Only the newest command is worth sending again.
        self.publisher = node.create_publisher(TwistStamped if is_stamped else Twist, topic, 1)
        self.topic: str = self.publisher.topic_name
        self._stamped = TwistStamped()
        self._stamped.header.frame_id = frame_id

    def send(self, command: contract.Twist, stamp_ns: int) -> None:
        message: Any = self._stamped
        message.twist.linear.x, message.twist.linear.y, message.twist.angular.z = command
        if self.is_stamped:
            message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ns, SECOND)
        self.publisher.publish(message if self.is_stamped else message.twist)

    def subscribers_want_stamped(self) -> bool | None:
        """A tool such as `ros2 topic echo` takes whichever type it finds, so one stamped subscriber decides."""
        types = {info.topic_type for info in self._node.get_subscriptions_info_by_topic(self.topic)}
        return TYPE_NAMES[True] in types if types else None

    def listeners(self) -> set[str]:
        """The nodes that subscribe to our type, but for onlookers."""
        subscriptions = self._node.get_subscriptions_info_by_topic(self.topic)
        names = {info.node_name for info in subscriptions if info.topic_type == TYPE_NAMES[self.is_stamped]}
        return {name for name in names if not name.startswith(ONLOOKERS)}

    def reaches_base(self) -> bool:
        return self._is_subscribed_to() and bool(self.listeners())

    def reaches_only_onlookers(self) -> bool:
        return self._is_subscribed_to() and not self.listeners()

    def unheard(self) -> str | None:
        """A warning, if no base would hear a command."""
        if self.listeners():
            return None
        others = [
            topic
            for topic, types in self._node.get_topic_names_and_types()
            if topic != self.topic and set(types) & set(TYPE_NAMES.values()) and self._node.count_subscribers(topic)
        ]
        fix = f"set cmd_vel:= to its topic, which may be {' or '.join(sorted(others))}" if others else "start it"
        return f"no base listens for a {TYPE_NAMES[self.is_stamped].split('/')[-1]} on {self.topic}; {fix}"

    def close(self) -> None:
        self._node.destroy_publisher(self.publisher)

    def _is_subscribed_to(self) -> bool:
        return bool(self.publisher.get_subscription_count())
