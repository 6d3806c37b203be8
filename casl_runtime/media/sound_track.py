"""A microphone's recent sound, resampled and placed in time."""

from __future__ import annotations

from collections import deque

import numpy as np
import soxr

from casl_runtime.media.sound import Sound, mix, to_float
from casl_runtime.util.times import DEADBAND_NS, MS, SECOND

DRIFT_WINDOW_NS = 2 * SECOND
GAP_NS = 200 * MS  # sound that comes this much later than its sample count says follows a real gap


class LeastDelay:
    """The least of the recent delays. Transport only ever adds delay, so this is the part that is not jitter."""

    def __init__(self, window_ns: int) -> None:
        self._window_ns = window_ns
        self._rising: deque[tuple[int, int]] = deque()

    def update(self, time_ns: int, delay_ns: int) -> int:
        while self._rising and self._rising[-1][1] >= delay_ns:
            self._rising.pop()
        self._rising.append((time_ns, delay_ns))
        while self._rising[0][0] < time_ns - self._window_ns:
            self._rising.popleft()
        return self._rising[0][1]


class SoundTrack:
    """Sound at one rate, placed by sample count. Times only correct drift and reveal gaps."""

    def __init__(self, rate_hz: int, channels: int, keep_samples: int, lag_s: float = 0.0) -> None:
        self.rate_hz = rate_hz
        self._channels = channels
        self._keep = keep_samples
        self._lag_ns = round(lag_s * SECOND)
        self._blocks: deque[np.ndarray] = deque()
        self._first = 0  # the index of the oldest sample held
        self.end = 0  # one past the index of the newest
        self._resampler: soxr.ResampleStream | None = None
        # A run is a stretch of sound with no gap in it.
        self._run_ns = 0
        self._run_start = 0  # the index of its first sample
        self._input_rate_hz = 0
        self._taken = 0  # samples of it, at the input's rate
        self._shift_ns = 0  # how far it has drifted
        self._lateness = LeastDelay(DRIFT_WINDOW_NS)

    def add(self, sound: Sound, start_ns: int, restart: bool = False) -> None:
        """An empty sound says that no more is coming for now, which releases what the resampler holds back."""
        samples = mix(to_float(sound.samples), self._channels)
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
                self._append(np.zeros((max(silence, 0), self._channels), np.float32))
            self._begin_run(start_ns, sound.rate_hz)
            late_ns = 0
        least_ns = self._lateness.update(start_ns, late_ns)
        if abs(least_ns - self._shift_ns) > DEADBAND_NS:
            self._shift_ns = least_ns
        self._taken += len(samples)
        self._append(self._resampler.resample_chunk(samples) if self._resampler else samples.copy())

    def index(self, time_ns: int) -> int:
        """Return the number of the sample that falls at this time."""
        elapsed_ns = time_ns - self._run_ns - self._shift_ns
        return self._run_start + (elapsed_ns * self.rate_hz + SECOND // 2) // SECOND

    def window_end(self, time_ns: int) -> int:
        return self.index(time_ns - self._lag_ns) if self._blocks else self.end

    def reaches(self, time_ns: int) -> bool:
        return bool(self._blocks) and self.window_end(time_ns) <= self.end

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return those samples, with silence where none are held."""
        window = np.zeros((stop - start, self._channels), np.float32)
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
        self._run_ns = start_ns
        self._run_start = self.end
        self._input_rate_hz = rate_hz
        self._taken = self._shift_ns = 0
        self._lateness = LeastDelay(DRIFT_WINDOW_NS)
        self._resampler = None
        if rate_hz not in (0, self.rate_hz):
            self._resampler = soxr.ResampleStream(rate_hz, self.rate_hz, self._channels)

    def _flush(self) -> None:
        if self._resampler:
            self._append(self._resampler.resample_chunk(np.zeros((0, self._channels), np.float32), last=True))
        self._resampler, self._input_rate_hz = None, 0

    def _append(self, block: np.ndarray) -> None:
        while self._blocks and self._first + len(self._blocks[0]) < self.end - self._keep:
            self._first += len(self._blocks.popleft())
        self._blocks.append(block)
        self.end += len(block)
