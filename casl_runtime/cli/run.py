"""`casl run`: a policy on a simulator, or on a camera and a microphone."""

from __future__ import annotations

import math
import threading
import time
from contextlib import ExitStack, closing
from typing import Any

from casl_runtime.agent import Agent
from casl_runtime.cli.acting import load_policy, observing
from casl_runtime.cli.arguments import RunArguments
from casl_runtime.cli.per_sensor import device_names
from casl_runtime.errors import CaslError
from casl_runtime.policy.inference import Policy
from casl_runtime.sources import simulator
from casl_runtime.sources.devices import Devices
from casl_runtime.util.process import stop_requests
from casl_runtime.util.times import steady_ns

DEFAULT_EPISODES = 10
TICK_S = 0.01  # the longest wait for a frame, after which the clock may make a step
FIRST_READING_S = 10.0  # a device that opens and then gives nothing for this long is an error


def main(arguments: RunArguments) -> dict[str, Any]:
    if arguments.sim and (arguments.camera or arguments.microphone):
        raise CaslError("give either --sim, or --camera and --microphone")
    if not arguments.sim and (arguments.episodes is not None or arguments.fast or arguments.words):
        raise CaslError("--episodes, --fast and --words are for a simulator; add --sim TASK")
    if not all(limit is None or limit > 0 for limit in (arguments.episodes, arguments.seconds)):
        raise CaslError("--episodes and --seconds must be above 0")
    policy = load_policy(arguments)
    return _run_simulator(arguments, policy, arguments.sim) if arguments.sim else _run_devices(arguments, policy)


def _run_simulator(arguments: RunArguments, policy: Policy, task: str) -> dict[str, Any]:
    agent = Agent(
        policy,
        greedy=simulator.is_greedy(policy.contract, arguments.choice),
        seed=arguments.seed,
        muted=arguments.mute,
        sensors=simulator.sensor_settings(policy.contract),
    )
    world = simulator.Simulation(task, policy.contract, arguments.seed, arguments.mute, arguments.words)
    episodes = arguments.episodes or (math.inf if arguments.seconds else DEFAULT_EPISODES)

    def status() -> str:
        return "{episodes} episodes, mean return {mean_return:.2f}".format(**world.summary()) if world.episodes else ""

    with (
        closing(world),
        stop_requests() as stop,
        observing(arguments, agent, agent.observers, task, may_wait=arguments.fast, status=status) as result,
    ):
        began = time.monotonic()
        while world.episodes < episodes and not stop.is_set() and _is_within(arguments.seconds, began):
            readings = [reading for reading in world.observe() if reading.sensor in policy.contract.by_name]
            step = agent.lockstep(readings, world.time_ns)
            assert step is not None
            world.act(step.action)
            if not arguments.fast:
                time.sleep(max(began + agent.steps / policy.contract.rate_hz - time.monotonic(), 0))
    return result | world.summary()


def _run_devices(arguments: RunArguments, policy: Policy) -> dict[str, Any]:
    agent = Agent(policy, greedy=arguments.choice != "sample", seed=arguments.seed, muted=arguments.mute)
    frame_is_waiting = threading.Event()

    def status() -> str:
        return "; ".join(agent.faults(steady_ns())) or "Ctrl-C stops"

    with ExitStack() as stack:
        devices = Devices(
            policy.contract, device_names(arguments, policy.contract), arguments.mute, frame_is_waiting.set
        )
        stack.callback(devices.close)
        stop = stack.enter_context(stop_requests())
        result = stack.enter_context(observing(arguments, agent, agent.observers, "live sensors", False, status))
        began = time.monotonic()
        while (
            not stop.is_set()
            and _is_within(arguments.seconds, began)
            and (agent.steps or _is_within(FIRST_READING_S, began))
        ):
            frame_is_waiting.wait(TICK_S)
            frame_is_waiting.clear()
            for reading in devices.drain():
                agent.feed(reading)
            agent.tick(steady_ns())
    if not agent.steps and not stop.is_set():
        raise CaslError(f"no step was made: {status()}; casl doctor can tell more")
    return result


def _is_within(seconds: float | None, began: float) -> bool:
    return seconds is None or time.monotonic() - began < seconds
