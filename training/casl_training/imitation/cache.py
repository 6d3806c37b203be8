"""A recording, decoded once: what a policy on the robot would have perceived at each step, and the commands given.

The steps come from the runtime's own synchroniser. They are kept in files, and never all held in memory.
"""

from __future__ import annotations

import hashlib
import json
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

from casl_runtime.actuators.wheels import TWIST_FIELDS, Wheels
from casl_runtime.bags.bag import Bag, files_of
from casl_runtime.errors import CaslError
from casl_runtime.policy.actions import DiscreteActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.base import Sensor
from casl_runtime.sensors.readings import Reading
from casl_runtime.sensors.vector import VectorSensor
from casl_runtime.sources.bag import FormatHintError, UnchosenError
from casl_runtime.sources.recording import Recording
from casl_runtime.sources.tub import Tub, is_tub, tub_files
from casl_runtime.sync.synchroniser import Synchroniser
from casl_runtime.util.files import replacing
from casl_training.imitation.columns import Column, Snapshots, Windows, WindowWriter
from casl_training.imitation.labels import Commands
from casl_training.imitation.robot_description import Robot

CACHE_VERSION = 3  # raise it when the same recording would give other files
COMMAND = VectorSensor(name="casl_command", fields=TWIST_FIELDS)
PARALLEL_BYTES = 200 << 20  # with less to read, more processes would take longer to start than they save


class Decoded(NamedTuple):
    recording: Path
    columns: dict[str, Column]  # by sensor
    times_ns: np.ndarray  # when each step was made, on the recording's clock
    restarts: np.ndarray  # at which of them the memory was cleared
    faults: dict[str, list[int]]  # the steps that each spoiled
    commands: Commands
    losses: list[str]


def decode(recordings: Sequence[Path], robot: Robot, cache: Path) -> list[Decoded]:
    reading = {name: source.model_dump() for name, source in robot.sensors.items()}
    recipe = [CACHE_VERSION, version("casl"), reading, robot.rate_hz, robot.commands.topic]
    found: dict[Path, Decoded | None] = {}
    due, size = [], 0
    for recording in recordings:
        if not recording.exists():
            raise CaslError(f"there is no recording at {recording}")
        files = tub_files(recording) if is_tub(recording) else files_of(recording)
        parts = [(str(part.resolve()), part.stat()) for part in sorted(files) or [recording]]
        identity = json.dumps([recipe, [(name, facts.st_size, facts.st_mtime_ns) for name, facts in parts]])
        index = cache / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.commands"
        if index in found:
            raise CaslError(f"{recording} is named twice, and could be both learned from and held out; name it once")
        found[index] = _read(recording, robot, index)
        if not found[index]:
            due.append(joblib.delayed(_write)(recording, robot, index))
            size += sum(facts.st_size for _, facts in parts)
    cache.mkdir(parents=True, exist_ok=True)
    on_every_core = size > PARALLEL_BYTES and len(due) > 1
    written = iter(joblib.Parallel(-1 if on_every_core else 1)(due))
    return [decoded or next(written) for decoded in found.values()]


def _file(index: Path, sensor: Sensor) -> Path:
    return index.with_suffix(f".{sensor.name}.steps")


def _read(recording: Path, robot: Robot, index: Path) -> Decoded | None:
    """Return it from the cache, or None unless all of its files are there and whole."""
    try:
        with np.load(index) as kept:
            step_ns = kept["step_ns"]
            columns: dict[str, Column] = {}
            for sensor in robot.policy_sensors:
                file = _file(index, sensor)
                if sensor.is_stream:
                    ends = kept[f"ends.{sensor.name}"]
                    columns[sensor.name] = Windows(sensor, file, len(step_ns), ends)
                    size = ends[-1] * sensor.blank()[0].nbytes
                else:
                    columns[sensor.name] = Snapshots(sensor, file, len(step_ns))
                    size = len(step_ns) * sensor.blank().nbytes
                if file.stat().st_size != size:
                    return None
            commands = Commands(kept["command_ns"], kept["twists"])
            notes = json.loads(kept["notes"].item())
            return Decoded(recording, columns, step_ns, kept["restarts"], commands=commands, **notes)
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        return None


