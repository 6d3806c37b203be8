"""Recordings as lessons: what a policy would have perceived at each step, beside the command that was given.

The steps come from the runtime's own fusion. Each recording's are kept in a file, and never all held in memory.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from casl_runtime.bags.bag import Bag, files_of
from casl_runtime.contract import SECOND, DiscreteActions, Interface, VectorSensor
from casl_runtime.errors import CaslError
from casl_runtime.files import replacing
from casl_runtime.fusion import Fusion, Moment
from casl_runtime.messages import layouts
from casl_runtime.readings import SensorSettings
from casl_runtime.replay import Recording
from casl_runtime.sources.bagged import BareSoundError, UnchosenError
from casl_training.imitation.robot import Microphone, Robot

COMMAND = VectorSensor(name="casl_command", fields=("linear.x", "linear.y", "angular.z"))
PARALLEL_BYTES = 200 << 20  # with less to read, more processes would take longer to start than they save


class Lesson(NamedTuple):
    """A run of steps from one recording. A step's command is NaN if a sensor was at fault."""

    recording: Path
    file: Path
    layout: np.dtype
    start: int
    stop: int

    def steps(self) -> np.ndarray:
        return np.memmap(self.file, self.layout, "r").view(np.ndarray)[self.start : self.stop]

    def commands(self) -> np.ndarray:
        return np.fromfile(self.file.with_suffix(".commands"), "<f4").reshape(-1, 3)[self.start : self.stop]

    @property
    def length(self) -> int:
        return self.stop - self.start


def prepare(recordings: Sequence[Path], robot: Robot, cache: Path) -> list[Lesson]:
    layout = np.dtype(
        [(each.name, each.blank().dtype, each.blank().shape) for each in robot.policy_sensors], align=True
    )
    reading = {name: source.model_dump() for name, source in robot.sensors.items()}
    recipe = [version("casl"), reading, robot.rate_hz, robot.commands.model_dump()]
    files, due, size = [], [], 0
    for recording in recordings:
        if not recording.exists():
            raise CaslError(f"there is no recording at {recording}")
        parts = [(str(part.resolve()), part.stat()) for part in sorted(files_of(recording)) or [recording]]
        identity = json.dumps([recipe, [(name, facts.st_size, facts.st_mtime_ns) for name, facts in parts]])
        if (file := cache / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.steps") in files:
            raise CaslError(f"{recording} is named twice, and could be both learned from and held out; name it once")
        files.append(file)
        if not file.exists():
            due.append(joblib.delayed(_write)(recording, robot, layout, file))
            size += sum(facts.st_size for _, facts in parts)
    cache.mkdir(parents=True, exist_ok=True)
    joblib.Parallel(-1 if size > PARALLEL_BYTES and len(due) > 1 else 1)(due)
    pairs = zip(recordings, files, strict=True)
    return [Lesson(recording, file, layout, 0, file.stat().st_size // layout.itemsize) for recording, file in pairs]


def _write(path: Path, robot: Robot, layout: np.dtype, file: Path) -> None:
    step, usable, fault = np.zeros((), layout), 0, "it is shorter than one step"
    timeout_ns = robot.commands.timeout_s * SECOND or float("inf")
    with replacing(file) as draft, draft.open("wb") as steps, file.with_suffix(".commands").open("wb") as commands:
        for moment in _moments(path, robot):
            for name in robot.sensors:
                step[name] = moment.inputs.get(name, 0)
            shot = moment.shots.get(COMMAND.name)
            # Its time was moved half a step back, so that a command that answers a frame counts for that frame.
            is_in_force = shot and 0 <= moment.time_ns - shot.time_ns <= timeout_ns + SECOND / robot.rate_hz / 2
            command = moment.inputs[COMMAND.name] if is_in_force else COMMAND.blank()
            if faults := [each for each in moment.faults if not each.startswith(COMMAND.name)]:
                command, fault = command + np.nan, faults[0]
            usable += not faults
            steps.write(step.tobytes())
            commands.write(command.astype("<f4").tobytes())
        if not usable:
            raise CaslError(f"{path} has no step to learn from: {fault}")


def _moments(path: Path, robot: Robot) -> Iterator[Moment]:
    recording = Recording(path)
    topics = {name: source.topic for name, source in robot.sensors.items() if source.topic}
    topics[COMMAND.name] = _command_topic(recording, robot.commands.topic)
    microphones = {name: each for name, each in robot.sensors.items() if isinstance(each, Microphone)}
    formats = {name: (each.recorded_rate_hz, each.recorded_channels) for name, each in microphones.items()}
    settings = {**robot.sensors, COMMAND.name: SensorSettings(time="receive", latency_s=0.5 / robot.rate_hz)}
    sensors, unused = (*robot.policy_sensors, COMMAND), DiscreteActions(names=("none",))
    interface = Interface(sensors=sensors, actions=unused, rate_hz=robot.rate_hz)
    fusion = Fusion(interface, False, (), settings, lambda *_: None)
    try:
        for reading in recording.readings(interface, (), topics, formats):
            fusion.add(reading)
            yield from fusion.due(reading.received_ns)
    except UnchosenError as error:
        raise CaslError(f"{error.problem}; set sensors.{error.sensor}.topic, or remove that sensor") from error
    except BareSoundError as error:
        fix = f"set sensors.{error.sensor}.recorded_rate_hz and .recorded_channels"
        raise CaslError(f"{path}: {error.problem}; {fix}") from error
    yield from fusion.finish()
    for name, health in fusion.health.items():
        if health.dropped and not health.used:
            raise CaslError(f"{path}: no reading of {name} could be used: {health.problem}")


def _command_topic(recording: Recording, named: str) -> str:
    topics = recording.source.topics.values() if isinstance(recording.source, Bag) else ()
    found = [each.name for each in topics if each.messages and each.type in (layouts.TWIST, layouts.TWIST_STAMPED)]
    if not found:
        raise CaslError(
            f"{recording.path} has no commands (no Twist or TwistStamped message), so it cannot show what to do;"
            " record the topic that drives the base too, which is usually /cmd_vel"
        )
    chosen = [name for name in found if not named or name.lstrip("/") == named.lstrip("/")]
    if len(chosen) != 1:
        problem = f"no commands on {named}" if named else "several topics of commands"
        raise CaslError(f"{recording.path} has {problem}; set commands.topic to one of: {', '.join(found)}")
    return chosen[0]
