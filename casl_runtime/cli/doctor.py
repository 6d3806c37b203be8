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
from typing import Any, get_args

import numpy as np

from casl_runtime.agent import Agent
from casl_runtime.cli.arguments import DoctorArguments
from casl_runtime.cli.per_sensor import device_names, pairs
from casl_runtime.errors import CaslError
from casl_runtime.policy.file import PolicyFile
from casl_runtime.policy.inference import Policy
from casl_runtime.policy.providers import GPU_SWAP, Provider, is_installed
from casl_runtime.runs.measurement import Finding, Measurement, check_picture
from casl_runtime.sources.devices import Devices
from casl_runtime.util.times import steady_ns

SHORTEST_S, LONGEST_S = 0.5, 600  # of a measurement
TIMED_STEPS = 20
BUSIEST_SHARE = 0.8  # of the time between steps, that one may take


def main(arguments: DoctorArguments) -> dict[str, Any]:
    if not SHORTEST_S <= arguments.seconds <= LONGEST_S:
        raise CaslError(f"--seconds must be between {SHORTEST_S} and {LONGEST_S}")
    contract = PolicyFile.read(arguments.policy).contract
    devices = device_names(arguments, contract)
    topics = pairs("--topic", arguments.topic)
    if devices and topics:
        raise CaslError("give either --topic, or --camera and --microphone")
    for name in (*topics, *arguments.mute):
        contract.sensor(name)
    findings = _examine(arguments.policy, devices, topics, arguments.mute, arguments.seconds, arguments.picture)
    ok = not any(finding.level == "problem" for finding in findings)
    if arguments.json:
        return {"ok": ok, "findings": [finding._asdict() for finding in findings]}
    return {finding.subject: finding.line() for finding in findings} | {"ok": ok}


def _examine(
    policy_name: str,
    devices: Mapping[str, str],
    topics: Mapping[str, str],
    muted: Collection[str],
    seconds: float,
    picture: Path,
) -> list[Finding]:
    check_picture(picture)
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
    findings = []
    for provider in get_args(Provider):
        if not is_installed(provider):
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
        for _ in range(TIMED_STEPS):
            policy.step({}, state, False, np.zeros(policy.contract.noise_size, np.float32), True)
        step_s = (time.perf_counter() - began) / TIMED_STEPS
        text = f"the policy runs in {step_s * 1000:.2f} ms"
        if step_s * policy.contract.rate_hz > BUSIEST_SHARE:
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
    has_profile = any(os.environ.get(f"{name}_DEFAULT_PROFILES_FILE") for name in ("FASTRTPS", "FASTDDS"))
    is_local = os.environ.get("ROS_LOCALHOST_ONLY") == "1"  # which the profile's UDP transport would reach past
    if "fastrtps" in os.environ.get("RMW_IMPLEMENTATION", "fastrtps") and not has_profile and not is_local:
        profile = f"{sys.prefix}/share/casl/launch/fastdds.xml"
        fix = f"where the camera's driver starts, export FAST{{DDS,RTPS}}_DEFAULT_PROFILES_FILE={profile}"
        findings.append(
            Finding("transport", "note", "a driver on Fast DDS's defaults can delay frames over 500 KB", fix)
        )
    return findings


def _measure_devices(
    policy: Policy, names: Mapping[str, str], muted: Collection[str], seconds: float, picture: Path
) -> list[Finding]:
    everyone = policy.contract.by_name
    findings, opened = [], []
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
    """Measure them in a process of its own, because the runtime never imports ROS."""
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
