"""Frame published to command received, at 30 Hz: casl's node, a plain rclpy node doing the same work, and an echo node.

Every process runs in a network namespace that has only loopback, so that DDS can keep its default transports.
"""

import array
import contextlib
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import common
from casl_runtime.util.process import keep_freed_memory
from casl_runtime.util.statistics import percentiles

PROFILE = str(Path(__file__).parents[1] / "launch" / "fastdds.xml")
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
# name: the node, and whether it and the driver are given launch/fastdds.xml
CASES = {
    "casl": ("casl", True),
    "plain": ("plain", False),
    "casl, default driver": ("casl", False),  # and casl sets its own side up
    "casl, default transport": ("casl", False),  # and is kept from doing so
    "plain, with the profile": ("plain", True),
    "echo, with the profile": ("echo", True),
}


def echo():
    """The floor: it takes each frame unparsed, and answers at once."""
    import rclpy
    from geometry_msgs.msg import TwistStamped
    from sensor_msgs.msg import Image

    from casl_ros.loop import Loop

    keep_freed_memory()
    rclpy.init()
    node, command = rclpy.create_node("echo"), TwistStamped()
    wheels = node.create_publisher(TwistStamped, "cmd_vel", 10)

    def on_frame(data):
        command.header.stamp.sec, command.header.stamp.nanosec = struct.unpack_from("<iI", data, 4)
        wheels.publish(command)

    node.create_subscription(Image, "image_raw", on_frame, 1, raw=True)
    loop = Loop(node, 10**8, lambda: None)
    while rclpy.ok():
        loop.once()


def plain():
    """The node that one writes from the tutorials."""
    import rclpy
    from geometry_msgs.msg import TwistStamped
    from sensor_msgs.msg import CompressedImage, Image

    policy = common.PlainPolicy()
    rclpy.init()
    node = rclpy.create_node("plain")
    wheels = node.create_publisher(TwistStamped, "cmd_vel", 10)

    def on_frame(frame):
        command = TwistStamped(header=frame.header)
        pixels = np.frombuffer(frame.data, np.uint8).reshape(frame.height, frame.width, 3)
        command.twist.linear.x = 0.1 * float(policy.step(pixels).argmax())
        wheels.publish(command)

    node.create_subscription(Image, "image_raw", on_frame, 10)
    node.create_subscription(CompressedImage, "audio", lambda block: policy.hear(np.frombuffer(block.data, "<i2")), 50)
    with contextlib.suppress(KeyboardInterrupt, rclpy.executors.ExternalShutdownException):
        rclpy.spin(node)


