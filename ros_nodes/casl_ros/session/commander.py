"""Arms and stops the agent, and sends the pilot's commands under the watchdog's guard."""

from __future__ import annotations

import time
from collections.abc import Callable

from rclpy.node import Node

from casl_ros.command_publisher import CommandPublisher
from casl_ros.heartbeat import Heartbeat
from casl_ros.session.interlock import SimulatorInterlock
from casl_ros.session.reporter import Troubles
from casl_ros.settings import NodeSettings
from casl_runtime.actuators.base import Command
from casl_runtime.agent import Agent, Step
from casl_runtime.control.pilot import Pilot
from casl_runtime.control.timing import STOP_BURST
from casl_runtime.messages.diagnostics import ERROR, WARN

LAST_BURST = STOP_BURST + 2  # Fast DDS takes back what is unread when a publisher goes, so the last get time too
LAST_BURST_PERIOD_S = 0.02


class Commander:
    """`now_ns` is the sensors' clock, and `stamp_ns` the one that messages carry."""

    def __init__(
        self,
        node: Node,
        agent: Agent,
        settings: NodeSettings,
        now_ns: Callable[[], int],
        stamp_ns: Callable[[], int],
        announce: Callable[[str], None],
    ) -> None:
        self._node = node
        self._settings = settings
        self._now_ns = now_ns
        self._stamp_ns = stamp_ns
        self._is_sim = settings.source == "sim"
        self._actuator = settings.actuator(agent.policy.contract)
        self._last_sent: Command | None = None
        self._interlock = SimulatorInterlock(node, is_engaged=self._is_sim)
        self.pilot = Pilot(agent, self._actuator, settings, announce, in_lockstep=self._is_sim)
        self.pilot.outside_fault = self._watchdog_fault
        self._commands = self._open_topic(settings.command_type_name(self._actuator))
        self._heartbeat = Heartbeat(node, self._actuator)

    @property
    def rival(self) -> str:
        """Why this agent must end, once it has given way to another."""
        return self._heartbeat.rival

    def close(self) -> None:
        self._heartbeat.close()
        self._commands.close()

    def enable(self) -> str | None:
        """Arm at a person's request, or return why not."""
        self.match_subscriber()
        asks_watchdog = self._settings.require_watchdog and (self._interlock.is_engaged or not self.pilot.armed)
        if asks_watchdog and (refusal := self._heartbeat.unready(self._commands.reaches_base())):
            return refusal
        if refusal := self.pilot.enable(self._now_ns(), time.monotonic_ns()):
            return refusal
        self._interlock.is_engaged = False
        self._beat()  # so that the watchdog is on guard before the first command
        return None

    def stop(self, reason: str) -> None:
        self._interlock.is_engaged = False
        self.pilot.stop(reason)
        self._command()

    def stop_fully(self, reason: str) -> None:
        """Stop, and see the whole burst of safe commands out, since the loop may never tick again."""
        self.stop(reason)
        for _ in range(LAST_BURST if self.pilot.is_commanding else 0):
            self._command()
            self._beat()
            time.sleep(LAST_BURST_PERIOD_S)

    def tick(self) -> None:
        if not self._is_sim and not self._commands.is_subscribed_to():
            self.pilot.start_from(self._safe_command)  # a base that comes later must not be sent off at full speed
        self._command()
        self._beat()

    def stepped(self, step: Step) -> int:
        """Command what the step decided. Returns the command's stamp, or 0 if there is none."""
        self.pilot.stepped(step, self._now_ns())
        if self._interlock.is_engaged and not self.pilot.armed:
            self.pilot.enable(self._now_ns(), time.monotonic_ns())
            self._beat()
        return self._command()

    def match_subscriber(self) -> None:
        """Change to the type that the base wants, but never while one hears us: it must still hear the stop."""
        is_heard = self.pilot.is_commanding and not self._is_sim and self._commands.listeners()
        if self._settings.command_type != "auto" or is_heard:
            return
        wanted = self._commands.wanted_type()
        if wanted and wanted != self._commands.type_name:
            self._commands.close()
            self._commands = self._open_topic(wanted)
            self._beat()  # so that the watchdog changes too
            self._node.get_logger().info(f"commands are now {self._commands.short_type_name}, to match the subscriber")

    def unheard(self) -> str | None:
        return self._commands.unheard()

    def troubles(self) -> Troubles:
        if self._interlock.is_engaged:
            return {}
        watchdog_level = ERROR if self._settings.require_watchdog else WARN
        return {"base": (WARN, self.unheard()), "watchdog": (watchdog_level, self._heartbeat.fault())}

    def _open_topic(self, type_name: str) -> CommandPublisher:
        return CommandPublisher(self._node, self._actuator, self._actuator.topic, type_name, self._settings.frame_id)

    @property
    def _safe_command(self) -> Command | None:
        return self._actuator.safe_command(self._last_sent)

    def _command(self) -> int:
        """Publish the command that is due. Returns its stamp, or 0 if there is none."""
        command = self.pilot.command(self._now_ns(), time.monotonic_ns())
        if command is None:
            return 0
        safe = self._safe_command
        if (command != safe and not self._interlock.allows_motion(self._commands)) or self._is_base_unguarded():
            self.pilot.start_from(safe)
            command = safe
        if command is None:
            return 0
        stamp_ns = self._stamp_ns()
        self._commands.send(command, stamp_ns)
        self._last_sent = command
        return stamp_ns

    def _beat(self) -> None:
        self._heartbeat.beat(self.pilot.is_commanding, self._stamp_ns(), self._commands, self._safe_command)

    @property
    def _needs_watchdog(self) -> bool:
        """An agent that armed itself moves nothing but the simulator, and so needs none."""
        return self._settings.require_watchdog and not self._interlock.is_engaged

    def _watchdog_fault(self) -> str | None:
        return self._heartbeat.fault() if self._needs_watchdog else None

    def _is_base_unguarded(self) -> bool:
        """Say whether a base may hear us and not the watchdog, which can find one seconds after we do."""
        if not self._needs_watchdog or self._heartbeat.reaches_base:
            return False
        return not self._commands.reaches_only_onlookers()
