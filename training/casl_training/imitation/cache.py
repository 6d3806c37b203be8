"""A recording, decoded once: what a policy on the robot would have perceived at each step, and the commands given.

The steps come from the runtime's own synchroniser. They are kept in a file, and never all held in memory.
"""

from __future__ import annotations

import hashlib
import json
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from casl_runtime.actuators.wheels import TWIST_FIELDS, Wheels
from casl_runtime.bags.bag import Bag, files_of
from casl_runtime.errors import CaslError
from casl_runtime.policy.actions import DiscreteActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.readings import Reading
from casl_runtime.sensors.vector import VectorSensor
from casl_runtime.sources.bag import FormatHintError, UnchosenError
from casl_runtime.sources.recording import Recording
from casl_runtime.sync.synchroniser import Synchroniser
from casl_runtime.util.files import replacing
from casl_training.imitation.labels import Commands
from casl_training.imitation.robot_description import Robot

CACHE_VERSION = 2  # raise it when the same recording would give other files
COMMAND = VectorSensor(name="casl_command", fields=TWIST_FIELDS)
PARALLEL_BYTES = 200 << 20  # with less to read, more processes would take longer to start than they save


class Decoded(NamedTuple):
    recording: Path
    file: Path  # of the steps
    times_ns: np.ndarray  # when each step was made, on the recording's clock
    restarts: np.ndarray  # at which of them the memory was cleared
    faults: dict[str, list[int]]  # the steps that each spoiled
    commands: Commands
    losses: list[str]


def step_layout(robot: Robot) -> np.dtype:
    return np.dtype([(each.name, each.blank().dtype, each.blank().shape) for each in robot.policy_sensors], align=True)


def decode(recordings: Sequence[Path], robot: Robot, cache: Path) -> list[Decoded]:
    reading = {name: source.model_dump() for name, source in robot.sensors.items()}
    recipe = [CACHE_VERSION, version("casl"), reading, robot.rate_hz, robot.commands.topic]
    step_bytes = step_layout(robot).itemsize
    found: dict[Path, Decoded | None] = {}
    due, size = [], 0
    for recording in recordings:
        if not recording.exists():
            raise CaslError(f"there is no recording at {recording}")
        parts = [(str(part.resolve()), part.stat()) for part in sorted(files_of(recording)) or [recording]]
        identity = json.dumps([recipe, [(name, facts.st_size, facts.st_mtime_ns) for name, facts in parts]])
        file = cache / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.steps"
        if file in found:
            raise CaslError(f"{recording} is named twice, and could be both learned from and held out; name it once")
        found[file] = _read(recording, file, step_bytes)
        if not found[file]:
            due.append(joblib.delayed(_write)(recording, robot, file))
            size += sum(facts.st_size for _, facts in parts)
    cache.mkdir(parents=True, exist_ok=True)
    on_every_core = size > PARALLEL_BYTES and len(due) > 1
    written = iter(joblib.Parallel(-1 if on_every_core else 1)(due))
    return [decoded or next(written) for decoded in found.values()]


def _read(recording: Path, file: Path, step_bytes: int) -> Decoded | None:
    """Return it from the cache, or None unless both of its files are there and whole."""
    try:
        with np.load(file.with_suffix(".commands")) as kept:
            commands = Commands(kept["command_ns"], kept["twists"])
            notes = json.loads(kept["notes"].item())
            decoded = Decoded(recording, file, kept["step_ns"], kept["restarts"], commands=commands, **notes)
        return decoded if file.stat().st_size == len(decoded.times_ns) * step_bytes else None
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        return None


def _write(path: Path, robot: Robot, file: Path) -> Decoded:
    recording = Recording(path)
    step = np.zeros((), step_layout(robot))
    # Live, as the node's is: a step takes the sound that has come by then, and does not wait for more.
    synchroniser = Synchroniser(_interface(robot), live=True, muted=[COMMAND.name], settings=robot.sensors)
    step_ns: list[int] = []
    restarts, command_ns, twists = [], [], []
    faults: dict[str, list[int]] = {}
    with replacing(file) as draft, draft.open("wb") as steps:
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
                for name in robot.sensors:
                    step[name] = moment.inputs.get(name, 0)
                steps.write(step.tobytes())
        if problem := synchroniser.unusable():
            raise CaslError(f"{path}: {problem}")
        if not twists or len(step_ns) == sum(map(len, faults.values())):
            cause = next(iter([*faults, *recording.losses]), "it is shorter than one step")
            raise CaslError(f"{path} has no step to learn from: {cause}")
    losses = [*recording.losses, *synchroniser.losses()]
    order = np.argsort(command_ns, kind="stable")
    commands = Commands(np.array(command_ns)[order], np.array(twists)[order])
    decoded = Decoded(path, file, np.array(step_ns), np.array(restarts), faults, commands, losses)
    with replacing(file.with_suffix(".commands")) as draft, draft.open("wb") as kept:
        np.savez(
            kept,
            step_ns=decoded.times_ns,
            restarts=decoded.restarts,
            command_ns=commands.times_ns,
            twists=commands.twists,
            notes=json.dumps({"faults": faults, "losses": losses}),
        )
    return decoded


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
    topics[COMMAND.name] = _command_topic(recording, robot.commands.topic)
    formats = {name: section.format_hint for name, section in robot.sensors.items()}
    try:
        yield from recording.readings(_interface(robot), (), topics, formats)
    except UnchosenError as error:
        raise CaslError(f"{error.problem}; set sensors.{error.sensor}.topic, or remove that sensor") from error
    except FormatHintError as error:
        fix = f"set sensors.{error.sensor}.recorded_rate_hz and .recorded_channels"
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
        raise CaslError(f"{recording.path} has {problem}; set commands.topic to one of: {', '.join(found)}")
    return chosen[0]
