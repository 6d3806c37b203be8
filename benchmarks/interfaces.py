"""Each feature through the interface that users call, beside its floor or a plain way to do the same.

--only runs the groups whose names hold that word: starting, node, pictures, sounds, bags, tasks, imitating,
exporting.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import av
import cv2
import numpy as np
import soxr
import torch
from rosbags.highlevel import AnyReader

import common
import footage
import kit
import replay
from casl_runtime import sim
from casl_runtime.api import Agent, Picture, Policy, Reading, Replay, Sound
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.sim.base import as_inputs
from casl_runtime.util.process import keep_freed_memory
from casl_training import export, presets
from casl_training.models.network import Network

FLOOR, PLAIN, STEP_NS = "floor", "plain", 100_000_000
ROOT, SCRIPTS = Path(__file__).parents[1], Path(sys.executable).parent
HELP = "import pydantic, tyro; tyro.cli(pydantic.create_model('One', option=(int, 0)), args=['--help'])"
LOAD = "import cv2, onnxruntime; onnxruntime.InferenceSession({!r})"
TASKS = {"mining": 8000, "door": 8000, "rover": 3000, "goal-search": 6000, "doom-maze": 1500, "atari:amidar": 2000}


def command(program, *arguments, rounds=1):
    """The least seconds, and what it printed."""
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        done = subprocess.run([SCRIPTS / program, *map(str, arguments)], capture_output=True, text=True, check=True)
        times.append(time.perf_counter() - began)
    return min(times), done.stdout


def untrained(folder, name, interface, task="rover"):
    network = Network(interface, presets.defaults(task).network)
    (path := folder / f"{name}.onnx").write_bytes(export.to_onnx(network, {}).SerializeToString())
    return Policy(path)


def stepper(policy):
    return partial(policy.step, state=policy.blank_state(), reset=False, noise=np.zeros(3), greedy=True)


def starting(_folder):
    """The floors are the help of a program with one option, and loading OpenCV and the network."""
    bare, load = command("python", "-c", HELP, rounds=3)[0], LOAD.format(str(Policy("rover").path))
    for program in ("casl", "casl-train"):
        yield f"CLI: {program} --help", command(program, "--help", rounds=3)[0], FLOOR, bare
    first = command("casl", "run", "rover", "--sim", "rover", "--fast", "--seconds", 0.001, rounds=3)[0]
    yield "CLI: start to first action", first, FLOOR, (floor := command("python", "-c", load, rounds=3)[0])
    script = "from casl_runtime.api import *; Agent(Policy('rover'), muted=['camera']).lockstep([], 1)"
    yield "API: start to first action", command("python", "-c", script, rounds=3)[0], FLOOR, floor


def node(folder):
    """From starting it to its first decision, among running drivers. The floor also makes a node, and meets no one."""
    os.environ |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_LOG_DIR": str(folder)}
    robot, times = importlib.import_module("robot"), []
    robot.rclpy.init()
    for _ in range(3):
        with robot.Rig("rover", folder) as rig:
            began = time.perf_counter()
            rig.start()
            kit.wait_until(lambda rig=rig: rig.decisions)
            times.append(time.perf_counter() - began)
    robot.rclpy.shutdown()
    script = f"import rclpy; rclpy.init(); rclpy.create_node('bare'); {LOAD.format(str(Policy('rover').path))}"
    yield "node: start to first decision", min(times), FLOOR, command("python", "-c", script, rounds=3)[0]


def pictures(folder):
    """A step of the rover, which takes colour. The plain way is cvtColor or imdecode, INTER_AREA and the network."""

    def row(name, policy, picture, to_rgb):
        cameras = [each.name for each in policy.contract.sensors if each.kind == "image"]
        agent, clock, step = Agent(policy, muted=["microphone"]), count(STEP_NS, STEP_NS), stepper(policy)

        def ours():
            now_ns = next(clock)
            assert sum(len(agent.feed(Reading(camera, picture, now_ns))) for camera in reversed(cameras)) == 1

        def plain():
            step({camera: cv2.resize(to_rgb(), (64, 48), interpolation=cv2.INTER_AREA) for camera in cameras})

        return f"API: a step, {name}", common.median_seconds(ours), PLAIN, common.median_seconds(plain)

    rover = Policy("rover")
    for size in ((160, 120), (3840, 2160), (1280, 720)):
        (rgb,) = common.scenes(*size, 1)
        yield row("rgb8 {}x{}".format(*size), rover, rgb, lambda rgb=rgb: rgb)
    four = (*(ImageSensor(name=f"camera{k}", width=64, height=48, channels=3) for k in range(4)), AudioSensor())
    policy = untrained(folder, "four", Interface(sensors=four, actions=rover.contract.actions))
    yield row("four cameras, 720p", policy, rgb, lambda: rgb)
    grey = rgb[..., 0].copy()
    raw = {
        "bgr8": (rgb, "BGR2RGB"),
        "bgra8": (np.dstack([rgb, grey]), "BGRA2RGB"),
        "mono8": (grey, "GRAY2RGB"),
        "mono16": (grey * np.uint16(257), "GRAY2RGB"),
        "rgb16": (rgb * np.uint16(257), None),
        "bayer_rggb8": (grey, "BayerRGGB2RGB"),
        "yuyv": (rgb[..., :2].copy(), "YUV2RGB_YUY2"),
        "nv12": (np.vstack([grey, grey[:360]]), "YUV2RGB_NV12"),
    }

    def converted(pixels, code):
        pixels = cv2.convertScaleAbs(pixels, alpha=1 / 257) if pixels.itemsize == 2 else pixels
        return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{code}")) if code else pixels

    for name, (pixels, code) in raw.items():
        picture = Picture(pixels.tobytes(), name, 1280, 720, pixels.strides[0])
        yield row(f"{name} 720p", rover, picture, partial(converted, pixels, code))
    for name in ("jpeg", "png"):
        data = cv2.imencode(f".{name}", rgb)[1]
        yield row(f"{name} 720p", rover, Picture(data, name), lambda d=data: converted(cv2.imdecode(d, 1), "BGR2RGB"))


def sounds(folder):
    """The plain way is rosbags or a NumPy block, soxr and the network."""

    def listener(policy, rate_hz, channels):
        stream, step = soxr.ResampleStream(rate_hz, 16_000, channels), stepper(policy)
        window, taken = np.zeros((1600, channels), np.float32), 0

        def hear(samples):
            nonlocal window, taken
            window = np.concatenate([window, stream.resample_chunk(samples.astype(np.float32) / 32768)])[-1600:]
            if (taken + len(samples)) * 10 // rate_hz > taken * 10 // rate_hz:
                step({"microphone": window})
            taken += len(samples)

        return hear

    rover, block = Policy("rover"), common.noise(9600 * 8).reshape(-1, 8)
    array = Interface(sensors=(AudioSensor(channels=8),), actions=rover.contract.actions)
    policy, clock = untrained(folder, "array", array), count(STEP_NS, STEP_NS)
    agent, hear = Agent(policy), listener(policy, 96_000, 8)
    ours = common.median_seconds(lambda: agent.feed(Reading("microphone", Sound(block, 96_000), next(clock))))
    yield "API: a step, 8 channels at 96 kHz", ours, PLAIN, common.median_seconds(lambda: hear(block))

    samples = common.noise(48_000 * 30)
    blocks, nothing = np.split(samples.ravel(), 1500), partial(np.zeros, 0)
    coded = np.array_split(np.frombuffer(kit.mp3(samples, 48_000), np.uint8), 1500)
    drivers, other = footage.Messages(), footage.Messages(audio_types=footage.OTHER_AUDIO_TYPES)

    def portaudio(k, _at):
        data = other.make("AudioData", nothing("f4"), nothing("i4"), blocks[k], nothing("i1"), nothing("u1"))
        return other.make("Audio", data, other.make("AudioInfo", 8, 1, 48_000, 960))

    def mp3():
        codec = av.CodecContext.create("mp3", "r")
        return lambda m: [f.to_ndarray()[0] for packet in codec.parse(m.data.tobytes()) for f in codec.decode(packet)]

    def pcm():
        return lambda message: [message.data.view(np.int16)]

    kinds = {
        "AudioData, PCM": (drivers, lambda k, _: drivers.make("AudioData", blocks[k].view("u1")), pcm),
        "AudioData, MP3": (drivers, lambda k, _: drivers.make("AudioData", coded[k]), mp3),
        "RawAudio": (
            drivers,
            lambda k, at: drivers.make("RawAudio", drivers.time(at), blocks[k].view("u1"), "pcm-s16", 48_000, 1),
            pcm,
        ),
        "Audio": (other, portaudio, lambda: lambda message: [message.audio_data.int16_data]),
    }
    for index, (name, (messages, make, reader)) in enumerate(kinds.items()):
        entries = [(kit.T0 + k * 20 * kit.MS, "/audio", make(k, kit.T0 + (k - 1) * 20 * kit.MS)) for k in range(1500)]
        bag = footage.write_bag(folder / f"sound{index}", "mcap", lambda _, e=entries: e, messages=messages)

        def plain(bag=bag, reader=reader):
            hear, read = listener(rover, 48_000, 1), reader()
            with AnyReader([bag]) as opened:
                for connection, _, data in opened.messages():
                    for each in read(opened.deserialize(data, connection.msgtype)):
                        hear(each[:, None])

        ours = common.median_seconds(lambda bag=bag: list(Replay(rover, bag, muted=["camera"], audio_rate_hz=48_000)))
        yield f"API: replay 30 s of {name}", ours, PLAIN, common.median_seconds(plain)


def bags(folder):
    """The plain loop is replay.py's, which runs no policy."""

    def plain(bag, rounds):
        return command("python", replay.__file__, "--plain", bag, rounds=rounds)[0]

    for name, seconds, rounds in (("10 minutes", 600, 1), ("2 s", 2, 3), ("1 minute", 60, 1)):
        (folder / name).mkdir()
        bag = replay.write_bag(folder / name, "mcap", "jpeg", seconds)
        ours = command("casl", "replay", "rover", bag, rounds=rounds)[0]
        yield f"CLI: replay {name} of JPEG", ours, PLAIN, (baseline := plain(bag, rounds))
    yield (
        "CLI: the same with --report",
        command("casl", "replay", "rover", bag, "--report", folder / "r.html")[0],
        PLAIN,
        baseline,
    )

    def crowded(messages):
        found = footage.entries(messages, seconds=20)
        chatter = messages.store.types["std_msgs/msg/String"]("all is well")
        found += [(kit.T0 + k * 200 * kit.MS + n, f"/node{n}/status", chatter) for n in range(497) for k in range(100)]
        return sorted(found, key=lambda entry: entry[0])

    for container in ("mcap", "sqlite3"):
        bag = footage.write_bag(folder / container, container, crowded)
        script = f"""from pathlib import Path; from rosbags.highlevel import AnyReader
import cv2, onnxruntime; onnxruntime.InferenceSession({str(Policy("rover").path)!r})
with AnyReader([Path({str(bag)!r})]) as bag:
    for topic, _, data in bag.messages([each for each in bag.connections if "status" not in each.topic]):
        bag.deserialize(data, topic.msgtype)"""
        floor = command("python", "-c", script, rounds=2)[0]
        yield f"CLI: replay 500 topics, {container}", command("casl", "replay", "rover", bag, rounds=2)[0], FLOOR, floor


