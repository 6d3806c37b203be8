import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import footage
import kit
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.sensors.vector import VectorSensor
from kit import GO, MS, SECOND
from robot import Rig, SetBool, TwistStamped, rclpy, spawn
from tamper import with_changed_frame


@pytest.mark.parametrize(
    ("policy", "task", "episodes"),
    [("mining", "mining", 40), ("amidar", "atari:amidar", 1), ("goal-search", "goal-search", 8)],
)
def test_the_closed_loop_over_dds_gives_the_same_trace_as_one_process(rig, tmp_path, policy, task, episodes):
    rig.start(source="sim", policy=policy, seed=4, trace=tmp_path / "ros.csv")
    kit.wait_until(lambda: rig.status("agent"))
    assert rig.spawn("simulator", source="sim", policy=policy, seed=4, episodes=episodes, fast=True).wait(60) == 0
    result = kit.casl(
        "run", policy, "--sim", task, "--fast", "--episodes", episodes, "--seed", 4, "--trace", tmp_path / "one.csv"
    )
    assert kit.rows(tmp_path / "ros.csv") == kit.rows(tmp_path / "one.csv")
    assert rig.logged.count(": return ") == episodes
    if policy == "goal-search":
        assert dict(rig.node.get_topic_names_and_types())[f"{rig.namespace}/sim/pose"] == ["nav_msgs/msg/Odometry"]
    assert f"mean {result['mean_return']:.2f}" in rig.logged
    # It armed itself, and would move no real base. A game's actions have no commands to arm with.
    assert {command for _, command in rig.commands} == (set() if policy == "amidar" else {(0, 0, 0)})


def test_the_rover_is_driven_through_cmd_vel_and_never_while_a_base_may_be_listening(rig, tmp_path):
    from std_srvs.srv import SetBool

    rig.start(source="sim", policy="rover")
    rig.spawn("simulator", source="sim", policy="rover", fast=True)
    kit.wait_until(lambda: "rig also listens" in rig.logged and [d["action"] for d in rig.decisions].count("left") > 5)
    assert {command for _, command in rig.commands} == {(0, 0, 0)}
    kit.wait_until(lambda: rig.call(SetBool, "casl/enable", data=True).success)
    kit.wait_until(lambda: (0.4, 0, 0) in {command for _, command in rig.commands})


def test_alone_with_its_simulator_the_rover_drives_as_in_one_process(ros, tmp_path):
    alone = {"source": "sim", "policy": "rover", "seed": 4}
    agent = spawn("agent", "/alone", tmp_path / "log", trace=tmp_path / "ros.csv", **alone)
    try:
        assert spawn("simulator", "/alone", tmp_path / "log", episodes=3, fast=True, **alone).wait(60) == 0
    finally:
        agent.terminate()
        agent.wait()
    same = ("--sim", "rover", "--fast", "--episodes", 3, "--seed", 4)
    one = kit.casl("run", "rover", *same, "--trace", tmp_path / "one.csv")
    assert kit.rows(tmp_path / "ros.csv") == kit.rows(tmp_path / "one.csv")
    assert (tmp_path / "log").read_text().count("success") == round(3 * one["success_rate"]) > 0


def test_it_starts_disarmed_deciding_and_publishes_no_picture_or_sound(rig):
    from std_srvs.srv import Trigger

    rig.start(camera="")  # the only camera in the namespace is found
    kit.wait_until(
        lambda: float(rig.status("camera").get("rate_hz", 0)) > 25 and rig.status("microphone")["message"] == "ok"
    )
    assert rig.commands == []
    assert [rig.decisions[-1][key] for key in ("action", "option", "attention.camera")] == ["go", "0", "0.5"]
    assert rig.status("agent")["provider"] == "CPUExecutionProvider"
    assert {"rate_hz", "age_s", "dropped", "stamp_offset_s"} <= set(rig.status("microphone"))
    published = rig.node.get_publisher_names_and_types_by_node("casl", rig.namespace)
    assert not [types for _, types in published if types[0].startswith(("sensor_msgs", "audio"))]
    time.sleep(0.3)
    before = len(rig.decisions)
    assert rig.call(Trigger, "casl/reset").success
    time.sleep(0.5)
    assert [decision["reset"] for decision in rig.decisions[before:]].count("1") == 1


def test_best_effort_drivers_and_a_stamped_base_need_no_setting(ros, toy, tmp_path):
    with Rig(toy, tmp_path, base=TwistStamped, is_reliable=False) as rig:
        rig.drivers.stamp = lambda: time.time_ns() - 3600 * SECOND
        rig.start()
        kit.wait_until(lambda: "now TwistStamped" in rig.logged)
        rig.drive()
        assert abs(rig.last_command.header.stamp.sec - time.time()) < 2
        assert np.diff([at for at, _ in rig.commands]).max() < 0.15
        rig.assert_stops(rig.processes["agent"].kill, "hung or died")
        assert abs(rig.last_command.header.stamp.sec - time.time()) < 4


