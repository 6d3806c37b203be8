"""Opens the agent's source of readings, and feeds them to it."""

from __future__ import annotations

from collections.abc import Callable

from rclpy.node import Node

from casl_ros.lockstep import SimInputs
from casl_ros.loop import Loop
from casl_ros.settings import InputSettings, NodeSettings
from casl_ros.topic_inputs import TopicInputs
from casl_runtime.agent import Agent
from casl_runtime.errors import CaslError
from casl_runtime.sensors.readings import Reading
from casl_runtime.sources.devices import Devices
from casl_runtime.util.times import steady_ns


class Inputs:
    """Readings are dropped unless it `is_active`. `now_ns` is the clock that they are on."""

    def __init__(
        self,
        node: Node,
        loop: Loop,
        agent: Agent,
        settings: NodeSettings,
        sensors: dict[str, InputSettings],
        stamp_ns: Callable[[], int],
        repeat_decision: Callable[[], None],
    ) -> None:
        self.is_active = False
        self.now_ns = stamp_ns if settings.use_sim_time else steady_ns
        self._loop = loop
        self._agent = agent
        self._source: SimInputs | Devices | TopicInputs
        if settings.source == "sim":
            self._source = SimInputs(node, agent.policy.contract, self._lockstep, repeat_decision)
            self.now_ns = self._source.now_ns
        elif settings.source == "devices":
            if settings.use_sim_time:
                raise CaslError("real devices do not keep simulated time; set use_sim_time to false")
            names = {name: each.source for name, each in sensors.items()}
            self._source = devices = Devices(agent.policy.contract, names, agent.muted, loop.wake)
            loop.on_wake = lambda: self._feed(*devices.drain())
        else:
            if settings.source == "bag":
                sensors = {name: each.model_copy(update={"source": f"bag/{name}"}) for name, each in sensors.items()}
            self._source = TopicInputs(node, agent, sensors, self.now_ns, self._feed)

    def tick(self) -> None:
        if self.is_active and not isinstance(self._source, SimInputs):
            self._agent.tick(self.now_ns())

    def look_for_topics(self) -> None:
        if isinstance(self._source, TopicInputs):
            self._source.connect()

    def close(self) -> None:
        self._loop.on_wake = None
        self._source.close()

    def _feed(self, *readings: Reading) -> None:
        for reading in readings:
            if self.is_active and reading.received_ns:  # simulated time is zero until /clock arrives
                self._agent.feed(reading)

    def _lockstep(self, readings: list[Reading], time_ns: int) -> bool:
        return self.is_active and self._agent.lockstep(readings, time_ns) is not None
