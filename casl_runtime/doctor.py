"""`casl doctor`: what is wrong with the installation, ROS or the sensors, and the fix for each."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np

from casl_runtime.agent import Agent, Observer, Step
from casl_runtime.contract import SECOND, AudioSensor, ImageSensor, Sensor
from casl_runtime.errors import CaslError
from casl_runtime.policy import GPU_SWAP, PROVIDERS, Policy
from casl_runtime.sound import Sound, to_float
from casl_runtime.sources.devices import Devices, steady_ns


class Finding(NamedTuple):
    subject: str
    level: Literal["ok", "note", "problem"]
    text: str
    fix: str = ""

    def line(self) -> str:
        return f"[{self.level}] {self.text}{f'. Fix: {self.fix}' if self.fix else ''}"


def examine(
    policy_name: str,
    devices: Mapping[str, str],
    topics: Mapping[str, str],
    muted: Collection[str],
    seconds: float,
    picture: Path,
) -> list[Finding]:
    findings = [_packages()]
    try:
        policy = Policy(policy_name)
    except (CaslError, ImportError, AttributeError) as error:
        return [*findings, Finding("policy", "problem", str(error)), *_ros()]
    findings += [*_providers(policy_name), *_ros()]
    if topics:
        return findings + _measure_topics(policy_name, topics, muted, seconds, picture)
    return findings + _measure_devices(policy, devices, muted, seconds, picture)


def _packages() -> Finding:
    names = {distribution.name.lower().replace("_", "-") for distribution in importlib.metadata.distributions()}
    found = sorted(names & {"onnxruntime", "onnxruntime-gpu"})
    if len(found) > 1:
        text = "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files"
        return Finding("onnxruntime", "problem", text, GPU_SWAP)
    if not importlib.util.find_spec("onnxruntime"):
        return Finding("onnxruntime", "problem", "it is not installed", "pip install --force-reinstall onnxruntime")
    return Finding("onnxruntime", "ok", ", ".join(f"{n} {importlib.metadata.version(n)}" for n in found) or "installed")


def _providers(policy_name: str) -> list[Finding]:
    import onnxruntime

    findings = []
    for provider in ("cpu", "cuda", "tensorrt"):
        if PROVIDERS[provider] not in onnxruntime.get_available_providers():
            if provider == "cuda" and shutil.which("nvidia-smi"):
                findings.append(
                    Finding(provider, "note", "there is a GPU, but this onnxruntime cannot use it", GPU_SWAP)
                )
            continue
        try:
            policy = Policy(policy_name, provider)
        except CaslError as error:
            findings.append(Finding(provider, "note", str(error)))
            continue
        state, began = policy.blank_state(), time.perf_counter()
        for _ in range(20):
            policy.step({}, state, False, np.zeros(3, np.float32), True)
        step_s = (time.perf_counter() - began) / 20
        text = f"the policy runs in {step_s * 1000:.2f} ms"
        if step_s * policy.contract.rate_hz > 0.8:
            findings.append(Finding(provider, "problem", f"{text}, too slow for its rate", "use a smaller network"))
        else:
            findings.append(Finding(provider, "ok", text))
    return findings


def _ros() -> list[Finding]:
    distro = os.environ.get("ROS_DISTRO")
    if not importlib.util.find_spec("rclpy"):
        fix = "source /opt/ros/$ROS_DISTRO/setup.bash, in a venv made from ROS's Python with --system-site-packages"
        return [Finding("ros", "problem" if distro else "note", "rclpy is not found; only the ROS nodes need it", fix)]
    loading = subprocess.run([sys.executable, "-c", "import rclpy.node"], capture_output=True, text=True, check=False)
    if loading.returncode:
        fix = (
            "make the venv from the Python that ROS was built for: /usr/bin/python3 -m venv --system-site-packages DIR"
        )
        return [Finding("ros", "problem", f"rclpy does not load: {_last_line(loading.stderr)}", fix)]
    middleware = os.environ.get("RMW_IMPLEMENTATION", "the default middleware")
    findings = [Finding("ros", "ok", f"rclpy loads, with {middleware}, in domain {os.environ.get('ROS_DOMAIN_ID', 0)}")]
    prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
    if not any(Path(prefix, "share/ament_index/resource_index/packages/casl").exists() for prefix in prefixes):
        fix = f"export AMENT_PREFIX_PATH={sys.prefix}:$AMENT_PREFIX_PATH"
        findings.append(Finding("ros package", "problem" if distro else "note", "ros2 launch will not find casl", fix))
    if "fastrtps" in os.environ.get("RMW_IMPLEMENTATION", "fastrtps") and not any(
        os.environ.get(f"{name}_DEFAULT_PROFILES_FILE") for name in ("FASTRTPS", "FASTDDS")
    ):
        profile = f"{sys.prefix}/share/casl/launch/fastdds.xml"
        fix = f"where the camera's driver starts, export FAST{{DDS,RTPS}}_DEFAULT_PROFILES_FILE={profile}"
        findings.append(
            Finding("transport", "note", "a driver on Fast DDS's defaults can delay frames over 500 KB", fix)
        )
    return findings


def _measure_devices(
    policy: Policy, names: Mapping[str, str], muted: Collection[str], seconds: float, picture: Path
) -> list[Finding]:
    everyone, findings, opened = policy.contract.by_name, [], []
    for name in (name for name in everyone if name not in muted):
        try:  # one at a time, so that a missing camera does not hide the state of the microphone
            opened.append(Devices(policy.contract, names, everyone.keys() - {name}, lambda: None))
        except CaslError as error:
            findings.append(Finding(name, "problem", *str(error).split("; ", 1)))
    measurement = Measurement(Agent(policy, muted={*muted, *(finding.subject for finding in findings)}))
    end = time.monotonic() + seconds
    while opened and time.monotonic() < end:
        time.sleep(0.002)
        for reading in (reading for devices in opened for reading in devices.drain()):
            measurement.agent.feed(reading)
    findings += measurement.findings(steady_ns(), picture)
    for devices in opened:
        devices.close()
    return findings


def _measure_topics(
    policy_name: str, topics: Mapping[str, str], muted: Collection[str], seconds: float, picture: Path
) -> list[Finding]:
    """In a process of its own, because the runtime never imports ROS."""
    request = json.dumps(
        {"policy": policy_name, "topics": topics, "muted": muted, "seconds": seconds, "picture": str(picture)}
    )
    probe = subprocess.run(
        [sys.executable, "-m", "casl_ros", "probe"], input=request, capture_output=True, text=True, check=False
    )
    if probe.returncode:
        return [Finding("topics", "problem", f"they could not be measured: {_last_line(probe.stderr)}")]
    return [Finding(*finding) for finding in json.loads(_last_line(probe.stdout))]


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


class Measurement(Observer):
    """Watches an agent that is being fed, and then judges each of its sensors."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        agent.observers.append(self)
        self._inputs: dict[str, np.ndarray] = {}
        self._blocks: dict[str, list[tuple[int, int, int, float, float]]] = {}  # start, length, rate, power, peak

    def heard(self, sensor: str, sound: Sound, start_ns: int, restart: bool) -> None:
        if len(samples := to_float(sound.samples)):
            block = (start_ns, sound.duration_ns, sound.rate_hz, float(samples.var()), float(np.abs(samples).max()))
            self._blocks.setdefault(sensor, []).append(block)

    def stepped(self, step: Step) -> None:
        self._inputs |= step.moment.inputs

    def findings(self, now_ns: int, picture: Path) -> list[Finding]:
        sensors = [self.agent.policy.contract.sensor(name) for name in self.agent.fusion.health]
        findings = [self._judge(sensor, now_ns) for sensor in sensors]
        if seen := [self._inputs[s.name] for s in sensors if isinstance(s, ImageSensor) and s.name in self._inputs]:
            tiles = [
                cv2.resize(p, (336 * p.shape[1] // p.shape[0], 336), interpolation=cv2.INTER_NEAREST) for p in seen
            ]
            tiles = [cv2.cvtColor(tile, cv2.COLOR_RGB2BGR if tile.ndim == 3 else cv2.COLOR_GRAY2BGR) for tile in tiles]
            picture.write_bytes(cv2.imencode(".png", np.hstack(tiles))[1].tobytes())
            findings.append(Finding("picture", "ok", f"what the policy would see is in {picture}"))
        return findings

    def _judge(self, sensor: Sensor, now_ns: int) -> Finding:
        name, health = sensor.name, self.agent.fusion.health[sensor.name]
        if fault := health.fault(now_ns):
            fix = "check that its driver is running, and sends at least the policy's rate"
            if "dead" in fault or "frozen" in fault:
                fix = f"unmute or reconnect it; if it is meant to do that, set sensors.{name}.check_signal to false"
            return Finding(name, "problem", fault, fix)
        needed_hz, rate_hz = self.agent.policy.contract.rate_hz, health.rate_hz(now_ns)
        if isinstance(sensor, AudioSensor):
            text, checks = self._judge_sound(sensor)
        else:
            text = f"{rate_hz:.1f} Hz (the policy steps at {needed_hz:g})"
            checks = [
                (rate_hz < 0.9 * needed_hz, "too slow", "raise its rate; a dim room or a large frame can lower it")
            ]
        if isinstance(sensor, ImageSensor) and (pixels := self._inputs.get(name)) is not None:
            text += f", brightness {pixels.mean():.0f} of 255, contrast {pixels.std():.0f}"
            is_blind = pixels.std() < 2 or not 8 < pixels.mean() < 247
            checks.append((is_blind, "nearly blank", "uncover the lens, or change the light or the exposure"))
        if offset_ns := self.agent.fusion.clocks[name].stamp_offset_ns:
            text += f", stamped {offset_ns / SECOND:.3f} s before it arrives"
        checks.append(
            (health.dropped > 0, f"{health.dropped} malformed ({health.problem})", "check the driver's format")
        )
        problems = [(problem, fix) for is_wrong, problem, fix in checks if is_wrong]
        if not problems:
            return Finding(name, "ok", text)
        return Finding(
            name, "problem", f"{text}: {', '.join(p for p, _ in problems)}", "; ".join(f for _, f in problems)
        )

    def _judge_sound(self, sensor: AudioSensor) -> tuple[str, list[tuple[bool, str, str]]]:
        starts, lengths, rates, powers, peaks = zip(*self._blocks[sensor.name], strict=True)
        level_db = 10 * np.log10(np.mean(powers) + 1e-15)
        pace = sum(lengths) / (starts[-1] + lengths[-1] - starts[0])
        return f"{rates[-1]} Hz (the policy hears {sensor.rate_hz}), level {level_db:.0f} dBFS", [
            (rates[-1] < sensor.rate_hz, "its rate is too low", f"capture at {sensor.rate_hz} Hz or more"),
            (level_db < -80, "nearly silent", "raise its gain"),
            (sum(peak > 0.999 for peak in peaks) > len(peaks) / 10, "clipping", "lower its gain"),
            (not 0.8 < pace < 1.25, f"{pace:.1f} s of sound arrive each second", "check its rate and channels"),
        ]