def tasks(folder):
    """A step of `casl run --fast`. The floor is the simulator and the network alone."""
    for task, steps in TASKS.items():
        with closing(sim.make(task)) as world:
            name = task.removeprefix("atari:")
            policy = untrained(folder, name, world.interface, task) if task == "doom-maze" else Policy(name)
            state, random, began = policy.blank_state(), np.random.default_rng(0), time.perf_counter()
            for _ in range(steps):
                inputs = {sensor: each[0] for sensor, each in as_inputs(world.observe()).items()}
                decision, state = policy.step(inputs, state, False, random.random(3), False)
                if any(world.advance(np.array([decision.action]))[1:3]):
                    world.restart(np.arange(1))
                    state = policy.blank_state()
            floor = (time.perf_counter() - began) / steps
        result = json.loads(command("casl", "run", policy.path, "--sim", task, "--fast", "--seconds", 2, "--json")[1])
        yield f"CLI: a step of {task}", 2 / result["steps"], FLOOR, floor


def imitating(folder):
    """One epoch, with the reading of the bags. It should take no more than ten times as long as a tenth of them."""
    command("python", ROOT / "examples/record_driver.py", folder / "runs", 300)
    runs, seconds = sorted((folder / "runs").iterdir()), {}
    for size in (30, 300):
        options = (
            "--config",
            ROOT / "examples/robot.yaml",
            "--preset",
            "from-scratch",
            "--epochs",
            1,
            "--out",
            folder / f"learned{size}",
        )
        seconds[size] = command("casl-train", "imitate", *runs[:size], *options)[0]
    yield "CLI: imitate 300 bags, against 10 x 30", seconds[300], PLAIN, 10 * seconds[30]


def exporting(folder):
    """With its check over 1,000 steps. The floor is PyTorch's exporter alone."""
    for task in ("mining", "goal-search"):
        world = sim.make(task, practice=True)
        network = Network(world.interface, presets.defaults(task).network)
        floor = common.median_seconds(partial(export.to_onnx, network, {}))
        ours = common.median_seconds(partial(export.export, network, folder / "exported.onnx", {}, world))
        yield f"export, {task}", ours, FLOOR, floor


def main():
    given, rows = common.arguments(__doc__, only=""), {}
    keep_freed_memory()
    torch.set_num_threads(1)
    for group in (starting, node, pictures, sounds, bags, tasks, imitating, exporting):
        with tempfile.TemporaryDirectory() as folder:
            for name, ours, kind, theirs in group(Path(folder)) if given.only in group.__name__ else ():
                rows[name] = {"casl_ms": 1000 * ours, f"{kind}_ms": 1000 * theirs}
                print(f"{name}: {1000 * ours:.4g} ms, {kind} {1000 * theirs:.4g}", file=sys.stderr)
    common.report(given.json, rows=rows)


if __name__ == "__main__":
    main()
