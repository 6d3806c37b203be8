"""Record the rover's scripted driver as ordinary ROS 2 bags, one for each run."""

from pathlib import Path

import cv2
import numpy as np
import tyro
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from casl_runtime.sim.rover.task import Rover

STEP_NS, START_NS = 100_000_000, 1_700_000_000_000_000_000
SWERVE_CHANCE, SWERVE_STEPS = 0.04, 4
IMAGE, AUDIO, TWIST = "sensor_msgs/msg/Image", "foxglove_msgs/msg/RawAudio", "geometry_msgs/msg/Twist"
TOPICS = {"/camera/image_raw": IMAGE, "/audio": AUDIO, "/cmd_vel": TWIST}
AUDIO_FIELDS = (
    "builtin_interfaces/Time timestamp,uint8[] data,string format,uint32 sample_rate,uint32 number_of_channels"
)

store = get_typestore(Stores.ROS2_HUMBLE)
store.register(get_types_from_msg(AUDIO_FIELDS.replace(",", "\n"), AUDIO))
Time, Header, Vector = (
    store.types[name] for name in ("builtin_interfaces/msg/Time", "std_msgs/msg/Header", "geometry_msgs/msg/Vector3")
)


def record(rover: Rover, path: Path, random: np.random.Generator) -> None:
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        topics = [bag.add_connection(topic, kind, typestore=store) for topic, kind in TOPICS.items()]
        now_ns, is_over, swerves = START_NS, False, []
        while not is_over:
            picture, sound = (batch[0] for batch in rover.observe().values())
            (height, width, _), (forward, _, turn) = picture.shape, rover.driver()[0]
            header = Header(Time(*divmod(now_ns, 10**9)), "camera")
            messages = (
                (header, height, width, "rgb8", 0, 3 * width, picture.ravel()),
                (Time(*divmod(now_ns - STEP_NS, 10**9)), sound.ravel().view(np.uint8), "pcm-s16", 16_000, 1),
                (Vector(forward, 0.0, 0.0), Vector(0.0, 0.0, turn)),
            )
            for delay_ms, topic, fields in zip((1, 2, 20), topics, messages, strict=True):
                data = store.serialize_cdr(store.types[topic.msgtype](*fields), topic.msgtype)
                bag.write(topic, now_ns + delay_ms * 10**6, data)
            # Now and then the wheels do something else, so that the bags also show how to recover.
            if (forward or turn) and random.random() < SWERVE_CHANCE:
                swerves = [(0.2 * random.random(), random.choice([-1.5, 0, 1.5]))] * SWERVE_STEPS
            forward, turn = swerves.pop() if swerves else (forward, turn)
            outcome = rover.drive(np.array([[forward, 0, turn]]))
            now_ns, is_over = now_ns + STEP_NS, outcome.terminated[0] or outcome.truncated[0]
    rover.restart(np.arange(1))


def main(folder: Path, runs: int, /, seed: int = 0, practice: bool = False) -> None:
    """With --practice, in nearly half of the runs the robot is on a stand, and is whistled at again and again."""
    cv2.setNumThreads(1)
    world, luck = Rover(1, seed, practice), np.random.default_rng(seed)
    for run in range(runs):
        record(world, folder / f"run-{seed}-{run:04d}", luck)


if __name__ == "__main__":
    tyro.cli(main)
