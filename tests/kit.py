"""Things that many tests need: a transparent policy, signals, and the commands as a user runs them."""

import csv
import json
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
import onnx
import onnx.parser

from casl_runtime.policy.actions import DiscreteActions
from casl_runtime.policy.contract import Contract, StateTensor
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.util.times import SECOND

ROOT = Path(__file__).parents[1]
MS = SECOND // 1000
T0 = 1_700_000_000 * SECOND
GO = (0.4, 0.0, 0.2)
DARK, BRIGHT, BLINDING, BLACK = 70, 180, 253, 2
SUSPENDING_SIGNALS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
# Without those that cannot be caught, and those that leave a Python process running as it was.
CATCHABLE_SIGNALS = signal.valid_signals() - {
    getattr(signal, f"SIG{name}") for name in ("KILL", "STOP", "CONT", "CHLD", "URG", "WINCH", "PIPE", "XFSZ")
}


def toy_policy(path, sensors=None, rate_hz=10.0, threshold=0.5):
    """Says "go" when its first sensor is BRIGHT and "stop" when DARK. Every sensor, and its memory, sway it a little.

    On a BLINDING picture its output is not finite, and on a BLACK one it names an action that does not exist.
    """
    contract = Contract(
        sensors=sensors or (ImageSensor(), AudioSensor()),
        actions=DiscreteActions(names=("stop", "go"), twists={"stop": (0, 0, 0), "go": GO}),
        rate_hz=rate_hz,
        options=1,
        state=(StateTensor(name="memory", shape=(1,), dtype="float32"),),
    )
    inputs, lines = [], []
    for index, sensor in enumerate(contract.sensors):
        shape = ", ".join(map(str, sensor.blank().shape))
        inputs.append(f"{'uint8' if sensor.kind == 'image' else 'float'}[1, {shape}] sensor_{sensor.name}")
        lines.append(f"""
            float{index} = Cast <to = 1> (sensor_{sensor.name})
            size{index} = Abs(float{index})
            mean{index} = ReduceMean <keepdims = 0> (size{index})
            scale{index} = Constant <value_float = {1 / 255 if sensor.kind == "image" else 1.0}> ()
            level{index} = Mul(mean{index}, scale{index})""")
    count = len(contract.sensors)
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]>
        toy ({", ".join(inputs)}, float[1, 1] state_memory, bool[1] reset, float[1, 3] noise, bool[1] greedy,
             int64[1] forced_option)
          => (int64[1] action, float[1, 2] probabilities, int64[1] option, float[1, {count}] attention,
              float[1, 1] next_memory)
        <float zero = {{0}}, float half = {{0.5}}, float little = {{0.01}}, float middle = {{{threshold}}},
         float top = {{0.97}}, float low = {{0.02}}, float[1, 2] sides = {{-8, 8}}, int64[1] bogus = {{7}},
         int64[1] first = {{0}}, float[1, {count}] even = {{{", ".join([str(1 / count)] * count)}}}>
        {{
            {"".join(lines)}
            kept = Where(reset, zero, state_memory)
            faded = Mul(kept, half)
            next_memory = Sum(faded, {", ".join(f"level{index}" for index in range(count))})
            sway = Mul(next_memory, little)
            headroom = Sub(top, level0)
            root = Sqrt(headroom)
            poison = Sub(root, root)
            lead = Sub(level0, middle)
            total = Sum(lead, sway, poison)
            logits = Mul(total, sides)
            probabilities = Softmax(logits)
            best = ArgMax <axis = 1, keepdims = 0> (logits)
            is_low = Less(level0, low)
            is_lit = Greater(level0, zero)
            is_black = And(is_low, is_lit)
            action = Where(is_black, {"bogus" if contract.sensors[0].kind == "image" else "best"}, best)
            option = Identity(first)
            attention = Identity(even)
        }}""")

    def dotted(name):
        return name.replace("_", ".", 1) if name.startswith(("sensor_", "state_", "next_")) else name

    for value in (*model.graph.input, *model.graph.output):
        value.name = dotted(value.name)
    for node in model.graph.node:
        node.input[:], node.output[:] = list(map(dotted, node.input)), list(map(dotted, node.output))
    onnx.helper.set_model_props(model, {"casl": contract.model_dump_json()})
    onnx.save(model, path)
    return path


def amended(source, path, **changes):
    """A copy of a policy with its description changed."""
    model = onnx.load(source)
    onnx.helper.set_model_props(model, {"casl": json.dumps(json.loads(model.metadata_props[0].value) | changes)})
    onnx.save(model, path)
    return path


def tone(pitch_hz, seconds, rate_hz, channels=1):
    wave = 10_000 * np.sin(2 * np.pi * pitch_hz * np.arange(round(seconds * rate_hz)) / rate_hz)
    return np.repeat(wave.astype(np.int16)[:, None], channels, axis=1)


def pitch(samples, rate_hz=16_000):
    samples = np.ravel(samples)
    return np.abs(np.fft.rfft(samples - samples.mean())).argmax() * rate_hz / len(samples)


def mp3(samples, rate_hz):
    codec = av.CodecContext.create("libmp3lame", "w")
    codec.sample_rate, codec.layout, codec.format = rate_hz, ("mono", "stereo")[samples.shape[1] - 1], "s16p"
    codec.bit_rate = (64_000, 96_000)[samples.shape[1] - 1]  # at more, FFmpeg has no room for what LAME flushes
    packets = []
    for start in range(0, len(samples), rate_hz):
        frame = av.AudioFrame.from_ndarray(samples[start : start + rate_hz].T.copy(), "s16p", codec.layout.name)
        frame.sample_rate = rate_hz
        packets += codec.encode(frame)
    return b"".join(map(bytes, packets + codec.encode(None)))


def picture(level, seed, size=(96, 128)):
    """RGB, with a sensor's noise, so that no two are the same."""
    return (level + np.random.default_rng(seed).integers(-1, 2, (*size, 3))).astype(np.uint8)


def command(program, *arguments, code=0, timeout=300, **more):
    done = subprocess.run(
        [Path(sys.executable).with_name(program), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        **more,
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def casl(*arguments, code=0, **more):
    return json.loads(command("casl", *arguments, "--json", code=code, **more).stdout)


def refusal(*arguments, program="casl"):
    """The one line that a mistake earns."""
    (line,) = command(program, *arguments, code=2).stderr.splitlines()
    return line


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def wait_until(condition, seconds=20):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.01)
    return result


class CameraStream:
    """MJPEG on loopback, at 30 Hz: a picture whose left half is brighter than its right."""

    def __init__(self):
        self.is_plugged_in = True
        stream = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if not stream.is_plugged_in:
                    return self.send_error(503)
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                for index in range(30 * 120):
                    if not stream.is_plugged_in:
                        return
                    pixels = np.full((240, 320, 3), 130, np.uint8)
                    pixels[:, :160], pixels[:8, :8] = 220, index * 7 % 256
                    data = cv2.imencode(".jpg", pixels)[1].tobytes()
                    try:
                        self.wfile.write(
                            b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
                            % (len(data), data)
                        )
                    except OSError:
                        return
                    time.sleep(1 / 30)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/camera.mjpg"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.is_plugged_in = False
        self._server.shutdown()
        self._server.server_close()
