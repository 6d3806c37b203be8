"""Make the words that casl ships: casl_runtime/sim/track/words.opus, and words.json, which says where each one lies.

It needs `pip install piper-tts`, and Debian's espeak-ng and flite. The three Piper voices were trained on recordings in
the public domain. Piper draws noise of its own, so no two runs give the same bytes.
"""

import io
import itertools
import json
import subprocess
import tempfile
import wave
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np
import soxr
from huggingface_hub import hf_hub_download
from piper_tts import PiperVoice, SynthesisConfig

FOLDER = Path(__file__).parents[1] / "casl_runtime/sim/track"
RATE_HZ, BITS_PER_S = 16_000, 16_000
PAUSE = RATE_HZ // 25  # samples between two clips, so that the codec does not smear one into the next
SILENT = 0.02  # of a clip's peak
LONGEST_WORD_S = 1.0  # a longer one is a voice that has stumbled
TRIES = 4

PIPER = (
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "en/en_US/john/medium/en_US-john-medium.onnx",
    "en/en_GB/cori/high/en_GB-cori-high.onnx",
)
FLITE = ("slt", "rms", "awb", "kal16")
ESPEAK_ACCENTS = ("en-us", "en-gb", "en-gb-scotland", "en-029")
ESPEAK_SPEAKERS = ("m1", "m3", "m7", "f2", "f4", "klatt", "klatt2")

# How often each voice says each: the commands, the everyday words that are most easily taken for them, and others.
TAKES = {
    "go stop left right": 7,
    "no down": 5,
    "on off up oh so now low don't top start yes let light": 2,
    """in out back forward slow fast wait turn here there okay hello thanks please sorry one two three four five six
    seven eight nine zero good bad what why how who well hey look come again done more though show gold got get do step
    shop drop spot stuff still lift less laugh last life night white ride red rain robot coffee kitchen table people
    water cat dog bird house tree happy follow""": 1,
}
PHRASES = (
    "what time is it",
    "mind the cable",
    "that was close",
    "have you seen my keys",
    "it is doing well",
    "I need a coffee",
    "the battery is low",
    "who moved the chair",
    "one more lap",
    "is it recording",
    "nice and slowly",
    "see you tomorrow",
)

Voice = Callable[[str, np.random.Generator], np.ndarray]


def from_wav(data: bytes) -> np.ndarray:
    with wave.open(io.BytesIO(data)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        return soxr.resample(samples.astype(np.float32), file.getframerate(), RATE_HZ)


def piper(model: PiperVoice, text: str, random: np.random.Generator) -> np.ndarray:
    config = SynthesisConfig(length_scale=random.uniform(0.95, 1.35))
    chunk = next(iter(model.synthesize(text.capitalize() + random.choice([".", ".", "!"]), config)))
    return soxr.resample(chunk.audio_float_array, chunk.sample_rate, RATE_HZ)


def flite(name: str, text: str, random: np.random.Generator) -> np.ndarray:
    stretch = f"duration_stretch={random.uniform(0.9, 1.35)}"
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["flite", "-voice", name, "--setf", stretch, "-t", text, "-o", file.name], check=True)
        return from_wav(Path(file.name).read_bytes())


def espeak(text: str, random: np.random.Generator) -> np.ndarray:
    voice = f"{random.choice(ESPEAK_ACCENTS)}+{random.choice(ESPEAK_SPEAKERS)}"
    manner = ["-s", str(random.integers(130, 190)), "-p", str(random.integers(30, 70))]
    return from_wav(subprocess.check_output(["espeak-ng", "-v", voice, *manner, "--stdout", text]))


def voices() -> dict[str, Voice]:
    found: dict[str, Voice] = {"espeak": espeak} | {name: partial(flite, name) for name in FLITE}
    for path in PIPER:
        model, config = (hf_hub_download("rhasspy/piper-voices", path + ending) for ending in ("", ".json"))
        found[path.split("/")[2]] = partial(piper, PiperVoice.load(model, config))
    return found


def said(voice: Voice, text: str, random: np.random.Generator) -> np.ndarray | None:
    for _ in range(TRIES):
        clip = voice(text, random)
        clip = clip / abs(clip).max()
        first, last = np.flatnonzero(abs(clip) > SILENT)[[0, -1]]
        if last - first < LONGEST_WORD_S * RATE_HZ * len(text.split()):
            return 0.7 * clip[first:last]
    return None


def main() -> None:
    random = np.random.default_rng(0)
    texts = [*(word for words, takes in TAKES.items() for word in words.split() * takes), *PHRASES]
    clips, index, start = [], [], 0
    for text, (speaker, voice) in itertools.product(texts, voices().items()):
        if (clip := said(voice, text, random)) is not None:
            clips += [clip, np.zeros(PAUSE)]
            index.append([text, speaker, start, start + len(clip)])
            start += len(clip) + PAUSE
    (FOLDER / "words.json").write_text(json.dumps(index, separators=(",", ":")))
    with av.open(FOLDER / "words.opus", "w") as file:
        stream = file.add_stream("libopus", RATE_HZ, layout="mono", bit_rate=BITS_PER_S)
        frame = av.AudioFrame.from_ndarray(np.concatenate(clips, dtype=np.float32)[None], "flt", "mono")
        frame.sample_rate = RATE_HZ
        file.mux([*stream.encode(frame), *stream.encode(None)])


if __name__ == "__main__":
    main()
