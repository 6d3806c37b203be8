"""The `casl` command's arguments. Importing this loads nothing heavy, so that --help is quick."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, UseAppendAction, arg

from casl_runtime.cli.console import Flag
from casl_runtime.policy.providers import Provider

WordsFolder = Annotated[
    str,
    arg(
        metavar="FOLDER",
        help="For the track: recorded words, in a folder for each of go, stop, left, right and other.",
        help_behavior_hint="(default: synthesised words)",
    ),
]


@dataclass(kw_only=True)
class ActingArguments:
    """What `run` and `replay` share."""

    policy: Annotated[Positional[str], arg(metavar="POLICY")]
    """A policy.onnx, or the name of a bundled policy such as mining."""
    trace: Path | None = None
    """Write a CSV row for each step."""
    report: Path | None = None
    """Write one HTML page that shows why the policy acted."""
    record: Path | None = None
    """Write a new rosbag2 MCAP, for replay --verify."""
    dump_inputs: Path | None = None
    """Write what the policy saw as an .npz: one array per sensor, steps first."""
    mute: Annotated[UseAppendAction[list[str]], arg(metavar="SENSOR")] = field(default_factory=list)
    """Feed this sensor blank frames or silence."""
    choice: Literal["auto", "greedy", "sample"] = "auto"
    """How actions are chosen. auto is greedy, but samples in a simulator if the policy learned from reward."""
    seed: int = 0
    """For sampling, and for the simulator."""
    provider: Provider = "cpu"
    """Where the network runs. It is an error if that cannot be used, or does not give the CPU's outputs."""
    json: Flag = False
    """Print the result as one JSON object."""


@dataclass(kw_only=True)
class DeviceArguments:
    camera: Annotated[UseAppendAction[list[str]], arg(metavar="[SENSOR=]DEVICE")] = field(default_factory=list)
    """A number, a path such as /dev/video0, or a stream's URL. By default, 0."""
    microphone: Annotated[UseAppendAction[list[str]], arg(metavar="[SENSOR=]DEVICE")] = field(default_factory=list)
    """A number, or part of a name. By default, the system's."""


@dataclass(kw_only=True)
class RunArguments(DeviceArguments, ActingArguments):
    """Run a policy on a simulator, or on a camera and a microphone. It commands no robot."""

    sim: Annotated[str | None, arg(metavar="TASK")] = None
    """Play this task: such as mining, rover, track-1, goal-search, atari:GAME, module:Class or a Gymnasium id."""
    words: WordsFolder = ""
    episodes: int | None = None
    """With --sim, stop after this many. By default, 10, unless --seconds is given."""
    fast: Flag = False
    """With --sim, do not keep to real time."""
    seconds: float | None = None
    """Stop after this long. Ctrl-C stops at any time, and keeps what was asked for."""


@dataclass(kw_only=True)
class ReplayArguments(ActingArguments):
    """Run a policy over a bag or a video file, or over many with one summary."""

    recordings: Annotated[Positional[tuple[Path, ...]], arg(metavar="RECORDING")]
    """A ROS 1 or ROS 2 bag, a Donkeycar tub or a video file."""
    cluster: Annotated[str | None, arg(metavar="ADDRESS")] = None
    """Share the recordings out on this Ray cluster: HOST:PORT, or auto."""
    topic: Annotated[UseAppendAction[list[str]], arg(metavar="SENSOR=TOPIC")] = field(default_factory=list)
    """Needed only if several topics fit."""
    audio_rate: Annotated[int, arg(metavar="HZ")] = 0
    """Of bare PCM that has no AudioInfo."""
    audio_channels: int = 0
    """Of the same. By default, 1."""
    start: float = 0.0
    """Seconds into the recording."""
    end: float | None = None
    """Seconds into the recording."""
    time: Annotated[UseAppendAction[list[str]], arg(metavar="SENSOR=MODE")] = field(default_factory=list)
    """header or receive. By default, header stamps, moved onto the bag's clock if they are off."""
    latency: Annotated[UseAppendAction[list[str]], arg(metavar="SENSOR=SECONDS")] = field(default_factory=list)
    """How long before its time a sensor's reading was really captured."""
    verify: Flag = False
    """Compare with the decisions in a recording made by --record, and exit with 1 if one differs."""
    tolerance: float | None = None
    """With --verify: how far probabilities may differ. The recorded option is then followed."""


@dataclass(kw_only=True)
class DemonstrateArguments:
    """Record a scripted person who drives on a simulated track and talks, as a bag for `casl-train imitate`."""

    task: Annotated[Positional[str], arg(metavar="TRACK")]
    """A numbered track, such as track-1."""
    bag: Annotated[Positional[Path], arg(metavar="BAG")]
    """A new folder, or a new .mcap file."""
    minutes: float = 10.0
    words: WordsFolder = ""
    width: int = 160
    """Of the camera's frames, which are 4:3."""
    fps: float = 14.985
    seed: int = 0
    """For the driver, the light and the voices."""
    json: Flag = False
    """Print the result as one JSON object."""


@dataclass(kw_only=True)
class InspectArguments:
    """Describe a policy, a bag, a Donkeycar tub or a video file."""

    target: Annotated[Positional[str], arg(metavar="POLICY|RECORDING")]
    json: Flag = False
    """Print the result as one JSON object."""


@dataclass(kw_only=True)
class DoctorArguments(DeviceArguments):
    """Check the installation, ROS and the sensors, and say how to fix what is wrong."""

    policy: Annotated[Positional[str], arg(metavar="POLICY")] = "mining"
    """The policy whose needs the sensors must meet."""
    topic: Annotated[UseAppendAction[list[str]], arg(metavar="SENSOR=TOPIC")] = field(default_factory=list)
    """Measure ROS topics, and not devices."""
    mute: Annotated[UseAppendAction[list[str]], arg(metavar="SENSOR")] = field(default_factory=list)
    """Leave this sensor out."""
    seconds: float = 3.0
    """How long to measure for."""
    picture: Path = Path("casl-doctor.png")
    """Where to save what the policy would see."""
    json: Flag = False
    """Print the result as one JSON object."""
