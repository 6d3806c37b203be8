"""Publishes a 700 Hz tone as one of the audio drivers would, in uneven chunks: audio_driver.py KIND NAMESPACE"""

import array
import sys
import time

import numpy as np
import rclpy
from audio_common_msgs import msg
from std_msgs.msg import Header

import kit

SECONDS, RATE_HZ = 30, 44_100


def message(kind, chunk, header):
    if kind == "mgonzs13":
        data = msg.AudioData(int16_data=array.array("h", chunk))
        return msg.AudioStamped(
            header=header, audio=msg.Audio(audio_data=data, info=msg.AudioInfo(format=8, channels=2, rate=RATE_HZ))
        )
    if kind == "foxglove":
        from foxglove_msgs.msg import RawAudio

        return RawAudio(
            timestamp=header.stamp,
            data=array.array("B", chunk),
            format="pcm-s16",
            sample_rate=RATE_HZ,
            number_of_channels=2,
        )
    data = msg.AudioData(data=array.array("B", chunk))
    return msg.AudioDataStamped(header=header, audio=data) if "stamped" in kind else data


def main(kind, namespace):
    rclpy.init()
    node, tone = rclpy.create_node("driver", namespace=namespace), kit.tone(700, SECONDS, RATE_HZ, channels=2)
    payload = kit.mp3(tone, RATE_HZ) if "mp3" in kind else tone.tobytes()
    publisher = node.create_publisher(type(message(kind, b"", Header())), "mic/audio", 10)
    info = "wave" in kind and node.create_publisher(msg.AudioInfo, "mic/audio_info", 1)
    began, sent, random = time.monotonic(), 0, np.random.default_rng(0)
    while sent < len(payload) and rclpy.ok():
        header = Header(stamp=node.get_clock().now().to_msg())
        time.sleep(random.uniform(0.005, 0.05))
        due = int((time.monotonic() - began) / SECONDS * len(payload))
        due -= due % 4 if kind == "mgonzs13" else 0
        publisher.publish(message(kind, payload[sent:due], header))
        sent = due
        if info:
            info.publish(msg.AudioInfo(channels=2, sample_rate=RATE_HZ, sample_format="S16LE", coding_format="wave"))


if __name__ == "__main__":
    main(*sys.argv[1:])
