"""The audio sensor: a microphone, of which each step hears a window."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from casl_runtime.errors import CaslError
from casl_runtime.media.audio_stream import AudioStream
from casl_runtime.media.capture import Device, Microphone
from casl_runtime.media.sound import MAX_AUDIO_CHANNELS, MAX_AUDIO_RATE_HZ, MIN_AUDIO_RATE_HZ, PCM, Sound, to_float
from casl_runtime.media.sound_track import SoundTrack
from casl_runtime.messages import layouts
from casl_runtime.messages.layouts import Read, Wire
from casl_runtime.messages.topics import EPISODE_START
from casl_runtime.sensors.base import (
    READ_AHEAD_NS,
    BufferOptions,
    Check,
    Checkup,
    Decoder,
    Sensor,
    SensorBuffer,
    SensorSection,
    uniform_noise,
)
from casl_runtime.sensors.health import UNCHANGED_NS
from casl_runtime.sensors.readings import Moment, Reading
from casl_runtime.sensors.settings import FormatHint
from casl_runtime.util.records import Name
from casl_runtime.util.times import SECOND

DRIVER_TYPES = tuple(
    f"audio_common_msgs/msg/{name}" for name in ("AudioData", "AudioDataStamped", "Audio", "AudioStamped")
)
LONGEST_WINDOW_S = 10
SPARE_S = 2  # of sound that is kept, beyond what a step could ask for
TOO_MUCH_FOR_MONO = 1.7  # seconds of sound in each second of a bag
# What `casl doctor` finds fault with.
SILENT_DB = -80
CLIPPED_PEAK, CLIPPED_SHARE = 0.999, 0.1  # of full scale, and of the blocks
SLOWEST_PACE, FASTEST_PACE = 0.8, 1.25
# The most by which augmentation varies a window.
TILT = 0.5  # of the sample before, which is added to each
GAIN_DECADES = 0.6
HISS_DECADES = -1.5  # under the window's own level, give or take one


class AudioSensor(Sensor):
    """Its values are Sounds of any rate and length, and its input is float32 [sample, channel] in -1..1."""

    # CompressedImage is the core type that casl's own sound rides on.
    message_types: ClassVar[tuple[str, ...]] = (*DRIVER_TYPES, layouts.RAW_AUDIO, layouts.COMPRESSED_IMAGE)
    role: ClassVar[str] = "microphone"
    default_device: ClassVar[str] = "default"
    is_stream: ClassVar[bool] = True
    changes_at_rest: ClassVar[bool] = True
    stuck_fault: ClassVar[str] = "dead (constant samples)"

    kind: Literal["audio"] = "audio"
    name: Name = "microphone"
    rate_hz: int = Field(16_000, ge=MIN_AUDIO_RATE_HZ, le=MAX_AUDIO_RATE_HZ)
    samples: int = Field(1_600, ge=1, le=1 << 20)  # the window that each step hears
    channels: int = Field(1, ge=1, le=MAX_AUDIO_CHANNELS)
    lag_s: float = Field(0.0, ge=0.0, le=1.0)  # the window ends this long before the frame

    def blank(self) -> np.ndarray:
        return np.zeros((self.samples, self.channels), np.float32)

    def __str__(self) -> str:
        return f"{self.name} ({self.samples} samples x {self.channels} at {self.rate_hz} Hz)"

    @classmethod
    def content(cls, type_name: str, first_message: Callable[[], Any]) -> str | None:
        if type_name == layouts.COMPRESSED_IMAGE:
            message = first_message()
            if message is None or not message.format.startswith(PCM):
                return None
        return super().content(type_name, first_message)

    def _decoder(self, type_name: str, wire: Wire, hint: FormatHint) -> Decoder:
        return AudioDecoder(self.name, type_name, wire, hint)

    def track(self) -> SoundTrack:
        keep_s = READ_AHEAD_NS / SECOND + self.lag_s + SPARE_S
        return SoundTrack(self.rate_hz, self.channels, self.samples + round(keep_s * self.rate_hz), self.lag_s)

    def buffer(self, options: BufferOptions) -> SensorBuffer:
        return AudioBuffer(self, options)

    def open_device(self, name: str, wake: Callable[[], None]) -> Device:
        return Microphone(name, self.channels, wake)

    def checkup(self) -> Checkup:
        return AudioCheckup(self.rate_hz)

    @property
    def usual_type(self) -> str:
        return layouts.COMPRESSED_IMAGE

    def message_fields(self, value: Sound) -> tuple[str, tuple[Any, ...]]:
        samples = np.ascontiguousarray(value.samples, value.samples.dtype.newbyteorder("<"))
        layout = f"{PCM}; type={samples.dtype.name}; rate={value.rate_hz}; channels={samples.shape[1]}"
        return layouts.COMPRESSED_IMAGE, (layout, samples.reshape(-1).view(np.uint8))

    def provenance(self, moment: Moment) -> dict[str, int]:
        if self.name not in moment.spans:
            return {}
        start, end = moment.spans[self.name]
        return {f"first_sample.{self.name}": start, f"end_sample.{self.name}": end}

    def audible(self, block: Sound) -> Sound:
        return block

    @classmethod
    def of_array(cls, name: str, shape: tuple[int, ...], dtype: np.dtype, rate_hz: float) -> Sensor | None:
        if len(shape) not in (1, 2) or not re.search("audio|sound|microphone|^mic", name, re.IGNORECASE):
            return None
        sample_rate_hz = shape[0] * rate_hz
        if sample_rate_hz < MIN_AUDIO_RATE_HZ or round(sample_rate_hz, 3) % 1:
            raise ValueError(
                f"{name} must be one step's [sample, channel] of PCM, at metadata['render_fps'] steps a second"
            )
        channels = shape[1] if len(shape) == 2 else 1
        return cls(name=name, rate_hz=round(sample_rate_hz), samples=shape[0], channels=channels)

    def as_input(self, array: np.ndarray) -> np.ndarray:
        return to_float(array)

    def as_value(self, array: np.ndarray) -> Sound:
        return Sound(array, self.rate_hz)

    def can_be_fed_by(self, offered: Sensor) -> bool:
        return isinstance(offered, AudioSensor)

    def noise(self, random: np.random.Generator, inputs: np.ndarray) -> np.ndarray:
        return 0.5 * uniform_noise(random, inputs.shape)

    def augment(self, random: np.random.Generator, inputs: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Vary the gain, make the microphone duller or brighter, and add hiss. Channels keep their balance."""
        gain, tilt, hiss, *_ = draws.T[..., None, None].astype(np.float32)
        inputs[:, 1:] += TILT * tilt * inputs[:, :-1]
        starts = random.integers(len(_hiss()), size=len(inputs))
        static = _hiss().take(starts[:, None] + np.arange(inputs[0].size), mode="wrap").reshape(inputs.shape)
        inputs += static * inputs.std(axis=(1, 2), keepdims=True) * 10 ** (hiss + HISS_DECADES)
        return np.clip(inputs * 10 ** (GAIN_DECADES * gain), -1, 1)


