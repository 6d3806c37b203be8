"""Measures sensor topics for `casl doctor`: a JSON request on standard input, and findings on standard output."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

from rclpy.node import Node

from casl_ros.loop import Loop
from casl_ros.settings import InputSettings
from casl_ros.topic_inputs import TopicInputs
from casl_runtime.agent import Agent
from casl_runtime.policy.inference import Policy
from casl_runtime.runs.measurement import Measurement
from casl_runtime.util.process import StopRequest
from casl_runtime.util.times import SECOND, steady_ns

LOOK_EVERY_NS = SECOND // 4
PATIENCE_S = 7.0  # for discovery, and for an AudioInfo, which comes every 5 s


def main(stop: StopRequest) -> None:
    request = json.load(sys.stdin)
    node = Node("casl_doctor")
    agent = Agent(Policy(request["policy"]), muted=request["muted"])
    measurement = Measurement(agent)
    sources = {name: InputSettings(source=request["topics"].get(name, "")) for name in agent.sensors}
    topics = TopicInputs(node, agent, sources, steady_ns, agent.feed)
    loop = Loop(node, LOOK_EVERY_NS, topics.connect)
    end = time.monotonic() + PATIENCE_S
    while agent.faults(steady_ns()) and time.monotonic() < end and not stop.is_set():
        loop.once()
    end = time.monotonic() + request["seconds"]
    while time.monotonic() < end and not stop.is_set():
        loop.once()
    print(json.dumps(measurement.findings(steady_ns(), Path(request["picture"]))))
    node.destroy_node()
