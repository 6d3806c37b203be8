"""All that a configured agent node holds: the policy, its inputs, the pilot and the publishers."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from std_msgs.msg import String

from casl_ros.inputs import TopicInputs
from casl_ros.lockstep import DECISION_TOPIC, DEPTH, SIMULATOR_NODE, SimInputs
from casl_ros.loop import Loop
from casl_ros.settings import NodeSettings
from casl_ros.wheels import HEARTBEAT_QOS, HEARTBEAT_TOPIC, Wheels
from casl_runtime.agent import Agent, Observer, Step
from casl_runtime.contract import STOP
from casl_runtime.diagnostics import Diagnostics
from casl_runtime.errors import CaslError
from casl_runtime.messages import encode, layouts
from casl_runtime.outputs import Trace
from casl_runtime.policy import Policy
from casl_runtime.readings import Reading
from casl_runtime.recorder import Recorder
from casl_runtime.safety import STOP_BURST, Pilot
from casl_runtime.sources import simulated
from casl_runtime.sources.devices import Devices, steady_ns

LOOK_EVERY_S, DIAGNOSE_EVERY_S = 0.5, 1.0


class Session(Observer):
    def __init__(self, node: Node, loop: Loop, settings: NodeSettings) -> None:
        self._node, self._settings, self._log = node, settings, node.get_logger()
        self.is_active = False
        self._is_sim = settings.source == "sim"
        policy = Policy(settings.policy, settings.provider)
        self.inputs = settings.inputs(policy.contract)
        self.commands = settings.command_table(policy.contract)
        self.agent = Agent(
            policy,
            greedy=settings.choice == "greedy" or (settings.choice == "auto" and not self._is_sim),
            seed=settings.seed,
            muted=settings.mute,
            sensors=simulated.sensor_settings(policy.contract) if self._is_sim else self.inputs,
        )
        self.pilot = Pilot(self.agent, self.commands, settings, self._announce, in_lockstep=self._is_sim)
        self._arms_itself = self._is_sim  # until a person enables or stops it
        self._strangers: set[str] = set()
        self._now_ns: Callable[[], int] = self._stamp_ns if settings.use_sim_time else steady_ns
        self._topics: TopicInputs | None = None
        self._recorder: Recorder | None = None
        self._last_decision = b""
        self._looked = self._diagnosed = 0.0
        layouts.store()
        with ExitStack() as self._resources:
            self._wheels = Wheels(node, "cmd_vel", settings.command_type == "twist_stamped", settings.frame_id)
            self._resources.callback(lambda: self._wheels.close())
            self._decisions = self._publisher(DiagnosticArray, DECISION_TOPIC, DEPTH)
            self._heartbeats = self._publisher(String, HEARTBEAT_TOPIC, HEARTBEAT_QOS)
            self._statuses = self._publisher(DiagnosticArray, "/diagnostics", 10)
            self._open_inputs(loop)
            self._open_outputs()
            self._resources = self._resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def enable(self) -> str | None:
        """Arm, or return why not."""
        if not self.is_active:
            return "the node is not active"
        self._arms_itself, self._strangers = False, set()
        self._match_subscriber()
        refusal = self.pilot.enable(self._now_ns(), time.monotonic_ns())
        self._beat()  # so that the watchdog is on guard before the first command
        if not refusal and not self._heartbeats.get_subscription_count():
            self._log.warning("no watchdog is listening, so nothing will stop the base if this process dies")
        return refusal

    def stop(self, reason: str) -> None:
        self._arms_itself = False
        self.pilot.stop(reason)
        self._command()

    def halt(self, reason: str) -> None:
        """Stop, and see the whole burst of zeros out, since the loop may never tick again."""
        self.is_active = False
        self.stop(reason)
        # Fast DDS takes back what is still unread when a publisher goes, so the last messages get time too.
        for _ in range(STOP_BURST + 2 if self.pilot.is_commanding else 0):
            self._command()
            self._beat()
            time.sleep(0.02)

    def tick(self) -> None:
        if self.is_active and not self._is_sim:
            self.agent.tick(self._now_ns())
        self._command()
        self._beat()
        now = time.monotonic()
        if now - self._looked >= LOOK_EVERY_S:
            self._looked = now
            self._match_subscriber()
            if self._topics:
                self._topics.connect()
        elif now - self._diagnosed >= DIAGNOSE_EVERY_S and self.is_active:
            self._diagnosed = now
            self._diagnose()

    def stepped(self, step: Step) -> None:
        self.pilot.stepped(step, self._now_ns())
        if self._arms_itself and not self.pilot.armed:
            self.pilot.enable(self._now_ns(), time.monotonic_ns())
            self._beat()
        commanded_ns = self._command()
        shot = step.moment.shots.get(self.agent.fusion.pacing_camera or "")
        stamp_ns = shot.stamp_ns if shot and shot.stamp_ns > 0 else step.moment.time_ns
        if self._is_sim or self._decisions.get_subscription_count():
            self._last_decision = encode.decision(
                step, self.agent.policy.contract, stamp_ns, command_stamp_ns=commanded_ns
            )
            self._decisions.publish(self._last_decision)

    def _command(self) -> int:
        """Publish the command that is due. Returns its stamp, or 0 if there is none."""
        if (command := self.pilot.command(self._now_ns(), time.monotonic_ns())) is None:
            return 0
        if self._arms_itself and command != STOP and not self._is_alone_with_simulator():
            command = STOP
        self._wheels.send(command, stamp_ns := self._stamp_ns())
        return stamp_ns

    def _is_alone_with_simulator(self) -> bool:
        """No person armed the agent, so no real base may hear it move."""
        listeners = self._wheels.listeners()
        if (strangers := listeners - {SIMULATOR_NODE}) - self._strangers and SIMULATOR_NODE in listeners:
            self._strangers |= strangers
            self._log.warning(
                f"{', '.join(sorted(strangers))} also listens on {self._wheels.topic}, and may be a real base, so only"
                " stops are sent; to drive all the same, call casl/enable"
            )
        return listeners == {SIMULATOR_NODE}

    def _beat(self) -> None:
        wheels = self._wheels
        beat = {"commanding": self.pilot.is_commanding, "stamp_ns": self._stamp_ns()}
        where = {"topic": wheels.topic, "is_stamped": wheels.is_stamped, "frame_id": wheels.frame_id}
        self._heartbeats.publish(String(data=json.dumps(beat | {"wheels": where})))

    def _stamp_ns(self) -> int:
        return self._node.get_clock().now().nanoseconds if self._settings.use_sim_time else time.time_ns()

    def _match_subscriber(self) -> None:
        """Never while commanding: a base that is moving must still be able to hear the stop."""
        if self._settings.command_type != "auto" or (self.pilot.is_commanding and not self._is_sim):
            return
        if (is_stamped := self._wheels.subscribers_want_stamped()) not in (None, self._wheels.is_stamped):
            self._wheels.close()
            self._wheels = Wheels(self._node, "cmd_vel", bool(is_stamped), self._settings.frame_id)
            self._log.info(f"commands are now {'TwistStamped' if is_stamped else 'Twist'}, to match the subscriber")

    def _announce(self, news: str) -> None:
        if self.pilot.armed:
            self._log.info(news)
        else:
            self._log.warning(news)
        self._diagnosed = 0.0

    def _diagnose(self) -> None:
        name = self._node.get_fully_qualified_name().lstrip("/")
        statuses = self._diagnostics.statuses(name, self._now_ns(), self._recorder.problem if self._recorder else None)
        self._statuses.publish(encode.diagnostics(self._stamp_ns(), statuses, hardware=name))
        for change in self._diagnostics.changes(statuses):
            self._log.warning(change)

    def _publisher(self, message_class: Any, topic: str, qos: Any) -> Any:
        publisher = self._node.create_publisher(message_class, topic, qos)
        self._resources.callback(self._node.destroy_publisher, publisher)
        return publisher

    def _open_inputs(self, loop: Loop) -> None:
        contract, source = self.agent.policy.contract, self._settings.source
        if source == "sim":
            lockstep = SimInputs(
                self._node, contract, self._lockstep, lambda: self._decisions.publish(self._last_decision)
            )
            self._resources.callback(lockstep.close)
            self._now_ns = lockstep.now_ns
        elif source == "devices":
            if self._settings.use_sim_time:
                raise CaslError("real devices do not keep simulated time; set use_sim_time to false")
            devices = Devices(
                contract, {name: each.source for name, each in self.inputs.items()}, self.agent.muted, loop.wake
            )
            self._resources.callback(devices.close)
            self._resources.callback(setattr, loop, "on_wake", None)
            loop.on_wake = lambda: self._feed(*devices.drain())
        else:
            inputs = self.inputs
            if source == "bag":
                inputs = {name: each.model_copy(update={"source": f"bag/{name}"}) for name, each in inputs.items()}
            self._topics = TopicInputs(self._node, self.agent, inputs, self._now_ns, self._feed)
            self._resources.callback(self._topics.close)

    def _open_outputs(self) -> None:
        self._diagnostics = Diagnostics(self.agent, self.pilot)
        self.agent.observers += [self, self._diagnostics]
        self._resources.callback(self.agent.observers.clear)
        if self._settings.trace:
            trace = Trace(Path(self._settings.trace).expanduser(), self.agent.policy.contract)
            self._resources.callback(trace.close)
            self.agent.observers.append(trace)
        if self._settings.record:
            self._recorder = Recorder(
                Path(self._settings.record).expanduser(), self.agent, lambda text: self._log.error(text)
            )
            self._resources.callback(self._recorder.close, timeout_s=4)
            self.agent.observers.append(self._recorder)

    def _feed(self, *readings: Reading) -> None:
        for reading in readings:
            if self.is_active and reading.received_ns:  # simulated time is zero until /clock arrives
                self.agent.feed(reading)

    def _lockstep(self, readings: list[Reading], time_ns: int) -> bool:
        return self.is_active and self.agent.lockstep(readings, time_ns) is not None
