"""Opens the recording and the trace that the agent node was asked for."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from rclpy.node import Node

from casl_ros.settings import NodeSettings
from casl_runtime.agent import Agent
from casl_runtime.runs.recorder import Recorder
from casl_runtime.runs.trace import Trace

RECORDER_CLOSE_S = 4.0


def open_outputs(node: Node, agent: Agent, settings: NodeSettings, resources: ExitStack) -> dict[str, Recorder | Trace]:
    """Return them by their names in /diagnostics. `resources` will close them."""

    def complain(text: str) -> None:  # rclpy's logger needs a call site of its own for each severity
        node.get_logger().error(text)

    outputs: dict[str, Recorder | Trace] = {}
    trace_path = Path(settings.trace).expanduser()
    if settings.trace:  # before anything is written
        Trace.check(trace_path)
    if settings.record:
        outputs["recording"] = recorder = Recorder(Path(settings.record).expanduser(), agent, complain)
        resources.callback(recorder.close, timeout_s=RECORDER_CLOSE_S)
    if settings.trace:
        outputs["trace"] = trace = Trace(trace_path, agent.policy.contract, complain, wait=settings.source == "sim")
        resources.callback(trace.close)
    return outputs