def driver(kind, width, height, fps, seconds, pid):
    """The camera, the microphone and the base. Prints what it measured of the node with this process id."""
    import rclpy
    from diagnostic_msgs.msg import DiagnosticArray
    from geometry_msgs.msg import TwistStamped
    from sensor_msgs.msg import CompressedImage, Image
    from std_srvs.srv import SetBool

    from casl_ros.loop import Loop

    keep_freed_memory()
    rclpy.init()
    node = rclpy.create_node("driver")
    camera, microphone = (
        node.create_publisher(Image, "image_raw", 10),
        node.create_publisher(CompressedImage, "audio", 50),
    )
    frames = [
        Image(width=width, height=height, step=3 * width, encoding="rgb8", data=array.array("B", pixels.tobytes()))
        for pixels in common.scenes(width, height, 7)
    ]
    sound = array.array("B", common.noise(16_000 // fps).tobytes())
    block = CompressedImage(format="audio/pcm; type=int16; rate=16000; channels=1", data=sound)
    sent, commands, answers = {}, [], {}

    def key(header):
        return header.stamp.sec, header.stamp.nanosec

    def on_command(message):
        commands.append((message.header.stamp.sec * 10**9 + message.header.stamp.nanosec, time.perf_counter()))
        answers.setdefault(key(message.header), commands[-1][1])

    def on_decision(message):
        # casl stamps commands with its own clock, and repeats them. Its decision says which answered a frame.
        made_ns = int(next(pair.value for pair in message.status[0].values if pair.key == "command_stamp_ns"))
        decided[key(message.header)] = made_ns

    decided = {}
    node.create_subscription(TwistStamped, "cmd_vel", on_command, 50)
    node.create_subscription(DiagnosticArray, "casl/decision", on_decision, 10)
    enable = node.create_client(SetBool, "casl/enable")
    loop = Loop(node, 10**9, lambda: None)

    def play(count):
        due_ns = time.monotonic_ns()
        for index in range(count):
            frame = frames[index % len(frames)]
            frame.header.stamp = node.get_clock().now().to_msg()
            sent[key(frame.header)] = time.perf_counter()
            camera.publish(frame)
            for half in ("sound", "frame"):
                due_ns += 10**9 // fps // 2
                while time.monotonic_ns() < due_ns:
                    loop.once(until_ns=due_ns)
                if half == "sound":
                    microphone.publish(block)

    for _ in range(60):
        play(fps // 2)
        if len(commands) > fps:
            break
        if kind == "casl" and enable.service_is_ready():
            enable.call_async(SetBool.Request(data=True))
    processes = [psutil.Process(int(each)) for each in pid.split(",")]
    sent.clear()
    began, cpu = time.monotonic(), sum(sum(process.cpu_times()[:2]) for process in processes)
    play(round(seconds * fps))
    cpu = (sum(sum(process.cpu_times()[:2]) for process in processes) - cpu) / (time.monotonic() - began)
    measured = dict(sent)
    play(fps // 2)
    if kind == "casl":
        arrivals = dict(commands)
        answers = {frame: arrivals[stamp_ns] for frame, stamp_ns in decided.items() if stamp_ns in arrivals}
    latencies = [(answers[frame] - at) * 1000 for frame, at in measured.items() if frame in answers]
    print(json.dumps({"latencies": latencies, "frames": len(measured), "cpu": cpu}))


def environment(has_profile):
    plain = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ROS_AUTO", "ROS_LOCAL", *PROFILE_VARIABLES))
    }
    return plain | {"ROS_DOMAIN_ID": "29"} | (dict.fromkeys(PROFILE_VARIABLES, PROFILE) if has_profile else {})


def measure(case, size, fps, seconds, policy):
    kind, has_profile = CASES[case]
    commands = [[sys.executable, __file__, kind]]
    if kind == "casl":  # the two processes that the launch file starts, with the CPU of both counted
        settings = (f"policy:={policy}", "camera:=image_raw", "microphone:=audio", "auto_resume:=true")
        ros = [sys.executable, "-m", "casl_ros"]
        commands = [
            [*ros, "agent", "--ros-args", *(item for each in settings for item in ("-p", each))],
            [*ros, "watchdog"],
        ]
    env = environment(has_profile)
    if case == "casl, default transport":
        (empty := policy.with_name("empty.xml")).write_text("<profiles/>")
        env |= dict.fromkeys(PROFILE_VARIABLES, str(empty))
    nodes = [subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) for command in commands]
    try:
        request = json.dumps([kind, *size, fps, seconds, ",".join(str(node.pid) for node in nodes)])
        done = subprocess.run(
            [sys.executable, __file__, "driver", request],
            env=environment(has_profile),
            capture_output=True,
            check=True,
        )
        return json.loads(done.stdout.splitlines()[-1])
    finally:
        for node in nodes:
            node.terminate()
            node.wait()


def main():
    arguments = common.arguments(__doc__, seconds=15.0, rounds=1, only="", sizes="640x480,1280x720", fps=30)
    if not os.environ.get("CASL_ISOLATED"):
        if any(arguments.only in case for case in CASES if "plain" in case):
            common.install("librosa")
        script = 'ip link set lo up multicast on && ip route add 224.0.0.0/4 dev lo && exec "$@"'
        command = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {"CASL_ISOLATED": "1"})
    figures, ratios, others = {}, {}, {}
    with tempfile.TemporaryDirectory() as folder:
        policy = common.policy_at(arguments.fps, Path(folder))
        for label in arguments.sizes.split(","):
            size, runs = list(map(int, label.split("x"))), {case: [] for case in CASES if arguments.only in case}
            for case in [*runs] * arguments.rounds:
                runs[case].append(measure(case, size, arguments.fps, arguments.seconds, policy))
            results = figures[label] = {}
            for case, parts in runs.items():
                latencies = [latency for part in parts for latency in part["latencies"]]
                lost = sum(part["frames"] for part in parts) - len(latencies)
                results[case] = percentiles(latencies) | {
                    "cpu": round(np.mean([part["cpu"] for part in parts]), 3),
                    "lost": lost,
                }
            for into, title, ours, theirs in (
                (ratios, "as shipped", "casl", "plain"),
                (others, "default driver", "casl, default driver", "plain"),
                (others, "both on the default transport", "casl, default transport", "plain"),
                (others, "both with the profile", "casl", "plain, with the profile"),
            ):
                if ours in results and theirs in results:
                    into |= {
                        f"{label} {title} {k}": round(results[theirs][k] / results[ours][k], 2)
                        for k in ("p50", "p99", "cpu")
                    }
    common.report(arguments.json, ratios=ratios, other_ratios=others, latency_ms=figures)


if __name__ == "__main__":
    if sys.argv[1:] == ["plain"]:
        plain()
    elif sys.argv[1:] == ["echo"]:
        echo()
    elif sys.argv[1:2] == ["driver"]:
        driver(*json.loads(sys.argv[2]))
    else:
        main()