@cache
def _hiss() -> np.ndarray:
    """Return a long stretch of noise, since taking from it is quicker than drawing more."""
    return np.random.default_rng(0).standard_normal(1 << 21, np.float32)


class AudioDecoder(Decoder):
    def __init__(self, name: str, type_name: str, wire: Wire, hint: FormatHint) -> None:
        self._name = name
        self._type_name = type_name
        self._wire = wire
        self._stream = AudioStream(hint.rate_hz, hint.channels)
        # While one channel is assumed: when sound was first logged, and how much has come since.
        self._first_ns: int | None = None
        self._heard_ns = 0

    def decode(self, read: Read, received_ns: int) -> Reading | None:
        try:
            message = layouts.deserialise(read(None), self._type_name, self._wire)
            sound = self._stream.decode(message)
        except CaslError as error:
            return Reading(self._name, error, received_ns)
        if sound is None:
            return None
        header = getattr(message, "header", None)
        stamp = header.stamp if header else getattr(message, "timestamp", None)
        stamp_ns = layouts.stamp_ns(stamp) if stamp else 0
        starts_episode = bool(header and header.frame_id == EPISODE_START)
        return Reading(self._name, sound, received_ns, stamp_ns, starts_episode)

    def info_topic(self, topic: str) -> tuple[str, str] | None:
        if "AudioData" not in self._type_name:  # the others describe themselves
            return None
        folder, slash, _ = topic.rpartition("/")
        return f"{folder}{slash}audio_info", layouts.AUDIO_INFO

    def take_info(self, message: Any) -> None:
        self._stream.take_info(message)

    def misreading(self, reading: Reading) -> str | None:
        if not (self._stream.assumes_mono and isinstance(reading.value, Sound)):
            return None
        if self._first_ns is None:
            self._first_ns = reading.received_ns
        heard_ns, elapsed_ns = self._heard_ns, reading.received_ns - self._first_ns
        self._heard_ns += reading.duration_ns
        if heard_ns > TOO_MUCH_FOR_MONO * elapsed_ns > SECOND:
            times = heard_ns / elapsed_ns
            return f"carries {times:.1f} times the sound that one channel at {self._stream.rate_hz} Hz would"
        return None


