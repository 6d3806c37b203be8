"""All that a configured agent node holds: the policy, its inputs, the pilot and the publishers."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

from casl_ros.heartbeat import Heart
from casl_ros.inputs import TopicInputs
from casl_ros.lockstep import DECISION_TOPIC, DEPTH, SIMULATOR_NODE, SimInputs
from casl_ros.loop import Loop
from casl_ros.settings import NodeSettings
from casl_ros.wheels import Wheels
from casl_runtime.agent import Agent, Observer, Step
from casl_runtime.contract import STOP
from casl_runtime.diagnostics import Diagnostics
from casl_runtime.errors import CaslError
from casl_runtime.messages import encode, layouts
from casl_runtime.messages.encode import ERROR, OK, WARN
from casl_runtime.policy import Policy
from casl_runtime.readings import Reading
from casl_runtime.recorder import Recorder
from casl_runtime.safety import STOP_BURST, Pilot
from casl_runtime.sources import simulated
from casl_runtime.sources.devices import Devices, steady_ns
from casl_runtime.trace import Trace

LOOK_EVERY_S, DIAGNOSE_EVERY_S = 0.5, 1.0


class Session(Observer):
    def __init__(self, node: Node, loop: Loop, settings: NodeSettings) -> None:
        self._node, self._settings, self._log = node, settings, node.get_logger()
        self.is_active = False
        self.rival = ""  # why this agent must end, once it has given way to another
        self._is_sim = settings.source == "sim"
        policy = Policy(settings.policy, settings.provider)
        self.inputs = settings.inputs(policy.contract)
        self.commands = settings.command_table(policy.contract)
        is_greedy = (
            simulated.is_greedy(policy.contract, settings.choice) if self._is_sim else settings.choice != "sample"
        )
        self.agent = Agent(
            policy,
            greedy=is_greedy,
            seed=settings.seed,
            muted=settings.mute,
            sensors=simulated.sensor_settings(policy.contract) if self._is_sim else self.inputs,
        )
        self.pilot = Pilot(self.agent, self.commands, settings, self._announce, in_lockstep=self._is_sim)
        self._arms_itself = self._is_sim  # until a person enables or stops it
        self._strangers: set[str] = set()
        self._now_ns: Callable[[], int] = self._stamp_ns if settings.use_sim_time else steady_ns
        self._topics: TopicInputs | None = None
        self._outputs: dict[str, Recorder | Trace] = {}
        self._last_decision = b""
        self._looked = self._diagnosed = 0.0
        layouts.store()
        with ExitStack() as self._resources:
            self._wheels = Wheels(node, "cmd_vel", settings.command_type == "twist_stamped", settings.frame_id)
            self._resources.callback(lambda: self._wheels.close())
            self._decisions = self._publisher(DiagnosticArray, DECISION_TOPIC, DEPTH)
            self._heart = Heart(node, self._give_way)
            self._resources.callback(self._heart.close)
            self.pilot.outside_fault = self._unguarded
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
        self._match_subscriber()
        asks_watchdog = self._settings.require_watchdog and (self._arms_itself or not self.pilot.armed)
        if asks_watchdog and (refusal := self._heart.unready(self._wheels.reaches_base())):
            return refusal
        if refusal := self.pilot.enable(self._now_ns(), time.monotonic_ns()):
            return refusal
        self._arms_itself, self._strangers = False, set()
        self._beat()  # so that the watchdog is on guard before the first command
        return None

    def warnings(self) -> list[str]:
        """What a person who arms it should know."""
        return [*self.agent.fusion.doubts().values(), *filter(None, [self._wheels.unheard()])]

    def stop(self, reason: str) -> None:
        self._arms_itself = False
        self.pilot.stop(reason)
        self._command()

    def halt(self, reason: str) -> None:
        self.is_active = False
        self.stop_fully(reason)

    def stop_fully(self, reason: str) -> None:
        """Stop, and see the whole burst of zeros out, since the loop may never tick again."""
        self.stop(reason)
        # Fast DDS takes back what is still unread when a publisher goes, so the last messages get time too.
        for _ in range(STOP_BURST + 2 if self.pilot.is_commanding else 0):
            self._command()
            self._beat()
            time.sleep(0.02)

    def tick(self) -> None:
        if self.is_active and not self._is_sim:
            self.agent.tick(self._now_ns())
        if not self._is_sim and not self._wheels.publisher.get_subscription_count():
            self.pilot.start_from_rest()  # a base that comes later must not be sent off at full speed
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
        is_unguarded = self._needs_watchdog and not self._heart.reaches_base  # it can find a base seconds after we do
        if is_unguarded and not self._wheels.reaches_only_onlookers():
            self.pilot.start_from_rest()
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
        self._heart.beat(self.pilot.is_commanding, self._stamp_ns(), self._wheels)

    @property
    def _needs_watchdog(self) -> bool:
        """An agent that armed itself moves nothing but the simulator, and so needs none."""
        return self._settings.require_watchdog and not self._arms_itself

    def _unguarded(self) -> str | None:
        return self._heart.fault() if self._needs_watchdog else None

    def _give_way(self, reason: str) -> None:
        self.rival = reason

    def _stamp_ns(self) -> int:
        return self._node.get_clock().now().nanoseconds if self._settings.use_sim_time else time.time_ns()

    def _match_subscriber(self) -> None:
        """Never while a base hears our commands, since it must still be able to hear the stop."""
        is_heard = self.pilot.is_commanding and not self._is_sim and self._wheels.listeners()
        if self._settings.command_type != "auto" or is_heard:
            return
        if (is_stamped := self._wheels.subscribers_want_stamped()) not in (None, self._wheels.is_stamped):
            self._wheels.close()
            self._wheels = Wheels(self._node, "cmd_vel", bool(is_stamped), self._settings.frame_id)
            self._beat()  # so that the watchdog changes too
            self._log.info(f"commands are now {'TwistStamped' if is_stamped else 'Twist'}, to match the subscriber")

    def _announce(self, news: str) -> None:
        if self.pilot.armed:
            self._log.info(news)
        else:
            self._log.warning(news)
        self._diagnosed = 0.0

    def _diagnose(self) -> None:
        name = self._node.get_fully_qualified_name().lstrip("/")
        statuses = self._diagnostics.statuses(name, self._now_ns(), self._parts())
        self._statuses.publish(encode.diagnostics(self._stamp_ns(), statuses, hardware=name))
        for change in self._diagnostics.changes(statuses):
            self._log.warning(change)

    def _parts(self) -> dict[str, tuple[int, str]]:
        troubles: dict[str, tuple[int, str | None]] = {}
        if not self._arms_itself:
            troubles["base"] = (WARN, self._wheels.unheard())
            troubles["watchdog"] = (ERROR if self._settings.require_watchdog else WARN, self._heart.fault())
        troubles |= {name: (ERROR, output.problem) for name, output in self._outputs.items()}
        return {name: (level, trouble) if trouble else (OK, "ok") for name, (level, trouble) in troubles.items()}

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
        record, trace = (
            Path(path).expanduser() if path else None for path in (self._settings.record, self._settings.trace)
        )

        def complain(text: str) -> None:  # rclpy's logger needs a call site of its own for each severity
            self._log.error(text)

        if trace:  # before anything is written
            Trace.check(trace)
        if record:
            self._outputs["recording"] = recorder = Recorder(record, self.agent, complain)
            self._resources.callback(recorder.close, timeout_s=4)
        if trace:
            self._outputs["trace"] = Trace(trace, self.agent.policy.contract, complain, wait=self._is_sim)
            self._resources.callback(self._outputs["trace"].close)
        self.agent.observers += self._outputs.values()

    def _feed(self, *readings: Reading) -> None:
        for reading in readings:
            if self.is_active and reading.received_ns:  # simulated time is zero until /clock arrives
                self.agent.feed(reading)

    def _lockstep(self, readings: list[Reading], time_ns: int) -> bool:
        return self.is_active and self.agent.lockstep(readings, time_ns) is not None
