"""What the benchmarks share: their command line, their footage, and the plain recipe that casl is measured against."""

import argparse
import importlib.util
import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime

from casl_runtime.policy.file import PolicyFile
from casl_runtime.policy.inference import OUTPUTS

RATE_HZ = 16_000

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for their bags and their cluster


def arguments(description: str, **defaults: float | str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print one object")
    for name, default in defaults.items():
        kind = {"action": "store_true"} if default is False else {"type": type(default), "default": default}
        parser.add_argument(f"--{name}", **kind)
    return parser.parse_args()


def report(as_json: bool, **figures: object) -> None:
    machine = (
        f"{platform.machine()}, {os.cpu_count()} cores, onnxruntime {onnxruntime.__version__}, OpenCV {cv2.__version__}"
    )
    print(json.dumps(figures | {"machine": machine}, indent=None if as_json else 2))


def median_seconds(function: Callable[[], object], budget_s: float = 0.25) -> float:
    """Over at least three calls, after one that is not timed."""
    function()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget_s:
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def install(module: str) -> None:
    if not importlib.util.find_spec(module):
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", module], check=True, stdout=sys.stderr)


def scenes(width: int, height: int, count: int) -> list[np.ndarray]:
    """RGB frames with shapes at several scales and a sensor's noise, so that JPEG has real work to do."""
    random = np.random.default_rng(0)
    layers = (random.random((height // cell + 2, width // cell + 2, 3), np.float32) * cell for cell in (128, 64, 16, 8))
    scene = sum(cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC) for layer in layers) + 16
    return [
        (np.roll(scene, 5 * k, 1) + random.normal(0, 2, scene.shape)).clip(0, 255).astype(np.uint8)
        for k in range(count)
    ]


def noise(samples: int) -> np.ndarray:
    return np.random.default_rng(0).integers(-3000, 3000, (samples, 1), np.int16)


def policy_at(rate_hz: float, folder: Path) -> Path:
    """The bundled mining policy, told to step at another rate."""
    file = PolicyFile.read("mining")
    onnx.helper.set_model_props(
        file.model, {"casl": file.contract.model_copy(update={"rate_hz": rate_hz}).model_dump_json()}
    )
    onnx.save(file.model, path := folder / "policy.onnx")
    return path


def plain_resize(pixels: np.ndarray, conversion: int = cv2.COLOR_RGB2GRAY) -> np.ndarray:
    return cv2.resize(cv2.cvtColor(pixels, conversion), (84, 84), interpolation=cv2.INTER_AREA)


class PlainPolicy:
    """The same network as it is usually deployed: cvtColor, INTER_AREA, librosa's log-mel, onnxruntime's defaults."""

    def __init__(self) -> None:
        install("librosa")
        import librosa

        self._mel = librosa.feature.melspectrogram
        file = PolicyFile.read("mining")
        self._features = next(node.output[0] for node in file.model.graph.node if node.op_type == "Log")
        self._state = {f"state.{each.name}": np.zeros((1, *each.shape), each.dtype) for each in file.contract.state}
        inputs = [self._features if each.name == "sensor.microphone" else each.name for each in file.model.graph.input]
        outputs = [*OUTPUTS, *(name.replace("state.", "next.") for name in self._state)]
        model = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(file.model)).extract_model(inputs, outputs)
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        self._window = np.zeros(1600, np.float32)
        self.step(np.zeros((84, 84, 3), np.uint8), reset=True)  # librosa compiles on its first call

    def hear(self, samples: np.ndarray) -> None:
        self._window = np.concatenate([self._window, samples.ravel().astype(np.float32) / 32768])[-1600:]

    def step(self, pixels: np.ndarray, reset: bool = False) -> np.ndarray:
        """Returns each action's probability."""
        mel = self._mel(
            y=self._window[64:], sr=RATE_HZ, n_fft=256, hop_length=128, center=False, n_mels=32, htk=True, norm=None
        )
        feed = {
            "sensor.camera": plain_resize(pixels)[None, ..., None],
            self._features: np.log(mel.T + 1e-4)[None, None],
            "reset": np.array([reset]),
            "noise": np.zeros((1, 3), np.float32),
            "greedy": np.array([True]),
            "forced_option": np.array([-1]),
        }
        _, probabilities, _, _, *state = self._session.run(None, feed | self._state)
        self._state = dict(zip(self._state, state, strict=True))
        return probabilities[0]
