"""The command topic, as the agent and the watchdog both publish it."""

from __future__ import annotations

from typing import Any

from geometry_msgs.msg import Twist, TwistStamped
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from casl_runtime import contract
from casl_runtime.contract import SECOND

HEARTBEAT_TOPIC, ENABLE_SERVICE = "casl/heartbeat", "casl/enable"
# On a reliable topic, one lost beat would hold back those behind it, and look like a hang.
HEARTBEAT_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)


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
        return "geometry_msgs/msg/TwistStamped" in types if types else None

    def listeners(self) -> set[str]:
        """The nodes that subscribe, but for `ros2 topic echo` and `ros2 bag record`."""
        names = {info.node_name for info in self._node.get_subscriptions_info_by_topic(self.topic)}
        return {name for name in names if not name.startswith(("_ros2cli", "rosbag2_recorder"))}

    def close(self) -> None:
        self._node.destroy_publisher(self.publisher)
