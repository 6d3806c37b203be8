"""The recent past of one sensor, from which a step takes what it needs."""

from __future__ import annotations

from collections import deque

import numpy as np
import soxr

from casl_runtime import frames
from casl_runtime.clock import DEADBAND_NS, MS, LeastDelay
from casl_runtime.contract import SECOND, AudioSensor, ImageSensor, VectorSensor
from casl_runtime.errors import CaslError
from casl_runtime.frames import Picture
from casl_runtime.readings import Lazy, Snapshot
from casl_runtime.sound import Sound, mix, to_float

READ_AHEAD_NS = 2 * SECOND  # how long a replay waits for a sensor to catch up with a frame
DRIFT_WINDOW_NS = 2 * SECOND
GAP_NS = 200 * MS  # sound that comes this much later than its sample count says follows a real gap


class Shot:
    """One frame or vector, decoded when it is first used."""

    __slots__ = ("_fitted", "_sensor", "_value", "stamp_ns", "time_ns")

    def __init__(
        self, sensor: ImageSensor | VectorSensor, value: Snapshot | Lazy, time_ns: int, stamp_ns: int = 0
    ) -> None:
        self._sensor, self._value = sensor, value
        self.time_ns, self.stamp_ns = time_ns, stamp_ns  # on the shared timeline, and as the sensor stamped it
        self._fitted: np.ndarray | None = None

    @property
    def original(self) -> Snapshot:
        if callable(self._value):
            self._value = self._value()
        if isinstance(self._sensor, ImageSensor) and isinstance(self._value, np.ndarray):
            self._value = Picture.of(self._value)
        return self._value

    def fitted(self) -> np.ndarray:
        """As the policy takes it. Raises CaslError if it is malformed."""
        if self._fitted is None:
            sensor, original = self._sensor, self.original
            if isinstance(sensor, ImageSensor) and isinstance(original, Picture):
                self._fitted = frames.fit(original, sensor)
            elif np.shape(original) == sensor.blank().shape and np.isfinite(original).all():  # type: ignore[arg-type]
                self._fitted = np.array(original, np.float32)
            else:
                raise CaslError(f"the reading is not {sensor.blank().size} finite numbers")
        return self._fitted


class ShotTrack:
    def __init__(self, keep_ns: int) -> None:
        self._keep_ns = keep_ns
        self._shots: deque[Shot] = deque(maxlen=4096)

    def add(self, shot: Shot, restart: bool) -> None:
        if restart:
            self._shots.clear()
        self._shots.append(shot)
        self._forget(shot.time_ns - self._keep_ns)

    def reaches(self, time_ns: int) -> bool:
        return bool(self._shots) and self._shots[-1].time_ns >= time_ns

    def at(self, time_ns: int) -> Shot | None:
        """The last shot taken by then. Times are asked for in order, so older ones are let go."""
        self._forget(time_ns + 5 * MS)  # cameras that are triggered together are stamped a little apart
        return self._shots[0] if self._shots and self._shots[0].time_ns <= time_ns + GAP_NS else None

    def discard(self) -> None:
        """Drop the shot that `at` has just returned."""
        self._shots.popleft()

    def _forget(self, time_ns: int) -> None:
        while len(self._shots) > 1 and self._shots[1].time_ns <= time_ns:
            self._shots.popleft()


class SoundTrack:
    """Sound at the policy's rate, placed by sample count. Times only correct drift and reveal gaps."""

    def __init__(self, sensor: AudioSensor) -> None:
        self.sensor = sensor
        self._keep = sensor.samples + round((READ_AHEAD_NS / SECOND + sensor.lag_s + 2) * sensor.rate_hz)
        self._blocks: deque[np.ndarray] = deque()
        self._first = 0  # the index of the oldest sample held
        self.end = 0  # one past the index of the newest
        self._resampler: soxr.ResampleStream | None = None
        self._run_ns = self._run_start = self._input_rate_hz = self._taken = self._shift_ns = 0
        self._lateness = LeastDelay(DRIFT_WINDOW_NS)

    def add(self, sound: Sound, start_ns: int, restart: bool = False) -> None:
        """An empty sound says that no more is coming for now, which releases what the resampler holds back."""
        samples = mix(to_float(sound.samples), self.sensor.channels)
        if restart:
            self._blocks.clear()
            self._first, self._input_rate_hz = self.end, 0
        if not len(samples):
            self._flush()
            return
        late_ns = start_ns - self._run_ns - self._taken * SECOND // sound.rate_hz
        if sound.rate_hz != self._input_rate_hz or late_ns - self._shift_ns > GAP_NS:
            if self._blocks:
                self._flush()
                silence = min(self.index(start_ns) - self.end, self._keep)
                self._append(np.zeros((max(silence, 0), self.sensor.channels), np.float32))
            self._begin_run(start_ns, sound.rate_hz)
            late_ns = 0
        least_ns = self._lateness.update(start_ns, late_ns)
        if abs(least_ns - self._shift_ns) > DEADBAND_NS:
            self._shift_ns = least_ns
        self._taken += len(samples)
        self._append(self._resampler.resample_chunk(samples) if self._resampler else samples.copy())

    def index(self, time_ns: int) -> int:
        """The number of the sample that falls at this time."""
        elapsed_ns = time_ns - self._run_ns - self._shift_ns
        return self._run_start + (elapsed_ns * self.sensor.rate_hz + SECOND // 2) // SECOND

    def window_end(self, time_ns: int) -> int:
        return self.index(time_ns - round(self.sensor.lag_s * SECOND)) if self._blocks else self.end

    def reaches(self, time_ns: int) -> bool:
        return bool(self._blocks) and self.window_end(time_ns) <= self.end

    def read(self, start: int, stop: int) -> np.ndarray:
        """Those samples, with silence where none are held."""
        window = np.zeros((stop - start, self.sensor.channels), np.float32)
        block_stop = self.end
        for block in reversed(self._blocks):
            if block_stop <= start:
                break
            block_start = block_stop - len(block)
            if (low := max(start, block_start)) < (high := min(stop, block_stop)):
                window[low - start : high - start] = block[low - block_start : high - block_start]
            block_stop = block_start
        return window

    def _begin_run(self, start_ns: int, rate_hz: int) -> None:
        """A run is a stretch of sound with no gap in it."""
        self._run_ns, self._run_start, self._input_rate_hz = start_ns, self.end, rate_hz
        self._taken = self._shift_ns = 0
        self._lateness = LeastDelay(DRIFT_WINDOW_NS)
        self._resampler = None
        if rate_hz not in (0, self.sensor.rate_hz):
            self._resampler = soxr.ResampleStream(rate_hz, self.sensor.rate_hz, self.sensor.channels)

    def _flush(self) -> None:
        if self._resampler:
            self._append(self._resampler.resample_chunk(np.zeros((0, self.sensor.channels), np.float32), last=True))
        self._resampler, self._input_rate_hz = None, 0

    def _append(self, block: np.ndarray) -> None:
        while self._blocks and self._first + len(self._blocks[0]) < self.end - self._keep:
            self._first += len(self._blocks.popleft())
        self._blocks.append(block)
        self.end += len(block)
