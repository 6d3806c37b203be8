"""The sensor seam: all that casl asks of a kind of sensor. A kind is one module that subclasses these."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from casl_runtime.errors import CaslError
from casl_runtime.media.capture import Device
from casl_runtime.media.sound import Sound
from casl_runtime.messages import layouts
from casl_runtime.messages.layouts import Read, Wire
from casl_runtime.messages.topics import EPISODE_START
from casl_runtime.sensors.health import Health
from casl_runtime.sensors.readings import Moment, Reading
from casl_runtime.sensors.settings import NO_HINT, FormatHint, SensorSettings
from casl_runtime.util.kinds import KindedRecord, subclasses
from casl_runtime.util.records import Name
from casl_runtime.util.times import SECOND

READ_AHEAD_NS = 2 * SECOND  # how long a replay waits for a sensor to catch up with a frame
SLOWEST_SHARE = 0.9  # of the policy's rate, at which readings must come

OnBlock = Callable[[str, Any, int, bool], None]  # given the sensor's name, a block, its start and whether it restarts


class BufferOptions(NamedTuple):
    health: Health
    on_block: OnBlock  # a stream tells it of each block that it keeps
    is_live: bool = False
    keep_ns: int = 0  # how far behind its newest reading a step can be
    latency_ns: int = 0  # already taken off the times that the buffer is given


class SensorBuffer(ABC):
    """One sensor's recent readings, from which each step takes its input. Times are on the shared timeline."""

    @abstractmethod
    def add(self, reading: Reading, time_ns: int, restart: bool) -> bool:
        """Keep a reading that began at that time. Returns whether it held anything."""

    @abstractmethod
    def reaches(self, time_ns: int) -> bool:
        """Say whether a step at that time has all that it could wait for."""

    @abstractmethod
    def gather(self, moment: Moment) -> None:
        """Put this sensor's input into the moment, if it has one."""

    @abstractmethod
    def start_over(self, now_ns: int) -> None:
        """Forget every reading, because the clock has gone back."""

    def flush(self, now_ns: int) -> None:  # noqa: B027
        """Let go of anything that is held back, because no more is coming."""

    @abstractmethod
    def restore(self, reading: Reading) -> None:
        """Keep a reading from a casl recording, whose stamp is already on the timeline."""

    @abstractmethod
    def recall(self, moment: Moment, provenance: Mapping[str, str], recorded: Sensor) -> str | None:
        """Put in just what a recorded step used, which was of the sensor `recorded`. Returns what is wrong with it."""


class Decoder(ABC):
    """Turns one topic's serialised messages into one sensor's readings."""

    @abstractmethod
    def decode(self, read: Read, received_ns: int) -> Reading | None:
        """Return the message's reading, or None if it completes none."""

    def can_read(self, read_first: Read) -> bool:
        """Say whether a topic that begins with this message holds what the sensor needs."""
        return True

    def info_topic(self, topic: str) -> tuple[str, str] | None:
        """Return the name and type of a second topic that describes this one, if there may be one."""
        return None

    def take_info(self, message: Any) -> None:  # noqa: B027
        """Take a message from that second topic."""

    def misreading(self, reading: Reading) -> str | None:
        """Given each reading of a bag in turn, say so if their pace shows that the channels were guessed wrongly."""
        return None


class Check(NamedTuple):
    has_failed: bool
    problem: str
    fix: str


class Checkup:
    """What `casl doctor` measures of one live sensor."""

    def note_block(self, block: Any, start_ns: int) -> None:
        pass

    def verdict(self, rate_hz: float, needed_hz: float, last_input: np.ndarray | None) -> tuple[str, list[Check]]:
        """Return a description of the sensor, and the checks that were made."""
        is_slow = rate_hz < SLOWEST_SHARE * needed_hz
        check = Check(is_slow, "too slow", "raise its rate; a dim room or a large frame can lower it")
        return f"{rate_hz:.1f} Hz (the policy steps at {needed_hz:g})", [check]