def test_two_agents_in_two_namespaces_do_not_interfere(rig, toy, tmp_path):
    (tmp_path / "robot.yaml").write_text("casl:\n  ros__parameters:\n    max_linear_speed: 0.1\n")
    # Its drivers are a participant of their own. Fast DDS can stall all of one's publishers when a reader is killed.
    (context := rclpy.Context()).init()
    with context, Rig(toy, tmp_path, context=context) as other:
        other.start(params_file=tmp_path / "robot.yaml")
        rig.start()
        rig.drive()
        assert other.commands == []
        kit.wait_until(lambda: other.call(SetBool, "casl/enable", data=True).success)
        began = time.monotonic()
        rig.assert_stops(rig.processes["agent"].kill, "hung or died")
        assert {command for _, command in other.since(began + 0.4)} == {(0.1, 0, 0.05)}


def test_simulated_time_stamps_commands_and_a_pause_stops(rig):
    import threading

    from rosgraph_msgs.msg import Clock

    clock, state = rig.node.create_publisher(Clock, "/clock", 10), {"ns": 5 * SECOND, "runs": True, "over": False}

    def tick():
        while not state["over"]:
            time.sleep(0.01)
            state["ns"] += 2 * MS * state["runs"]  # a fifth of real time
            message = Clock()
            message.clock.sec, message.clock.nanosec = divmod(state["ns"], SECOND)
            clock.publish(message)

    (thread := threading.Thread(target=tick)).start()
    try:
        vars(rig.drivers).update(fps=2.2, stamp=lambda: state["ns"])  # stale by the wall clock, and not by this one
        rig.start(use_sim_time=True, mute="microphone", max_linear_acceleration=5)
        rig.drive()
        began = time.monotonic()
        time.sleep(1.5)
        assert {command for _, command in rig.since(began)} == {GO}
        rig.assert_stops(lambda: state.update(runs=False), "simulated time is not advancing")
    finally:
        state["over"] = True
        thread.join()


def test_vector_sensors_come_from_their_topics(rig, tmp_path):
    from nav_msgs.msg import Odometry
    from sensor_msgs.msg import Imu, JointState

    imu, odometry = Imu(), Odometry()
    imu.angular_velocity.z, odometry.pose.pose.position.x = 0.25, 0.5
    sent = {
        "imu": (imu, "angular_velocity.z"),
        "odom": (odometry, "pose.pose.position.x"),
        "joints": (JointState(name=["hip"], position=[0.75]), "position.hip"),
    }
    sensors = (
        ImageSensor(),
        AudioSensor(),
        *(VectorSensor(name=name, fields=(field,)) for name, (_, field) in sent.items()),
    )
    policy = kit.toy_policy(tmp_path / "p.onnx", sensors)
    publishers = {name: rig.node.create_publisher(type(message), name, 10) for name, (message, _) in sent.items()}
    rig.start(policy=policy, record=tmp_path / "bag", **{f"sensors.{name}.source": name for name in sent})

    def is_healthy():
        for name, publisher in publishers.items():
            publisher.publish(sent[name][0])
        return [decision["faults"] for decision in rig.decisions[-3:]] == [""] * 3

    kit.wait_until(is_healthy)
    assert rig.transition("deactivate") and rig.transition("cleanup")
    assert kit.casl("replay", policy, tmp_path / "bag", "--verify", "--dump-inputs", tmp_path / "i.npz")["ok"]
    assert [np.load(tmp_path / "i.npz")[name][-1, 0] for name in sent] == [0.25, 0.5, 0.75]


def test_a_hundred_lifecycle_cycles_leak_nothing(rig):
    from rcl_interfaces.srv import DescribeParameters, ListParameters, SetParameters
    from rclpy.parameter import Parameter

    def set_speed(value):
        change = Parameter("max_linear_speed", value=value).to_parameter_msg()
        return rig.call(SetParameters, "casl/set_parameters", parameters=[change]).results[0]

    def cycle(count):
        for _ in range(count):
            assert all(map(rig.transition, ("configure", "activate", "deactivate", "cleanup")))
        return process.memory_info().rss, process.num_threads(), process.num_fds()

    rig.start(autostart=False)
    process = psutil.Process(rig.processes["agent"].pid)
    assert "not configured" in rig.call(SetBool, "casl/enable", data=True).message
    assert (set_speed(0.45).successful, set_speed(-1.0).successful) == (True, False)
    warm, after = cycle(10), cycle(100)
    assert after[0] - warm[0] < 8 << 20
    assert after[1:] == warm[1:]
    assert rig.transition("configure") and rig.transition("activate")
    assert "clean up first" in set_speed(0.1).reason
    rig.drive()
    names = rig.call(ListParameters, "casl/list_parameters").result.names
    described = rig.call(DescribeParameters, "casl/describe_parameters", names=names).descriptors
    assert "sensors.camera.latency_s" in names
    assert {each.name for each in described if not each.description} <= {"use_sim_time"}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"policy": "absent.onnx"}, "there is no policy at"),
        ({"max_linear_sped": 0.1}, "did you mean max_linear_speed?"),
        ({"commands.fly": [1, 0]}, "commands.fly is not an action"),
        ({"source": "devices", "camera": "/dev/video99"}, "cannot be opened"),
        ({"source": "sim", "camera": "/image_raw"}, "add source:=topics"),
    ],
    ids=str,
)
def test_a_mistake_ends_the_node_with_one_message(rig, parameters, message):
    assert rig.spawn("agent", **parameters).wait(30) == 2
    assert message in rig.logged
    assert "Traceback" not in rig.logged


