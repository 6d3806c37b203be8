"""Judges live sensors against a policy's needs, for `casl doctor`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from casl_runtime.agent import Agent, Observer, Step
from casl_runtime.sensors.base import Check, Sensor
from casl_runtime.sync.synchroniser import SensorStatus
from casl_runtime.util.files import check_output, head, replacing
from casl_runtime.util.times import SECOND

MAKER = "casl doctor"  # written into its picture
TILE_HEIGHT = 336


def check_picture(path: Path) -> None:
    check_output(path, "a picture from casl doctor", lambda: MAKER.encode() in head(path))


class Finding(NamedTuple):
    subject: str
    level: Literal["ok", "note", "problem"]
    text: str
    fix: str = ""

    def line(self) -> str:
        return f"[{self.level}] {self.text}{f'. Fix: {self.fix}' if self.fix else ''}"


class Measurement(Observer):
    """Watches an agent that is being fed, and then judges each of its sensors."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        agent.observers.append(self)
        self._inputs: dict[str, np.ndarray] = {}
        self._checkups = {name: sensor.checkup() for name, sensor in agent.sensors.items()}

    def streamed(self, sensor: str, block: Any, start_ns: int, restart: bool) -> None:
        self._checkups[sensor].note_block(block, start_ns)

    def stepped(self, step: Step) -> None:
        self._inputs |= step.moment.inputs

    def findings(self, now_ns: int, picture: Path) -> list[Finding]:
        sensors = self.agent.sensors
        findings = [self._judge(sensors[name], status) for name, status in self.agent.sensor_statuses(now_ns).items()]
        drawn = [sensor for name, sensor in sensors.items() if sensor.is_drawn and name in self._inputs]
        if drawn:
            _save([sensor.draw(self._inputs[sensor.name]) for sensor in drawn], picture)
            findings.append(Finding("picture", "ok", f"what the policy would see is in {picture}"))
        return findings

    def _judge(self, sensor: Sensor, status: SensorStatus) -> Finding:
        name = sensor.name
        if status.fault:
            fix = "check that its driver is running, and sends at least the policy's rate"
            if status.fault.endswith(sensor.stuck_fault):
                fix = f"unmute or reconnect it; if it is meant to do that, set sensors.{name}.check_signal to false"
            return Finding(name, "problem", status.fault, fix)
        needed_hz = self.agent.policy.contract.rate_hz
        text, checks = self._checkups[name].verdict(status.rate_hz, needed_hz, self._inputs.get(name))
        if status.delay_ns:
            text += f", stamped {status.delay_ns / SECOND:.3f} s before it arrives"
        malformed = f"{status.dropped} malformed ({status.problem})"
        checks.append(Check(status.dropped > 0, malformed, "check the driver's format"))
        failed = [check for check in checks if check.has_failed]
        if not failed:
            return Finding(name, "ok", text)
        problems = ", ".join(check.problem for check in failed)
        return Finding(name, "problem", f"{text}: {problems}", "; ".join(check.fix for check in failed))


def _save(pictures: list[np.ndarray], path: Path) -> None:
    """Write the pictures side by side, enlarged to one height."""
    tiles = []
    for picture in pictures:
        width = TILE_HEIGHT * picture.shape[1] // picture.shape[0]
        tiles.append(cv2.resize(picture, (width, TILE_HEIGHT), interpolation=cv2.INTER_NEAREST))
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", MAKER)
    with replacing(path) as draft:
        Image.fromarray(np.hstack(tiles)).save(draft, "PNG", pnginfo=notes)
