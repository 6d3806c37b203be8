"""What each `casl` command does. The modules that only some of them need are imported there, to start quickly."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from casl_runtime import cli
from casl_runtime.agent import Agent, Observer
from casl_runtime.contract import SECOND, Interface
from casl_runtime.dashboard import Dashboard
from casl_runtime.errors import CaslError
from casl_runtime.outputs import InputDump, Summary
from casl_runtime.policy import Policy, PolicyFile, bundled_names
from casl_runtime.process import keep_freed_memory, stop_requests
from casl_runtime.readings import SensorSettings
from casl_runtime.sources import simulated
from casl_runtime.sources.devices import Devices, steady_ns
from casl_runtime.trace import Trace

FIRST_READING_S = 10.0  # a device that opens and then gives nothing for this long is an error


def run(arguments: cli.Run) -> dict[str, Any]:
    if arguments.sim and (arguments.camera or arguments.microphone):
        raise CaslError("give either --sim, or --camera and --microphone")
    if not arguments.sim and (arguments.episodes is not None or arguments.fast):
        raise CaslError("--episodes and --fast are for a simulator; add --sim TASK")
    if not all(limit is None or limit > 0 for limit in (arguments.episodes, arguments.seconds)):
        raise CaslError("--episodes and --seconds must be above 0")
    policy = _load(arguments)
    return _run_simulator(arguments, policy, arguments.sim) if arguments.sim else _run_devices(arguments, policy)


def _run_simulator(arguments: cli.Run, policy: Policy, task: str) -> dict[str, Any]:
    agent = Agent(
        policy,
        greedy=simulated.is_greedy(policy.contract, arguments.choice),
        seed=arguments.seed,
        muted=arguments.mute,
        sensors=simulated.sensor_settings(policy.contract),
    )
    world = simulated.Simulation(task, policy.contract, arguments.seed, arguments.mute)
    episodes = arguments.episodes or (math.inf if arguments.seconds else 10)

    def status() -> str:
        return "{episodes} episodes, mean return {mean_return:.2f}".format(**world.summary()) if world.episodes else ""

    with (
        closing(world),
        stop_requests() as stop,
        _observing(arguments, agent, agent.observers, task, may_wait=arguments.fast, status=status) as result,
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


def _run_devices(arguments: cli.Run, policy: Policy) -> dict[str, Any]:
    agent = Agent(policy, greedy=arguments.choice != "sample", seed=arguments.seed, muted=arguments.mute)
    frame_is_waiting = threading.Event()

    def status() -> str:
        return "; ".join(agent.fusion.faults(steady_ns())) or "Ctrl-C stops"

    with ExitStack() as stack:
        devices = Devices(
            policy.contract, device_names(arguments, policy.contract), arguments.mute, frame_is_waiting.set
        )
        stack.callback(devices.close)
        stop = stack.enter_context(stop_requests())
        result = stack.enter_context(_observing(arguments, agent, agent.observers, "live sensors", False, status))
        began = time.monotonic()
        while (
            not stop.is_set()
            and _is_within(arguments.seconds, began)
            and (agent.steps or _is_within(FIRST_READING_S, began))
        ):
            frame_is_waiting.wait(0.01)
            frame_is_waiting.clear()
            for reading in devices.drain():
                agent.feed(reading)
            agent.tick(steady_ns())
    if not agent.steps and not stop.is_set():
        raise CaslError(f"no step was made: {status()}; casl doctor can tell more")
    return result


def replay(arguments: cli.Replay) -> dict[str, Any]:
    if not arguments.recordings:
        raise CaslError("name a bag or a video file after the policy")
    if len(arguments.recordings) == 1 and not arguments.cluster:
        return _replay(arguments, arguments.recordings[0])
    if arguments.record or arguments.trace or arguments.dump_inputs or arguments.report:
        raise CaslError("--trace, --report, --record and --dump-inputs are for one recording, without --cluster")
    from casl_runtime import fleet

    _load(arguments)  # a bad policy is one mistake, and not one for each recording
    return fleet.replay(partial(_replay, arguments), arguments.recordings, arguments.cluster)


def _replay(arguments: cli.Replay, recording: Path) -> dict[str, Any]:
    from casl_runtime.replay import Replay
    from casl_runtime.verify import Verification

    policy = _load(arguments)
    steps: Replay | Verification
    if arguments.verify:
        if arguments.start or arguments.topic or arguments.time or arguments.latency or arguments.record:
            raise CaslError(
                "--verify follows the whole recording; leave out --start, --topic, --time, --latency and --record"
            )
        steps = Verification(
            policy, recording, muted=arguments.mute, tolerance=arguments.tolerance, end_s=arguments.end
        )
    else:
        sensors: dict[str, dict[str, str]] = {}
        for flag, key, given in (("--time", "time", arguments.time), ("--latency", "latency_s", arguments.latency)):
            for name, value in pairs(flag, given).items():
                sensors.setdefault(name, {})[key] = value
        steps = Replay(
            policy,
            recording,
            topics=pairs("--topic", arguments.topic),
            muted=arguments.mute,
            sensors={name: SensorSettings.model_validate(fields) for name, fields in sensors.items()},
            audio_rate_hz=arguments.audio_rate,
            audio_channels=arguments.audio_channels,
            start_s=arguments.start,
            end_s=arguments.end,
            greedy=arguments.choice != "sample",
            seed=arguments.seed,
        )
    duration_s = steps.recording.duration_ns / SECOND
    span_s = min(arguments.end or duration_s, duration_s) - arguments.start
    title = ", ".join([steps.recording.path.name, *steps.recording.topics.values()])
    console, began = Console(stderr=True), time.monotonic()
    with (
        stop_requests() as stop,
        _observing(arguments, steps.agent, steps.observers, title, may_wait=True, duration_s=span_s) as result,
        Progress(console=console, disable=not console.is_terminal, transient=True) as progress,
    ):
        bar = progress.add_task("replay", total=span_s or None)
        for step in steps:
            progress.update(bar, completed=step.time_s - arguments.start)
            if stop.is_set():
                break
    if stop.is_set():
        return result | {"ok": False, "interrupted": True}
    return steps.result() | result | {"duration_s": span_s, "times_real_time": span_s / (time.monotonic() - began)}


def inspect(arguments: cli.Inspect) -> dict[str, Any]:
    path = Path(arguments.target).expanduser()
    if (
        path.suffix == ".onnx"
        or (path / "policy.onnx").exists()
        or (arguments.target in bundled_names() and not path.exists())
    ):
        file = PolicyFile.read(arguments.target)
        return {
            "path": str(file.path),
            "bytes": file.path.stat().st_size,
            "sha256": file.sha256,
        } | file.contract.model_dump(mode="json")
    if not path.exists():
        raise CaslError(
            f"there is no policy or recording at {path}; the bundled policies are: {', '.join(bundled_names())}"
        )
    from casl_runtime.replay import Recording

    return Recording(path).describe()


def doctor(arguments: cli.Doctor) -> dict[str, Any]:
    from casl_runtime.doctor import examine

    if not 0.5 <= arguments.seconds <= 600:
        raise CaslError("--seconds must be between 0.5 and 600")
    contract = PolicyFile.read(arguments.policy).contract
    devices, topics = device_names(arguments, contract), pairs("--topic", arguments.topic)
    if devices and topics:
        raise CaslError("give either --topic, or --camera and --microphone")
    for name in (*topics, *arguments.mute):
        contract.sensor(name)
    findings = examine(arguments.policy, devices, topics, arguments.mute, arguments.seconds, arguments.picture)
    ok = not any(finding.level == "problem" for finding in findings)
    if arguments.json:
        return {"ok": ok, "findings": [finding._asdict() for finding in findings]}
    return {finding.subject: finding.line() for finding in findings} | {"ok": ok}


def pairs(flag: str, given: list[str]) -> dict[str, str]:
    if malformed := [text for text in given if "=" not in text]:
        raise CaslError(
            f"{flag} {malformed[0]} does not say which sensor; write, for example, {flag} camera={malformed[0]}"
        )
    return dict(text.split("=", 1) for text in given)


def device_names(arguments: cli.Devices, policy: Interface) -> dict[str, str]:
    """By sensor. A device that names none goes to the next sensor of its kind."""
    names = {}
    for kind, given in (("image", arguments.camera), ("audio", arguments.microphone)):
        free = [sensor.name for sensor in policy.sensors if sensor.kind == kind]
        for text in sorted(given, key=lambda text: text.partition("=")[0] not in free):
            if not free:
                raise CaslError(f"the policy has no {kind} sensor left for {text}")
            sensor, _, device = text.partition("=") if text.partition("=")[0] in free else (free[0], "", text)
            names[sensor] = device
            free.remove(sensor)
    return names


def _is_within(seconds: float | None, began: float) -> bool:
    return seconds is None or time.monotonic() - began < seconds


def _load(arguments: cli.Acting) -> Policy:
    if arguments.seed < 0:
        raise CaslError("--seed must be 0 or more")
    keep_freed_memory()
    return Policy(arguments.policy, arguments.provider, explains=arguments.report is not None)


@contextmanager
def _observing(
    arguments: cli.Acting,
    agent: Agent,
    observers: list[Observer],
    title: str,
    may_wait: bool,
    status: Callable[[], str] | None = None,
    duration_s: float = 3600,
) -> Iterator[dict[str, Any]]:
    """Attaches the outputs that were asked for. The result that it yields is filled in when they have closed."""
    _check_outputs(arguments, agent.policy)
    contract, summary, recorder, trace = agent.policy.contract, Summary(), None, None
    complain = partial(print, "casl:", file=sys.stderr)
    result: dict[str, Any] = {}
    with ExitStack() as stack:

        def attach(observer: Observer) -> None:
            observers.append(observer)
            stack.callback(observer.close)

        attach(summary)
        if arguments.record:
            from casl_runtime.recorder import Recorder

            recorder = Recorder(arguments.record, agent, complain, may_wait)
            attach(recorder)
        if arguments.trace:
            attach(trace := Trace(arguments.trace, contract, complain, may_wait))
        if arguments.dump_inputs:
            attach(InputDump(arguments.dump_inputs, contract))
        if arguments.report:
            from casl_runtime.report.page import Report

            attach(Report(arguments.report, agent.policy, title, duration_s))
        if status and sys.stderr.isatty() and not arguments.json:
            attach(Dashboard(contract, status))
        yield result
    result |= summary.result() | {"provider": agent.policy.provider}
    if recorder and recorder.problem:
        result |= {"ok": False, "recording": recorder.problem, "frames_lost": recorder.frames_lost}
    if trace and trace.problem:
        result |= {"ok": False, "trace": trace.problem}


def _check_outputs(arguments: cli.Acting, policy: Policy) -> None:
    """Before anything is written: no output may land on an input, on another output or on a file of another kind."""
    taken = [policy.path]
    if isinstance(arguments, cli.Replay):
        from casl_runtime.bags.bag import files_of

        taken += [path for each in arguments.recordings for path in (each, *files_of(each))]
    for path in filter(None, (arguments.record, arguments.trace, arguments.dump_inputs, arguments.report)):
        for other in taken:
            if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                raise CaslError(f"writing {path} would overwrite {other}; choose another name")
        taken.append(path)
    if arguments.trace:
        Trace.check(arguments.trace)
    if arguments.dump_inputs:
        InputDump.check(arguments.dump_inputs)
    if arguments.report:
        from casl_runtime.report.page import Report

        Report.check(arguments.report)
