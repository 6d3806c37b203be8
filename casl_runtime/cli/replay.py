"""`casl replay`: a policy over one recording, or over many."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from casl_runtime.cli.acting import load_policy, observing
from casl_runtime.cli.arguments import ReplayArguments
from casl_runtime.cli.per_sensor import pairs
from casl_runtime.errors import CaslError
from casl_runtime.policy.inference import Policy
from casl_runtime.runs.batch import replay_all
from casl_runtime.runs.replay import Replay
from casl_runtime.runs.verify import Verification
from casl_runtime.sensors.settings import SensorSettings
from casl_runtime.util.process import stop_requests
from casl_runtime.util.times import SECOND


def main(arguments: ReplayArguments) -> dict[str, Any]:
    if not arguments.recordings:
        raise CaslError("name a bag or a video file after the policy")
    if len(arguments.recordings) == 1 and not arguments.cluster:
        return _replay(arguments, arguments.recordings[0])
    if arguments.record or arguments.trace or arguments.dump_inputs or arguments.report:
        raise CaslError("--trace, --report, --record and --dump-inputs are for one recording, without --cluster")
    load_policy(arguments)  # a bad policy is one mistake, and not one for each recording
    return replay_all(partial(_replay, arguments), arguments.recordings, arguments.cluster)


def _verification(arguments: ReplayArguments, policy: Policy, recording: Path) -> Verification:
    if arguments.start or arguments.topic or arguments.time or arguments.latency or arguments.record:
        raise CaslError(
            "--verify follows the whole recording; leave out --start, --topic, --time, --latency and --record"
        )
    return Verification(policy, recording, muted=arguments.mute, tolerance=arguments.tolerance, end_s=arguments.end)


def _plain_replay(arguments: ReplayArguments, policy: Policy, recording: Path) -> Replay:
    sensors: dict[str, dict[str, str]] = {}
    for flag, key, given in (("--time", "time", arguments.time), ("--latency", "latency_s", arguments.latency)):
        for name, value in pairs(flag, given).items():
            sensors.setdefault(name, {})[key] = value
    return Replay(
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


def _replay(arguments: ReplayArguments, recording: Path) -> dict[str, Any]:
    open_steps = _verification if arguments.verify else _plain_replay
    steps = open_steps(arguments, load_policy(arguments), recording)
    duration_s = steps.recording.duration_ns / SECOND
    span_s = min(arguments.end or duration_s, duration_s) - arguments.start
    title = ", ".join([steps.recording.path.name, *steps.recording.topics.values()])
    console, began = Console(stderr=True), time.monotonic()
    with (
        stop_requests() as stop,
        observing(arguments, steps.agent, steps.observers, title, may_wait=True, duration_s=span_s) as result,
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