class AudioBuffer(SensorBuffer):
    def __init__(self, sensor: AudioSensor, options: BufferOptions) -> None:
        self._sensor = sensor
        self._options = options
        self._track = sensor.track()
        self._silence = Sound(sensor.blank()[:0], sensor.rate_hz)  # of no length, which says that no more is coming
        self._last_sample = b""

    def add(self, reading: Reading, time_ns: int, restart: bool) -> bool:
        sound, health = reading.value, self._options.health
        if not isinstance(sound, Sound):
            raise self._sensor.wrong_value(sound)
        if not len(sound.samples):
            return False
        try:
            self._append(sound, time_ns, restart)
        except CaslError as error:
            health.drop(str(error))
            return False
        start_ns = time_ns + self._options.latency_ns
        health.used_block(start_ns + sound.duration_ns)
        if health.checks_signal:
            self._note_changes(sound, start_ns)
        return True

    def reaches(self, time_ns: int) -> bool:
        return self._track.reaches(time_ns)

    def gather(self, moment: Moment) -> None:
        """A live window ends with the newest sample, unless that is so old that the microphone has stopped."""
        track = self._track
        end = track.window_end(moment.time_ns)
        behind_ns = (end - track.end) * SECOND // track.rate_hz
        if self._options.is_live and behind_ns <= self._options.health.timeout_ns:
            end = min(end, track.end)
        self._put_window(moment, end)

    def start_over(self, now_ns: int) -> None:
        self._last_sample = b""
        self._append(self._silence, now_ns, restart=True)

    def flush(self, now_ns: int) -> None:
        self._append(self._silence, now_ns, restart=False)

    def restore(self, reading: Reading) -> None:
        self._append(reading.value, reading.stamp_ns, reading.starts_episode)

    def recall(self, moment: Moment, provenance: Mapping[str, str], recorded: Sensor) -> None:
        assert isinstance(recorded, AudioSensor)
        track = self._track
        end = int(provenance[f"end_sample.{recorded.name}"]) * track.rate_hz // recorded.rate_hz
        if recorded.rate_hz != track.rate_hz:  # another resampler holds back another amount
            end = min(track.window_end(moment.time_ns), max(end, track.end))
        self._put_window(moment, end)

    def _append(self, sound: Sound, start_ns: int, restart: bool) -> None:
        self._track.add(sound, start_ns, restart)
        self._options.on_block(self._sensor.name, sound, start_ns, restart)

    def _put_window(self, moment: Moment, end: int) -> None:
        start = end - self._sensor.samples
        moment.spans[self._sensor.name] = (start, end)
        moment.inputs[self._sensor.name] = self._track.read(start, end)

    def _note_changes(self, sound: Sound, start_ns: int) -> None:
        samples, health = sound.samples, self._options.health
        before, self._last_sample = self._last_sample, samples[-1].tobytes()
        changes_at_start = before not in (samples[0].tobytes(), b"")
        changes_at_end = samples[-2:-1].tobytes() != self._last_sample
        if sound.duration_ns <= UNCHANGED_NS and changes_at_start and changes_at_end:
            health.changed(start_ns, start_ns + sound.duration_ns)  # the usual case, which needs no search
            return
        is_change = np.append(changes_at_start, (samples[1:] != samples[:-1]).any(axis=1))
        times_ns = start_ns + np.flatnonzero(is_change) * SECOND // sound.rate_hz
        if len(times_ns):
            lulls = np.flatnonzero(np.diff(times_ns) > UNCHANGED_NS)
            for stretch in np.split(times_ns, lulls + 1):
                health.changed(int(stretch[0]), int(stretch[-1]))