def _write(path: Path, robot: Robot, index: Path) -> Decoded | None:
    recording = Recording(path)
    blanks = {sensor.name: sensor.blank() for sensor in robot.policy_sensors}
    # Live, as the node's is: a step takes the sound that has come by then, and does not wait for more.
    synchroniser = Synchroniser(_interface(robot), live=True, muted=[COMMAND.name], settings=robot.sensors)
    step_ns: list[int] = []
    restarts, command_ns, twists = [], [], []
    faults: dict[str, list[int]] = {}
    with ExitStack() as stack:
        drafts = {each.name: stack.enter_context(replacing(_file(index, each))) for each in robot.policy_sensors}
        files = {name: stack.enter_context(draft.open("wb")) for name, draft in drafts.items()}
        streams = {each.name: WindowWriter(files.pop(each.name)) for each in robot.policy_sensors if each.is_stream}
        for reading in _readings(recording, robot):
            if reading.sensor == COMMAND.name:
                command_ns.append(reading.received_ns)
                twists.append(_twist(reading))
            synchroniser.add(reading)
            for moment in synchroniser.due(reading.received_ns):
                if moment.faults:
                    faults.setdefault(moment.faults[0], []).append(len(step_ns))
                step_ns.append(reading.received_ns if synchroniser.is_paced_by_sensor else moment.time_ns)
                restarts.append(moment.restart)
                inputs = blanks | moment.inputs
                for name, file in files.items():
                    file.write(inputs[name].tobytes())
                for name, stream in streams.items():
                    stream.add(inputs[name], moment.spans[name][1])
        if problem := synchroniser.unusable():
            raise CaslError(f"{path}: {problem}")
        if not twists or len(step_ns) == sum(map(len, faults.values())):
            cause = next(iter([*faults, *recording.losses]), "it is shorter than one step")
            raise CaslError(f"{path} has no step to learn from: {cause}")
    order = np.argsort(command_ns, kind="stable")
    arrays: dict[str, Any] = {
        "step_ns": step_ns,
        "restarts": restarts,
        "command_ns": np.array(command_ns)[order],
        "twists": np.array(twists)[order],
        "notes": json.dumps({"faults": faults, "losses": [*recording.losses, *synchroniser.losses()]}),
    }
    arrays |= {f"ends.{name}": stream.ends for name, stream in streams.items()}
    with replacing(index) as draft, draft.open("wb") as kept:
        np.savez(kept, **arrays)
    return _read(path, robot, index)


def _interface(robot: Robot) -> Interface:
    unused = DiscreteActions(names=("none",))
    return Interface(sensors=(*robot.policy_sensors, COMMAND), actions=unused, rate_hz=robot.rate_hz)


def _twist(reading: Reading) -> np.ndarray:
    with suppress(CaslError):
        if callable(reading.value):
            return np.asarray(reading.value(), float)
    return COMMAND.blank() + np.nan


def _readings(recording: Recording, robot: Robot) -> Iterator[Reading]:
    topics = {name: source.topic for name, source in robot.sensors.items() if source.topic}
    if isinstance(recording.source, Tub):
        topics = {}
    else:
        topics[COMMAND.name] = _command_topic(recording, robot.commands.topic)
    formats = {name: section.format_hint for name, section in robot.sensors.items()}
    try:
        yield from recording.readings(_interface(robot), (), topics, formats)
    except UnchosenError as error:
        raise CaslError(
            f"{error.problem}; set sensors.{error.sensor}.topic in --config, or remove that sensor"
        ) from error
    except FormatHintError as error:
        fix = f"set sensors.{error.sensor}.recorded_rate_hz and .recorded_channels in --config"
        raise CaslError(f"{recording.path}: {error.problem}; {fix}") from error


def _command_topic(recording: Recording, named: str) -> str:
    topics = recording.source.topics.values() if isinstance(recording.source, Bag) else ()
    found = [each.name for each in topics if each.messages and each.type in Wheels.message_types.values()]
    if not found:
        raise CaslError(
            f"{recording.path} has no commands (no Twist or TwistStamped message), so it cannot show what to do;"
            " record the topic that drives the base too, which is usually /cmd_vel"
        )
    chosen = [name for name in found if not named or name.lstrip("/") == named.lstrip("/")]
    if len(chosen) != 1:
        problem = f"no commands on {named}" if named else "several topics of commands"
        raise CaslError(
            f"{recording.path} has {problem}; in --config, set commands.topic to one of: {', '.join(found)}"
        )
    return chosen[0]
