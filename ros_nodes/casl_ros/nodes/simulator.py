"""A simulated task as ROS topics. It publishes an observation, and waits for the decision that echoes its stamp.

A task with an actuator takes its action from the command that was sent with that decision, on the actuator's topic.
"""

from __future__ import annotations

import time
from collections import deque
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

from casl_ros.lockstep import DECISION_TOPIC, DEPTH, SIMULATOR_NODE, sim_topic
from casl_ros.loop import Loop
from casl_ros.message_classes import message_class
from casl_ros.source_parameters import agent_settings, declare
from casl_runtime import sim
from casl_runtime.actuators.base import Command
from casl_runtime.messages import layouts
from casl_runtime.policy.file import PolicyFile
from casl_runtime.sim.base import Episode
from casl_runtime.sources.simulator import Simulation
from casl_runtime.util.process import StopRequest
from casl_runtime.util.times import MS

TICK_NS = 5 * MS
ASK_AGAIN_S = 0.5  # until discovery is complete on both sides, even a reliable message can go unheard


class SimulatorNode(Node):
    def __init__(self) -> None:
        super().__init__(SIMULATOR_NODE)
        agent = agent_settings(self)
        policy = PolicyFile.read(agent.policy).contract
        task = declare(self, "task", "", "The task to play. If empty, the one that the policy was trained on")
        self._episodes = declare(self, "episodes", 0, "Exit after this many. 0: never")
        self._is_fast = declare(self, "fast", False, "Do not keep to real time")
        self._world = Simulation(task or sim.task_of(policy), policy, agent.seed)
        self.loop = Loop(self, TICK_NS, self.tick)
        self._sensors = {}
        for sensor in self._world.interface.sensors:
            topic, type_name = sim_topic(sensor)
            self._sensors[sensor.name] = self.create_publisher(message_class(type_name), topic, DEPTH)
        self._actuator = policy.actions.actuator
        self.create_subscription(DiagnosticArray, DECISION_TOPIC, self._on_decision, DEPTH)
        if self._world.is_actuated:
            command_class = message_class(agent.command_type_name(self._actuator))
            self.create_subscription(command_class, self._actuator.topic, self._on_command, DEPTH)
        self._commands: deque[tuple[int, Command]] = deque(maxlen=4 * DEPTH)
        self._last_command: Command | None = None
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
            sensor = self._world.interface.sensor(reading.sensor)
            _, self._messages[sensor.name] = sensor.encode(reading.value, reading.stamp_ns, reading.starts_episode)

    def _on_decision(self, message: Any) -> None:
        if layouts.stamp_ns(message.header.stamp) != self._world.time_ns:
            return
        if not self._world.is_actuated:
            self._go_on(self._world.act(message.status[0].message))
            return
        self._awaited_ns = next(int(pair.value) for pair in message.status[0].values if pair.key == "command_stamp_ns")
        if self._awaited_ns:
            self._drive()
        elif safe := self._actuator.safe_command(self._last_command):  # the agent is disarmed
            self._go_on(self._world.drive(safe))

    def _on_command(self, message: Any) -> None:
        self._commands.append((self.loop.sent_ns, self._actuator.read(message)))
        self._drive()

    def _drive(self) -> None:
        """Take the command that answers this observation. The agent repeats commands, so only the time tells."""
        fresh = [command for sent_ns, command in self._commands if sent_ns >= self._awaited_ns]
        if self._awaited_ns and fresh:
            self._awaited_ns = 0
            self._last_command = fresh[0]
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
    node = SimulatorNode()
    try:
        while not stop.is_set() and not node.is_done:
            node.loop.once()
    finally:
        node.destroy_node()