class AudioCheckup(Checkup):
    def __init__(self, needed_rate_hz: int) -> None:
        self._needed_rate_hz = needed_rate_hz
        self._blocks: list[tuple[int, int, int, float, float]] = []  # start, length, rate, power, peak

    def note_block(self, block: Sound, start_ns: int) -> None:
        samples = to_float(block.samples)
        if len(samples):
            power = float(samples.var())
            peak = float(np.abs(samples).max())
            self._blocks.append((start_ns, block.duration_ns, block.rate_hz, power, peak))

    def verdict(self, rate_hz: float, needed_hz: float, last_input: np.ndarray | None) -> tuple[str, list[Check]]:
        starts, lengths, rates, powers, peaks = zip(*self._blocks, strict=True)
        given, needed = rates[-1], self._needed_rate_hz
        level_db = 10 * np.log10(np.mean(powers) + 1e-15)
        clipped_share = np.mean(np.greater(peaks, CLIPPED_PEAK))
        pace = sum(lengths) / (starts[-1] + lengths[-1] - starts[0])
        is_off_pace = not SLOWEST_PACE < pace < FASTEST_PACE
        return f"{given} Hz (the policy hears {needed}), level {level_db:.0f} dBFS", [
            Check(given < needed, "its rate is too low", f"capture at {needed} Hz or more"),
            Check(level_db < SILENT_DB, "nearly silent", "raise its gain"),
            Check(bool(clipped_share > CLIPPED_SHARE), "clipping", "lower its gain"),
            Check(is_off_pace, f"{pace:.1f} s of sound arrive each second", "check its rate and channels"),
        ]


class AudioSection(SensorSection):
    kind: ClassVar[str] = "audio"
    alias: ClassVar[str] = "microphone"
    name_hints: ClassVar[tuple[str, ...]] = ("mic", "audio", "sound")

    rate_hz: int = Field(16_000, ge=4_000, le=MAX_AUDIO_RATE_HZ)
    channels: int = Field(1, ge=1, le=MAX_AUDIO_CHANNELS)
    window_s: float = Field(0.0, ge=0, le=LONGEST_WINDOW_S)
    recorded_rate_hz: int = Field(0, ge=0)
    recorded_channels: int = Field(0, ge=0)

    def sensor(self, name: str, rate_hz: float) -> Sensor:
        samples = round(self.rate_hz * self.window_s) or round(self.rate_hz / rate_hz)
        return AudioSensor(name=name, rate_hz=self.rate_hz, samples=samples, channels=self.channels)

    @property
    def format_hint(self) -> FormatHint:
        return FormatHint(self.recorded_rate_hz, self.recorded_channels)