def test_a_live_run_with_jitter_drops_and_a_reset_verifies(rig, tmp_path):
    from std_srvs.srv import Trigger

    random = np.random.default_rng(0)

    def keeps():
        time.sleep(random.uniform(0, 0.03))
        rig.drivers.level = int(random.integers(20, 240))
        return random.random() > 0.25

    rig.drivers.keeps = keeps
    rig.start(policy="mining", choice="sample", seed=9, record=tmp_path / "bag")
    kit.wait_until(lambda: len(rig.decisions) > 25)
    assert rig.call(Trigger, "casl/reset").success
    kit.wait_until(lambda: len(rig.decisions) > 50)
    rig.processes["agent"].send_signal(signal.SIGINT)
    assert rig.processes["agent"].wait(10) == 0
    result = kit.casl("replay", "mining", tmp_path / "bag", "--verify", "--trace", tmp_path / "t.csv")
    rows = kit.rows(tmp_path / "t.csv")
    assert (result["verdict"], result["lost"]) == ("no step differs", [])
    assert all(rows[int(live["step"])]["action"] == live["action"] for live in rig.decisions)
    assert any(row["reset"] == "1" for row in rows[25:])
    changed = with_changed_frame(tmp_path / "bag", tmp_path / "changed.mcap", 37)
    assert kit.casl("replay", "mining", changed, "--verify", code=1)["first_difference"]["step"] == 37


def test_a_bag_plays_through_the_live_nodes(rig, toy, tmp_path):
    bag = footage.write_bag(tmp_path / "bag", "ros1", seconds=3)
    rig.start(source="bag", trace=tmp_path / "t.csv")
    kit.wait_until(lambda: rig.status("agent"))
    assert rig.spawn("player", policy=toy, source="bag", bag=bag).wait(40) == 0
    rows = kit.rows(tmp_path / "t.csv")
    assert 27 <= len(rows) <= 31
    assert "ssssgggg" in "".join(row["action"][0] for row in rows)
    assert not any(row["faults"] for row in rows[2:])
    assert rig.commands == []


def test_doctor_measures_topics(rig, tmp_path):
    rig.drivers.fps = 5
    topics = ("--topic", f"camera={rig.namespace}/image_raw", "--topic", f"microphone={rig.namespace}/audio")
    findings = {
        each["subject"]: each
        for each in kit.casl("doctor", *topics, "--seconds", 1.5, cwd=tmp_path, code=1)["findings"]
    }
    assert "too slow" in findings["camera"]["text"]
    assert (findings["microphone"]["level"], findings["ros"]["level"]) == ("ok", "ok")


@pytest.mark.optional
@pytest.mark.parametrize("case", ["default driver", "echo"])
def test_large_frames_get_through_our_transports(ros, case):
    """The other tests' limit to localhost replaces the transports, so this one runs in a network of its own."""
    if subprocess.run("unshare --map-root-user --net ip link set lo up", shell=True).returncode:
        pytest.skip("a network namespace cannot be made here")
    script = kit.ROOT / "benchmarks" / "ros_latency.py"
    done = kit.command("python", script, "--json", "--seconds", 2, "--only", case)
    assert "XMLPARSER" not in done.stderr + done.stdout
    lost = [row["lost"] for rows in json.loads(done.stdout)["latency_ms"].values() for row in rows.values()]
    assert len(lost) == 2
    assert max(lost) <= 3  # of 60


@pytest.mark.optional
def test_ros2_launch_plays_mining(ros):
    if not shutil.which("ros2"):
        pytest.skip("ros2 is not on the path")
    prefixes = os.pathsep.join([sys.prefix, os.environ.get("AMENT_PREFIX_PATH", "")])
    command = ["ros2", "launch", "casl", "agent.launch.py", "episodes:=3"]
    done = subprocess.run(
        command, env=os.environ | {"AMENT_PREFIX_PATH": prefixes}, capture_output=True, text=True, timeout=90
    )
    assert "episode 3: return" in done.stdout
    assert "ERROR" not in done.stdout
