"""A simulated task as ROS topics. It publishes an observation, and waits for the decision that echoes its stamp.

A task with wheels takes its action from the command that was sent with that decision, on the base's own topic.
"""

from __future__ import annotations

import time
from collections import deque
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist, TwistStamped
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from casl_ros import settings
from casl_ros.inputs import message_class
from casl_ros.lockstep import DECISION_TOPIC, DEPTH, SIMULATOR_NODE, sim_topic
from casl_ros.loop import Loop
from casl_runtime import contract, sim
from casl_runtime.contract import SECOND, STOP
from casl_runtime.messages import encode, layouts
from casl_runtime.policy import PolicyFile
from casl_runtime.process import StopRequest
from casl_runtime.sim.base import Episode
from casl_runtime.sources.simulated import Simulation

ASK_AGAIN_S = 0.5  # until discovery is complete on both sides, even a reliable message can go unheard


def declare(node: Node, name: str, default: Any, description: str) -> Any:
    return node.declare_parameter(name, default, ParameterDescriptor(description=description)).value


def agent_settings(node: Node) -> settings.NodeSettings:
    """The simulator and the player are launched with the agent's parameters, to serve the same policy."""
    given = {name: each.value for name, each in node._parameter_overrides.items()}
    shared = {
        name: value for name, value in given.items() if name in ("params_file", *settings.NodeSettings.model_fields)
    }
    return settings.load(shared, node.get_namespace())


class Simulator(Node):
    def __init__(self) -> None:
        super().__init__(SIMULATOR_NODE)
        agent = agent_settings(self)
        policy = PolicyFile.read(agent.policy).contract
        task = declare(self, "task", "", "The task to play. If empty, the one that the policy was trained on")
        self._episodes = declare(self, "episodes", 0, "Exit after this many. 0: never")
        self._is_fast = declare(self, "fast", False, "Do not keep to real time")
        self._world = Simulation(task or sim.task_of(policy), policy, agent.seed)
        self.loop = Loop(self, SECOND // 200, self.tick)
        self._sensors = {
            sensor.name: self.create_publisher(message_class(sim_topic(sensor)[1]), sim_topic(sensor)[0], DEPTH)
            for sensor in self._world.interface.sensors
        }
        self.create_subscription(DiagnosticArray, DECISION_TOPIC, self._on_decision, DEPTH)
        if self._world.is_wheeled:
            kind = TwistStamped if agent.command_type == "twist_stamped" else Twist
            self.create_subscription(kind, "cmd_vel", self._on_command, DEPTH)
        self._commands: deque[tuple[int, contract.Twist]] = deque(maxlen=4 * DEPTH)
        self._awaited_ns = 0
        self._due = 0.0
        self._observe()

    def destroy_node(self) -> None:
        self._world.close()
        super().destroy_node()

    @property
    def is_done(self) -> bool:
        return 0 < self._episodes <= self._world.episodes

    def tick(self) -> None:
        if (now := time.monotonic()) >= self._due and not self.is_done:
            for name, data in self._messages.items():
                self._sensors[name].publish(data)
            self._sent, self._due = now, now + ASK_AGAIN_S

    def _observe(self) -> None:
        self._messages = {}
        for reading in self._world.observe():
            sensor, value = self._world.interface.sensor(reading.sensor), reading.value
            _, self._messages[sensor.name] = encode.reading(sensor, value, reading.stamp_ns, reading.starts_episode)  # type: ignore[arg-type]

    def _on_decision(self, message: Any) -> None:
        if layouts.stamp_ns(message.header.stamp) != self._world.time_ns:
            return
        if not self._world.is_wheeled:
            self._go_on(self._world.act(message.status[0].message))
            return
        self._awaited_ns = next(int(pair.value) for pair in message.status[0].values if pair.key == "command_stamp_ns")
        if self._awaited_ns:
            self._drive()
        else:  # the agent is disarmed
            self._go_on(self._world.drive(STOP))

    def _on_command(self, message: Any) -> None:
        twist = getattr(message, "twist", message)
        self._commands.append((self.loop.sent_ns, (twist.linear.x, twist.linear.y, twist.angular.z)))
        self._drive()

    def _drive(self) -> None:
        """The agent repeats its commands between steps, so only the time says which answers this observation."""
        if self._awaited_ns and (fresh := [twist for sent_ns, twist in self._commands if sent_ns >= self._awaited_ns]):
            self._awaited_ns = 0
            self._go_on(self._world.drive(fresh[0]))

    def _go_on(self, episode: Episode | None) -> None:
        if episode:
            verdict = {True: ", success", False: ", failure", None: ""}[episode.success]
            self.get_logger().info(
                f"episode {self._world.episodes}: return {episode.total_reward:g}"
                f"{verdict}; mean {self._world.summary()['mean_return']:.2f}"
            )
        self._observe()
        self._due = 0.0 if self._is_fast else self._sent + 1 / self._world.interface.rate_hz
        self.tick()


def main(stop: StopRequest) -> None:
    node = Simulator()
    try:
        while not stop.is_set() and not node.is_done:
            node.loop.once()
    finally:
        node.destroy_node()
