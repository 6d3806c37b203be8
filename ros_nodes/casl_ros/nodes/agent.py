"""The agent's lifecycle node."""

from __future__ import annotations

import gc
import time
import traceback
from typing import Any

import cv2
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter
from std_srvs.srv import SetBool, Trigger

from casl_ros import params_file, settings
from casl_ros.loop import Loop
from casl_ros.rclpy_private import parameter_overrides
from casl_ros.session.session import Session
from casl_runtime.control.arming import RequestAge
from casl_runtime.control.timing import COMMAND_PERIOD_NS
from casl_runtime.errors import CaslError, explain
from casl_runtime.util.process import StopRequest, keep_freed_memory

SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE
ENABLE_SERVICE = "casl/enable"
ROS_OWN = ("qos_overrides.", "start_type_description_service", "use_global_arguments")


class AgentNode(LifecycleNode):
    def __init__(self) -> None:
        super().__init__(settings.NODE_NAME)
        self.session: Session | None = None
        given = {name: value for name, value in parameter_overrides(self).items() if not name.startswith(ROS_OWN)}
        self.initial = params_file.load(given, self.get_namespace())
        self.set_parameters([Parameter("use_sim_time", value=self.initial.use_sim_time)])
        self._names = ["use_sim_time"]
        self._shown: set[str] = set()  # parameters that nobody set, and that only show what is in force
        self._request_age = RequestAge()
        stated = {name: each.model_dump(exclude_unset=True) for name, each in self.initial.sensors.items()}
        self._declare(self.initial.model_dump(exclude={"use_sim_time"}) | {"sensors": stated})
        self.add_on_set_parameters_callback(self._check_change)
        self.create_service(SetBool, ENABLE_SERVICE, self._on_enable)
        self.create_service(Trigger, "casl/reset", self._on_reset)
        self.loop = Loop(self, COMMAND_PERIOD_NS, lambda: self.session.tick() if self.session else None)

    def on_configure(self, state: Any) -> Any:
        try:
            session = Session(self, self.loop, settings.parse(self._values()))
        except (CaslError, OSError) as error:
            self.get_logger().error(explain(error))
            return FAILURE
        except Exception:  # rclpy would swallow it without a word
            self.get_logger().error(traceback.format_exc())
            return FAILURE
        for name in self._shown:
            self.undeclare_parameter(name)
            self._names.remove(name)
        stated = set(self._names)
        self._declare({"sensors": {name: each.model_dump() for name, each in session.sensor_settings.items()}})
        self._shown = set(self._names) - stated
        self.session = session
        self.get_logger().info(f"{session.agent.policy.path.name} is running on {session.agent.policy.provider}")
        return SUCCESS

    def on_activate(self, state: Any) -> Any:
        assert self.session
        self.session.activate()
        if self.get_parameter("source").value != "sim":
            service = self.resolve_service_name(ENABLE_SERVICE)
            self.get_logger().info(
                f'disarmed. To drive: ros2 service call {service} std_srvs/srv/SetBool "{{data: true}}"'
            )
        return SUCCESS

    def on_deactivate(self, state: Any) -> Any:
        assert self.session
        self.session.deactivate("deactivated")
        return SUCCESS

    def on_cleanup(self, state: Any) -> Any:
        self.release("shut down")
        gc.collect()
        return SUCCESS

    on_shutdown = on_error = on_cleanup

    def release(self, reason: str) -> None:
        session, self.session = self.session, None
        if session:
            try:
                session.deactivate(reason)
            finally:
                session.close()

    def _on_enable(self, request: Any, response: Any) -> Any:
        if not request.data:
            if self.session:
                self.session.commander.stop("disabled by request")
            response.success, response.message = True, "disarmed"
        elif not self.session:
            response.message = "not armed: the node is not configured"
        elif stale := self._request_age.refusal(self.loop.sent_ns, time.time_ns()):
            response.message = f"not armed: {stale}"
            self.get_logger().warning(response.message)
        elif refusal := self.session.enable():
            response.message = f"not armed: {refusal}"
        else:
            response.success = True
            response.message = ". Warning: ".join(["armed", *self.session.warnings()])
        return response

    def _on_reset(self, _request: Any, response: Any) -> Any:
        if self.session:
            self.session.agent.reset()
        response.success = self.session is not None
        response.message = "memory cleared" if self.session else "the node is not configured"
        return response

    def _declare(self, values: dict[str, Any]) -> None:
        for name, value in settings.flatten(values):
            if not self.has_parameter(name):
                descriptor = ParameterDescriptor(description=settings.describe(name), dynamic_typing=True)
                if isinstance(value, tuple):
                    value = list(value) or ""  # an empty list would have no type
                self.declare_parameter(name, value, descriptor, ignore_override=True)
                self._names.append(name)

    def _values(self) -> dict[str, Any]:
        return {name: _plain(self.get_parameter(name).value) for name in self._names if name not in self._shown}

    def _check_change(self, changes: list[Parameter]) -> SetParametersResult:
        ours = {change.name: _plain(change.value) for change in changes if not change.name.startswith(ROS_OWN)}
        if ours and self.session:  # a speed limit that seemed to be set, and was not, would be dangerous
            return SetParametersResult(successful=False, reason="parameters are read when configuring; clean up first")
        try:
            settings.parse(self._values() | ours)
        except CaslError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self._shown -= set(ours)
        return SetParametersResult(successful=True)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def main(stop: StopRequest) -> None:
    keep_freed_memory()
    cv2.setNumThreads(1)  # on a busy robot, a step must not wait for a pool's thread to be given a core
    node = AgentNode()
    try:
        if node.initial.autostart and (node.trigger_configure() != SUCCESS or node.trigger_activate() != SUCCESS):
            raise SystemExit(2)
        gc.freeze()  # a full collection of everything that was imported would hold up a step by tens of milliseconds
        while not stop.is_set():
            try:
                node.loop.once()
            except Exception as error:
                if node.session:
                    node.session.commander.stop(f"error: {explain(error)}")
                node.get_logger().error(traceback.format_exc(), throttle_duration_sec=5)
            if node.session and node.session.commander.rival:
                raise CaslError(node.session.commander.rival)
            if stop.is_suspending:
                if node.session:
                    node.session.commander.stop_fully("suspended")
                stop.suspend()
    finally:
        node.release(stop.reason or "the agent is exiting")
        node.destroy_node()
        gc.unfreeze()
