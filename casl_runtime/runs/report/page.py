"""Gathers a run's steps, and writes them into the page."""

from __future__ import annotations

import base64
import json
import tempfile
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from casl_runtime.agent import Observer, Step
from casl_runtime.media.sound_track import SoundTrack
from casl_runtime.policy.actions import ContinuousActions
from casl_runtime.policy.inference import Policy
from casl_runtime.runs.report.film import RATE_HZ, Film
from casl_runtime.util.files import check_output, head, replacing
from casl_runtime.util.times import SECOND

KEPT_S = 5  # of sound, which a replay reads ahead of its steps
FLOOR_DB, RANGE_DB = -80, 70  # of the spectrogram
LONGEST_GAP_NS = SECOND  # a longer pause between two steps is shortened to this
COLUMNS, BANDS, FRAME = 4, 48, 512  # the spectrogram: columns for each step, bands, and samples in a transform
MAP_PICTURES = ("map_colours", "map_read")  # kept as four bytes to a cell
_BAND_STARTS = np.round(np.arange(BANDS) + np.geomspace(1, FRAME // 2 - BANDS - 8, BANDS)).astype(int)
_WINDOW = np.hanning(FRAME).astype(np.float32)


class Report(Observer):
    """The page, which is written on `close`. For the gate analysis or the map, load the policy with `explains`."""

    def __init__(self, path: Path, policy: Policy, title: str = "", duration_s: float = 3600) -> None:
        self.check(path)
        self._path, self._policy, self._title = path, policy, title
        self._spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        self._film = Film(self._spool, policy.contract, duration_s)
        self._microphone: str | None = None
        self._track = SoundTrack(RATE_HZ, channels=1, keep_samples=KEPT_S * RATE_HZ)
        self._last_ns: int | None = None
        self._tail = np.zeros(FRAME, np.float32)
        self._floats: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._spectrogram = bytearray()
        self._maps = bytearray()
        self._map_shape = (0, 0)
        self._faults: dict[str, int] = {"": 0}

    @staticmethod
    def check(path: Path) -> None:
        check_output(path, "a report", lambda: b"<title>casl report</title>" in head(path))

    def streamed(self, sensor: str, block: Any, start_ns: int, restart: bool) -> None:
        """Keep the sound of the first sensor that has any."""
        sound = self._policy.contract.sensor(sensor).audible(block)
        if sound and self._microphone in (None, sensor):
            self._microphone = sensor
            self._track.add(sound, start_ns, restart)

    def stepped(self, step: Step) -> None:
        sound = self._sound_until(step.moment.time_ns)
        decision = step.decision
        numbers = {
            "film_s": self._film.add(step.moment, sound),
            "time_s": step.time_s,
            "step": step.index,
            "action": decision.action,
            "option": decision.option,
            "reset": step.reset,
            "fault": self._faults.setdefault("; ".join(step.faults), len(self._faults)),
            "latency_ms": step.latency_ms,
            "attention": decision.attention,
            "probabilities": decision.probabilities,
            **{name: each for name, each in decision.explanation.items() if name not in MAP_PICTURES},
        }
        if set(MAP_PICTURES) <= set(decision.explanation):
            colours, read = (decision.explanation[name] for name in MAP_PICTURES)
            self._map_shape = read.shape
            cells = np.dstack([colours, np.sqrt(read / read.max())])
            self._maps += np.nan_to_num(255 * cells).astype(np.uint8).tobytes()
        for name, values in numbers.items():
            self._floats[name] += np.asarray(values, "<f4").tobytes()
        self._spectrogram += self._columns(sound).tobytes()

    def close(self) -> None:
        self._film.close()
        contract, actions = self._policy.contract, self._policy.contract.actions
        limits = None
        if isinstance(actions, ContinuousActions):
            limits = np.abs([actions.low, actions.high]).max(axis=0).tolist()
        data = {
            "title": self._title,
            "policy": f"{self._policy.path.name} ({self._policy.sha256[:12]})",
            "sensors": list(contract.by_name),
            "actions": contract.actions.names,
            "limits": limits,
            "options": contract.options,
            "faults": list(self._faults),
            "floats": {name: base64.b64encode(values).decode() for name, values in self._floats.items()},
            "spectrogram": base64.b64encode(self._spectrogram).decode(),
            "maps": base64.b64encode(self._maps).decode(),
            "map_shape": self._map_shape,
            "columns": COLUMNS,
            "bands": BANDS,
        }
        before, after = files(__package__).joinpath("page.html").read_text("utf-8").split("<!-- data -->")
        script = files(__package__).joinpath("page.js").read_text("utf-8")
        with self._spool, replacing(self._path) as draft, draft.open("w", encoding="utf-8") as page:
            # With no "<" in it, nothing in the data can end its element.
            escaped = json.dumps(data).replace("<", "\\u003c")
            page.write(f'{before}<script type="application/json" id="data">{escaped}</script>\n')
            self._spool.seek(0)
            while piece := self._spool.read(3 << 20):
                page.write(f'<script type="text/plain" class="film">{base64.b64encode(piece).decode()}</script>\n')
            page.write(f"<script>\n{script}</script>{after}")

    def _sound_until(self, time_ns: int) -> np.ndarray:
        elapsed_ns = self._policy.contract.period_ns if self._last_ns is None else time_ns - self._last_ns
        self._last_ns = time_ns
        samples = round(min(max(elapsed_ns, SECOND // 1000), LONGEST_GAP_NS) * RATE_HZ / SECOND)
        end = self._track.window_end(time_ns)
        if end - self._track.end < RATE_HZ // 4:  # live, the newest sound is still on its way
            end = min(end, self._track.end)
        return self._track.read(end - samples, end)[:, 0]

    def _columns(self, sound: np.ndarray) -> np.ndarray:
        padded = np.concatenate([self._tail, sound])
        self._tail = padded[-FRAME:]
        starts = np.arange(1, COLUMNS + 1) * len(sound) // COLUMNS
        spectrum = np.abs(np.fft.rfft(padded[starts[:, None] + np.arange(FRAME)] * _WINDOW)) / (FRAME / 4)
        decibels = 20 * np.log10(np.maximum.reduceat(spectrum, _BAND_STARTS, axis=1) + 1e-6)
        return np.clip((decibels - FLOOR_DB) * 255 / RANGE_DB, 0, 255).astype(np.uint8)
