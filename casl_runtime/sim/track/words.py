"""What people say on the track: the synthesised words that casl ships, or a folder of recorded ones."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from casl_runtime.errors import CaslError
from casl_runtime.media.files import read_sound
from casl_runtime.sim.rover.synthesis import RATE, Random, gain

GO, STOP, LEFT, RIGHT = COMMANDS = ("go", "stop", "left", "right")
OTHER = "other"  # any talk that is no command
NOISE_FOLDERS = ("_background_noise_", "_silence_")  # as Speech Commands names them
SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a")
SHIPPED = Path(__file__).with_name("words.opus")
FRAME = RATE // 50  # samples over which loudness is measured
# A frame is part of the pause round a word if it is this far under the loudest, or not so far over the quiet ones.
VOICED, OVER_HISS = gain(-20), gain(6)

Load = Callable[[], np.ndarray]


class Utterance(NamedTuple):
    samples: np.ndarray  # scaled so that the voiced part has unit power
    start_s: float  # of the voiced part
    end_s: float

    @classmethod
    def of(cls, clip: np.ndarray) -> Utterance:
        padded = np.pad(clip, (0, -len(clip) % FRAME))
        levels = padded.reshape(-1, FRAME).std(axis=1)
        over_hiss = min(OVER_HISS * np.percentile(levels, 20), levels.max() / OVER_HISS)
        voiced = np.flatnonzero(levels >= max(VOICED * levels.max(), over_hiss))
        start, end = voiced[0] * FRAME, (voiced[-1] + 1) * FRAME
        return cls(clip / padded[start:end].std(), float(start / RATE), float(end / RATE))


@dataclass(frozen=True)
class Words:
    clips: dict[str, list[Load]]  # for each command, and for OTHER
    noises: list[Load]  # recordings of a room, if there are any
    is_dry: bool  # synthesised, and so without the echoes of the room that a recording was made in

    def draw(self, random: Random, word: str) -> Utterance:
        clips = self.clips[word]
        return Utterance.of(clips[random.integers(len(clips))]())


@cache
def shipped_clips() -> list[tuple[str, np.ndarray]]:
    """Return each clip that scripts/synthesise_words.py made, beside its text."""
    samples = read_sound(SHIPPED, RATE)
    index = json.loads(SHIPPED.with_suffix(".json").read_text("utf-8"))
    return [(text, samples[start:end]) for text, _, start, end in index]


@cache
def load_words(folder: str = "") -> Words:
    """Return the shipped words, or those of a folder that has a folder for each word."""
    clips: dict[str, list[Load]] = {word: [] for word in (*COMMANDS, OTHER)}
    if not folder:
        for text, samples in shipped_clips():
            clips.get(text, clips[OTHER]).append(samples.copy)
        return Words(clips, [], is_dry=True)

    root = Path(folder).expanduser()
    if not root.is_dir():
        raise CaslError(f"there is no folder of words at {root}")
    noises: list[Load] = []
    for path in sorted(root.glob("*/*")):
        if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
            word = path.parent.name.strip().lower()
            kept = noises if word in NOISE_FOLDERS else clips.get(word, clips[OTHER])
            kept.append(partial(read_sound, path, RATE))
    if missing := [word for word, found in clips.items() if not found]:
        raise CaslError(
            f"{root} has no clips of: {', '.join(missing)}; give it a folder for each of {', '.join(COMMANDS)} and"
            f" {OTHER}, with one word to a file ({', '.join(SUFFIXES)})"
        )
    return Words(clips, noises, is_dry=False)
