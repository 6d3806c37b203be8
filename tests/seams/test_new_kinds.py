"""A sensor and an actuator that casl has never heard of, each from one file beside this one."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import footage
import kit

pytestmark = pytest.mark.training
HERE, TASK = Path(__file__).parent, "toy_task:Pointing"


def with_toys(module, *arguments, code=0):
    return json.loads(kit.command("python", HERE / "toy_task.py", module, *arguments, "--json", code=code).stdout)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    small = ("--steps", 4000, "--learner.rollout-steps", 4, "--network.width", 16, "--network.memory-width", 16)
    return with_toys("casl_training.cli", TASK, "--out", tmp_path_factory.mktemp("toys"), *small)["policy"]


def test_they_are_trained_exported_recorded_and_replayed(policy, tmp_path):
    described = with_toys("casl_runtime.cli", "inspect", policy)
    assert described["sensors"] == [{"kind": "lidar", "name": "lidar", "beams": 4}]
    assert described["actions"]["drives"] == {"kind": "servo", "commands": {"left": [1], "right": [-1]}}
    play = ("--sim", TASK, "--fast", "--episodes", 50, "--choice", "greedy", "--record", tmp_path / "bag")
    assert with_toys("casl_runtime.cli", "run", policy, *play)["success_rate"] == 1
    verify = ("--verify", "--report", tmp_path / "why.html")
    verified = with_toys("casl_runtime.cli", "replay", policy, tmp_path / "bag", *verify)
    assert (verified["verdict"], verified["steps"]) == ("no step differs", 50)
    assert "the kind 'lidar' is not one of: audio, image, vector" in kit.refusal("inspect", policy)


def test_a_drivers_own_bag_feeds_the_sensor(policy, tmp_path):
    def entries(messages):
        for index in range(40):
            ranges, time_ns = np.ones(360, np.float32), kit.T0 + index * 50 * kit.MS
            ranges[20 if index < 20 else 340] = 0
            yield time_ns, "/scan", messages.make("LaserScan", messages.header(time_ns), *[0.0] * 7, ranges, ranges)

    bag = footage.write_bag(tmp_path / "bag", "sqlite3", entries)
    result = with_toys("casl_runtime.cli", "replay", policy, bag, "--trace", tmp_path / "t.csv")
    actions = [row["action"] for row in kit.rows(tmp_path / "t.csv")]
    assert (result["topics"], actions[0], actions[-1]) == ({"lidar": "/scan"}, "left", "right")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_nodes_limit_the_actuator_and_stop_it_with_its_own_safe_command(rig, policy, number):
    from sensor_msgs.msg import LaserScan
    from std_msgs.msg import Float64

    angles, scans = [], rig.node.create_publisher(LaserScan, "scan", 10)
    rig.node.create_subscription(Float64, "servo", lambda message: angles.append(message.data), 100)
    settings = {"agent": [f"policy:={policy}", "sensors.lidar.source:=scan", "max_servo_angle:=0.6"], "watchdog": []}
    for name, given in settings.items():
        ros = ["--ros-args", "-r", f"__ns:={rig.namespace}", *(word for each in given for word in ("-p", each))]
        rig.processes[name] = subprocess.Popen([sys.executable, HERE / "toy_task.py", "casl_ros.__main__", name, *ros])

    def while_scanning(condition):
        return kit.wait_until(lambda: scans.publish(LaserScan(ranges=[0.0, 1.0, 1.0, 1.0])) or condition(), 60)

    while_scanning(lambda: rig.decisions and rig.enable().success)
    while_scanning(lambda: angles[-5:] == [pytest.approx(0.6)] * 5)
    assert 0 <= np.diff([0, *angles]).min() <= np.diff([0, *angles]).max() <= 0.25
    rig.processes["agent"].send_signal(number)
    rig.processes["agent"].wait(10)
    sent = len(angles)
    time.sleep(1)
    assert angles[-8:] == [pytest.approx(0.6)] * 8
    assert len(angles) - sent >= 5 or number == signal.SIGINT  # the watchdog's
