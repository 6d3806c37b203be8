"""Puts a configured agent node together: the agent, its inputs, its commander, its reporter and its outputs."""

from __future__ import annotations

import time
from contextlib import ExitStack

from rclpy.node import Node

from casl_ros.loop import Loop
from casl_ros.session.commander import Commander
from casl_ros.session.inputs import Inputs
from casl_ros.session.outputs import open_outputs
from casl_ros.session.reporter import Reporter
from casl_ros.settings import NodeSettings
from casl_runtime.agent import Agent, Observer, Step
from casl_runtime.control.diagnostics import Diagnostics
from casl_runtime.messages.diagnostics import ERROR
from casl_runtime.policy.inference import Policy
from casl_runtime.sources import simulator

LOOK_EVERY_S = 0.5  # at the graph of topics
DIAGNOSE_EVERY_S = 1.0


class Session(Observer):
    """It lasts from the node's `configure` to its `cleanup`."""

    def __init__(self, node: Node, loop: Loop, settings: NodeSettings) -> None:
        self._node = node
        self._uses_sim_time = settings.use_sim_time
        self._looked = self._diagnosed = 0.0
        policy = Policy(settings.policy, settings.provider)
        self.sensor_settings = settings.inputs(policy.contract)
        is_sim = settings.source == "sim"
        self.agent = agent = Agent(
            policy,
            greedy=simulator.is_greedy(policy.contract, settings.choice) if is_sim else settings.choice != "sample",
            seed=settings.seed,
            muted=settings.mute,
            sensors=simulator.sensor_settings(policy.contract) if is_sim else self.sensor_settings,
        )
        with ExitStack() as resources:
            self.commander = Commander(node, agent, settings, self._now_ns, self._stamp_ns, self._announce)
            resources.callback(self.commander.close)
            self._reporter = Reporter(node, policy.contract, in_lockstep=is_sim)
            resources.callback(self._reporter.close)
            self._inputs = Inputs(
                node, loop, agent, settings, self.sensor_settings, self._stamp_ns, self._reporter.repeat_decision
            )
            resources.callback(self._inputs.close)
            self._outputs = open_outputs(node, agent, settings, resources)
            self._diagnostics = Diagnostics(agent, self.commander.pilot)
            agent.observers += [self, self._diagnostics, *self._outputs.values()]
            resources.callback(agent.observers.clear)
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def activate(self) -> None:
        self._inputs.is_active = True

    def deactivate(self, reason: str) -> None:
        self._inputs.is_active = False
        self.commander.stop_fully(reason)

    def enable(self) -> str | None:
        """Arm, or return why not."""
        return self.commander.enable() if self._inputs.is_active else "the node is not active"

    def warnings(self) -> list[str]:
        """Return what a person who arms it should know."""
        doubts = [status.doubt for status in self.agent.sensor_statuses(self._now_ns()).values()]
        return [warning for warning in (*doubts, self.commander.unheard()) if warning]

    def tick(self) -> None:
        self._inputs.tick()
        self.commander.tick()
        now = time.monotonic()
        if now - self._looked >= LOOK_EVERY_S:
            self._looked = now
            self.commander.match_subscriber()
            self._inputs.look_for_topics()
        elif now - self._diagnosed >= DIAGNOSE_EVERY_S and self._inputs.is_active:
            self._diagnosed = now
            troubles = self.commander.troubles()
            troubles |= {name: (ERROR, output.problem) for name, output in self._outputs.items()}
            self._reporter.diagnose(self._diagnostics, troubles, self._now_ns(), self._stamp_ns())

    def stepped(self, step: Step) -> None:
        command_stamp_ns = self.commander.stepped(step)
        self._reporter.decision(step, command_stamp_ns)

    def _now_ns(self) -> int:
        return self._inputs.now_ns()

    def _stamp_ns(self) -> int:
        return self._node.get_clock().now().nanoseconds if self._uses_sim_time else time.time_ns()

    def _announce(self, news: str) -> None:
        if self.commander.pilot.armed:
            self._node.get_logger().info(news)
        else:
            self._node.get_logger().warning(news)
        self._diagnosed = 0.0
