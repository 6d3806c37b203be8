"""Replay of a 640x480, 30 Hz bag with audio, beside a rosbags loop that deserialises and decodes every message.

The plain loop runs no policy: it only gets each frame to the policy's size, and each sample to a float.
--plain BAG runs only that loop.
"""

import multiprocessing
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

import common
from casl_runtime.api import Policy, Replay
from casl_runtime.util.process import keep_freed_memory

AUDIO = "foxglove_msgs/msg/RawAudio"
AUDIO_FIELDS = (
    "builtin_interfaces/Time timestamp\nuint8[] data\nstring format\nuint32 sample_rate\nuint32 number_of_channels"
)


def write_bag(folder, container, packing, seconds):
    is_ros1 = container == "ros1"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    store.register(get_types_from_msg(AUDIO_FIELDS, AUDIO))
    serialise, types = store.serialize_ros1 if is_ros1 else store.serialize_cdr, store.types
    path = folder / ("bag.bag" if is_ros1 else "bag")
    writer = (
        rosbag1.Writer(path)
        if is_ros1
        else rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[container.upper()])
    )
    image = "sensor_msgs/msg/Image" if packing == "raw" else "sensor_msgs/msg/CompressedImage"
    fields = [
        (480, 640, "rgb8", 0, 1920, pixels.ravel())
        if packing == "raw"
        else ("jpeg", cv2.imencode(".jpg", pixels)[1].ravel())
        for pixels in common.scenes(640, 480, 16)
    ]
    sound = common.noise(1600).view(np.uint8).ravel()
    with writer:
        camera, microphone = (
            writer.add_connection(*topic, typestore=store) for topic in (("/camera", image), ("/audio", AUDIO))
        )
        for index in range(30 * seconds):
            time_ns = 1_700_000_000 * 10**9 + index * 10**9 // 30
            stamp = types["builtin_interfaces/msg/Time"](*divmod(time_ns, 10**9))
            header = types["std_msgs/msg/Header"](*[0] * is_ros1, stamp, "camera")
            writer.write(camera, time_ns, serialise(types[image](header, *fields[index % 16]), image))
            writer.write(
                microphone, time_ns + 10**9 // 30, serialise(types[AUDIO](stamp, sound, "pcm-s16", 48_000, 1), AUDIO)
            )
    return path


def casl(path):
    keep_freed_memory()
    return sum(1 for _ in Replay(Policy("mining"), path))


def plain(path):
    frames = 0
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            message = reader.deserialize(data, connection.msgtype)
            if connection.msgtype == AUDIO:
                message.data.view(np.int16).astype(np.float32) / 32768
                continue
            frames += 1
            if connection.msgtype.endswith("CompressedImage"):
                common.plain_resize(cv2.imdecode(message.data, cv2.IMREAD_COLOR), cv2.COLOR_BGR2GRAY)
            else:
                common.plain_resize(message.data.reshape(message.height, message.width, 3))
    return frames


def timed(loop, path):
    began, count = time.perf_counter(), loop(path)
    seconds = time.perf_counter() - began
    peak_kib = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return {"seconds": round(seconds, 3), "peak_mib": peak_kib // 1024, "count": count}


def best_of(rounds, loop, path):
    """Each round in a new process, with the file in the page cache. Opening the bag is timed; imports are not."""
    results = []
    for _ in range(rounds):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(pool.submit(timed, loop, path).result())
    return min(results, key=lambda result: result["seconds"])


def main():
    arguments = common.arguments(__doc__, seconds=60, rounds=2, plain="")
    if arguments.plain:
        return plain(Path(arguments.plain))
    figures, ratios = {}, {}
    cases = [(container, packing, 1) for packing in ("raw", "jpeg") for container in ("mcap", "sqlite3", "ros1")]
    for container, packing, times in [*cases, ("mcap", "jpeg", 10)]:
        folder, seconds = Path(tempfile.mkdtemp()), arguments.seconds * times
        try:
            path, label = write_bag(folder, container, packing, seconds), f"{container} {packing} {seconds} s"
            ours = best_of(arguments.rounds, casl, path)
            figures[label] = {"casl": ours | {"times_real_time": round(seconds / ours["seconds"])}}
            if times == 1:
                figures[label]["plain"] = best_of(arguments.rounds, plain, path)
                ratios[f"{container} {packing}"] = round(figures[label]["plain"]["seconds"] / ours["seconds"], 2)
        finally:
            shutil.rmtree(folder)
    common.report(arguments.json, ratios=ratios, figures=figures)


if __name__ == "__main__":
    main()
