"""Judges live sensors against a policy's needs, for `casl doctor`."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from casl_runtime.agent import Agent, Observer, Step
from casl_runtime.contract import SECOND, AudioSensor, ImageSensor, Sensor
from casl_runtime.files import check_output, head, replacing
from casl_runtime.sound import Sound, to_float

MAKER = "casl doctor"  # written into its picture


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
            tiles = [tile if tile.ndim == 3 else cv2.cvtColor(tile, cv2.COLOR_GRAY2RGB) for tile in tiles]
            notes = PngImagePlugin.PngInfo()
            notes.add_text("Software", MAKER)
            with replacing(picture) as draft:
                Image.fromarray(np.hstack(tiles)).save(draft, "PNG", pnginfo=notes)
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
        if offset_ns := self.agent.fusion.clocks[name].delay_ns:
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