class Sensor(KindedRecord):
    """A sensor's entry in a policy's description, and through its methods, all that is particular to its kind.

    A *value* is what a Reading holds. An *input* is the array that the policy is given, shaped as `blank` is.
    """

    package: ClassVar[str] = "casl_runtime.sensors"
    message_types: ClassVar[tuple[str, ...]]  # the ROS types that can feed it
    role: ClassVar[str] = ""  # "camera" or "microphone", if that flag and that part of a video file can feed it
    default_device: ClassVar[str] = ""  # empty if it has no devices
    can_pace: ClassVar[bool] = False  # a step is made as its reading arrives
    is_stream: ClassVar[bool] = False  # every reading counts, and not only the newest
    is_drawn: ClassVar[bool] = False  # in reports, and by `casl doctor`
    changes_at_rest: ClassVar[bool] = False  # it goes on changing while the robot stands still
    stuck_fault: ClassVar[str] = "frozen (identical readings)"

    name: Name

    @abstractmethod
    def blank(self) -> np.ndarray:
        """Return the input of a muted sensor."""

    @property
    def is_pose(self) -> bool:
        """Whether it tells a network where the robot is."""
        return False

    def __str__(self) -> str:
        return f"{self.name} ({self.kind})"

    # From messages and devices to a step.

    @classmethod
    def content(cls, type_name: str, first_message: Callable[[], Any]) -> str | None:
        """Name what a topic carries, if this kind knows. `first_message` gives None if there is none to look at."""
        return cls.kind_name() if type_name in cls.message_types else None

    def decoder(self, type_name: str, wire: Wire = "cdr", hint: FormatHint = NO_HINT) -> Decoder:
        if type_name not in self.message_types:
            raise CaslError(f"{self.name} cannot be fed from a {type_name}; it takes: {', '.join(self.message_types)}")
        layouts.store(wire)  # built now, and not while a frame waits
        return self._decoder(type_name, wire, hint)

    @abstractmethod
    def _decoder(self, type_name: str, wire: Wire, hint: FormatHint) -> Decoder: ...

    @abstractmethod
    def buffer(self, options: BufferOptions) -> SensorBuffer: ...

    def open_device(self, name: str, wake: Callable[[], None]) -> Device:
        """Start capturing. Only a kind with a `default_device` is asked to."""
        raise NotImplementedError

    def checkup(self) -> Checkup:
        return Checkup()

    def wrong_value(self, value: Any) -> CaslError:
        return CaslError(f"{self.name} is an {self.kind} sensor, and cannot take a {type(value).__name__}")

    # Recording and drawing.

    @property
    def usual_type(self) -> str:
        """The type in which a simulator's readings are published."""
        return self.message_types[0]

    def encode(self, value: Any, stamp_ns: int, starts_episode: bool = False) -> tuple[str, bytes]:
        """Return the type and bytes of a message from which its decoder gets the same value."""
        header = layouts.header(stamp_ns, EPISODE_START if starts_episode else self.name)
        type_name, fields = self.message_fields(value)
        return type_name, layouts.serialise(type_name, header, *fields)

    @abstractmethod
    def message_fields(self, value: Any) -> tuple[str, tuple[Any, ...]]:
        """Return a stamped message type for the value, and the fields that follow its header."""

    @abstractmethod
    def provenance(self, moment: Moment) -> dict[str, int]:
        """Return what a recording must say of the step for `SensorBuffer.recall` to find its input again."""

    def draw(self, policy_input: np.ndarray) -> np.ndarray:
        """Return an RGB picture of an input. Only a kind that `is_drawn` is asked to."""
        raise NotImplementedError

    def draw_value(self, value: Any, width: int, height: int) -> np.ndarray | None:
        """Return an RGB picture, of at most that size, of a snapshot before it was fitted."""
        return None

    def audible(self, block: Any) -> Sound | None:
        """Return a block as sound for a report, if it is any."""
        return None

    # Simulators and training.

    @classmethod
    def of_array(cls, name: str, shape: tuple[int, ...], dtype: np.dtype, rate_hz: float) -> Sensor | None:
        """Return the sensor for such an array in a Gymnasium observation, if it is of this kind."""
        return None

    def as_input(self, array: np.ndarray) -> np.ndarray:
        """Scale an environment's array as the policy takes it."""
        return array

    def as_value(self, array: np.ndarray) -> Any:
        """Turn a simulator's array into the value of a reading."""
        return array

    def can_be_fed_by(self, offered: Sensor) -> bool:
        """Say whether that sensor of a simulator can stand for this one."""
        return offered == self

    def noise(self, random: np.random.Generator, inputs: np.ndarray) -> np.ndarray:
        """Return what a broken sensor gives in place of a batch of inputs."""
        return uniform_noise(random, inputs.shape) * (1 + 2 * abs(inputs))

    def augment(self, random: np.random.Generator, inputs: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Vary a batch of recorded inputs, perhaps in place. Each has draws in -1..1 that last through its episode."""
        return inputs


AUGMENTATION_DRAWS = 6
AnySensor = Annotated[Sensor, PlainValidator(Sensor.parse), PlainSerializer(Sensor.dump, dict)]


def uniform_noise(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return 2 * random.random(shape, np.float32) - 1


def kind_in_role(role: str) -> str:
    """Return the name of the kind that `--camera` or `--microphone` feeds."""
    return next(name for name, kind in Sensor.kinds().items() if kind.role == role)


def topic_content(type_name: str, first_message: Callable[[], Any]) -> str | None:
    """Name what a topic carries: a kind of sensor, a near miss such as "depth", or nothing of use."""
    contents = (kind.content(type_name, first_message) for kind in Sensor.kinds().values())
    return next(filter(None, contents), None)


class SensorSection(SensorSettings):
    """A sensor's section of ROBOT.yaml. A kind that can be learned from recordings has a subclass."""

    kind: ClassVar[str]  # as it is typed
    alias: ClassVar[str] = ""  # which may be typed in its place
    name_hints: ClassVar[tuple[str, ...]] = ()  # a name with one of these in it need not give the kind
    key_hint: ClassVar[str] = ""  # nor need a section with this key

    topic: str = ""

    @classmethod
    def kinds(cls) -> dict[str, type[SensorSection]]:
        found = {each.kind: each for each in subclasses(cls, Sensor.package)}
        return dict(sorted(found.items()))

    @abstractmethod
    def sensor(self, name: str, rate_hz: float) -> Sensor:
        """Return the sensor of a policy that steps at that rate."""

    @property
    def format_hint(self) -> FormatHint:
        return NO_HINT
