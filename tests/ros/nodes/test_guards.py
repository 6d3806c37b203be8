"""What guards the robot from outside the agent's loop: signals, the watchdog, a second launch, the base itself.

With CASL_THOROUGH=1 every signal is sent, and the nodes are started 100 times.
"""

import os
import resource
import signal
import time

import psutil
import pytest

import kit
from kit import GO, SECOND
from robot import Loop, Rig, SetBool, Twist, TwistStamped

IS_THOROUGH = bool(os.environ.get("CASL_THOROUGH"))
SOME_SIGNALS = [signal.SIGQUIT, signal.SIGUSR1, signal.SIGSEGV]
ENDING_SIGNALS = sorted(kit.CATCHABLE_SIGNALS - kit.SUSPENDING_SIGNALS) if IS_THOROUGH else SOME_SIGNALS


def has_ended(process):
    try:
        return psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", ENDING_SIGNALS)
def test_a_signal_to_the_whole_group_stops_the_base(rig, start, number, record_property):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    start()
    rig.drive()
    record_property("stop_s", rig.assert_stops(lambda: os.killpg(rig.group, number), reason=""))
    kit.wait_until(lambda: has_ended(rig.processes["agent"]) and has_ended(rig.processes["watchdog"]))


@pytest.mark.parametrize("number", sorted(kit.SUSPENDING_SIGNALS) if IS_THOROUGH else [signal.SIGTSTP])
def test_ctrl_z_stops_the_base_and_then_suspends_and_fg_leaves_it_disarmed(rig, start, number):
    def foreground():
        for name in ("agent", "watchdog"):
            assert psutil.Process(rig.processes[name].pid).status() == psutil.STATUS_STOPPED
        os.killpg(rig.group, signal.SIGCONT)

    start()
    rig.drive()
    rig.assert_stops(lambda: os.killpg(rig.group, number), "disarmed: suspended", then=foreground)
    rig.drive()


@pytest.mark.optional
@pytest.mark.parametrize("start", ["by ros2 launch"], indirect=True)
def test_a_launch_that_is_killed_does_not_leave_its_agent_driving(rig, start):
    start()
    rig.drive()
    rig.assert_stops(rig.processes["launch"].kill, reason="")


def test_a_second_launch_is_refused_and_the_first_drives_on(rig, start):
    # Fast DDS can hold the rig's own drivers up for 333 ms as they meet each new process.
    start(**{f"sensors.{name}.timeout_s": 1.0 for name in ("camera", "microphone")})
    rig.drive()
    began, first = time.monotonic(), dict(rig.processes)
    start()
    rig.processes |= {f"first {name}": process for name, process in first.items()}
    kit.wait_until(lambda: has_ended(rig.processes["agent"]))
    if "launch" not in first:
        rig.processes["watchdog"].terminate()
    kit.wait_until(lambda: has_ended(rig.processes["watchdog"]))
    assert f"another agent (process {first['agent'].pid} on" in rig.logged
    assert {command for _, command in rig.since(began)} == {GO}
    rig.assert_stops(first["agent"].kill, "hung or died")


def test_another_agents_heartbeats_do_not_calm_the_watchdog(rig):
    from std_msgs.msg import String

    from casl_ros.heartbeat import QOS

    def beat_for_an_idle_agent(message):
        if '"commanding": true' in message.data:
            beats[:] = [message.data.replace('"commanding": true', '"commanding": false').replace("process", "other")]

    beats, publisher = [], rig.node.create_publisher(String, "casl/heartbeat", QOS)
    rig.node.create_subscription(String, "casl/heartbeat", beat_for_an_idle_agent, QOS)
    rig.start()
    rig.drive()

    def hang():
        rig.processes["agent"].send_signal(signal.SIGSTOP)
        for _ in range(9):
            publisher.publish(String(data=beats[0]))
            time.sleep(0.05)

    rig.assert_stops(hang, "hung or died")
    # It shares no memory, whose locks a frozen agent might hold, and keeps to the tests' limit to localhost.
    watchdog = psutil.Process(rig.processes["watchdog"].pid)
    assert not [each.path for each in watchdog.memory_maps() if each.path.startswith("/dev/shm/fast")]
    assert {each.laddr.ip for each in watchdog.net_connections("udp")} <= {"127.0.0.1", "239.255.0.1"}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_hung_watchdog_stops_the_base(rig, start, number):
    start()
    rig.drive()
    rig.assert_stops(lambda: rig.processes["watchdog"].send_signal(number), "stopped and disarmed")
    if not has_ended(rig.processes["agent"]):  # a launch ends when one of its nodes does
        assert "the watchdog has stopped answering" in rig.enable().message
        kit.wait_until(lambda: rig.status("watchdog")["message"] == "the watchdog has stopped answering")


def test_a_watchdog_that_fast_dds_holds_up_blames_nobody(rig):
    rig.start()
    rig.drive()
    began = time.monotonic()
    rig.processes["watchdog"].send_signal(signal.SIGSTOP)
    time.sleep(0.31)
    rig.processes["watchdog"].send_signal(signal.SIGCONT)
    time.sleep(0.5)
    assert {command for _, command in rig.since(began)} == {GO}


@pytest.mark.parametrize("is_required", [True, False])
def test_with_no_watchdog_it_arms_only_if_told_to(rig, is_required):
    told = {} if is_required else {"require_watchdog": False}
    rig.spawn("agent", policy=rig.policy, camera="image_raw", microphone="audio", **told)
    kit.wait_until(lambda: rig.decisions and not rig.decisions[-1]["faults"])
    reply = rig.enable()
    assert (reply.success, "no watchdog has answered" in reply.message) == (not is_required, is_required)
    assert "no watchdog has answered" in kit.wait_until(lambda: rig.status("watchdog"))["message"]


def test_a_camera_that_falls_behind_stops_the_base(rig, start):
    start()
    rig.drive()
    began_ns, began = time.time_ns(), time.monotonic()
    rig.drivers.stamp = lambda: began_ns + round((time.time_ns() - began_ns) * (0.96 if IS_THOROUGH else 0.85))
    kit.wait_until(lambda: rig.commands[-1][1] == (0, 0, 0))
    assert (time.time_ns() - rig.drivers.stamp()) / SECOND < 0.4
    kit.wait_until(lambda: "camera stale (its stamps have fallen behind" in rig.logged)
    time.sleep(0.5)
    assert "camera stale" in rig.enable().message
    assert time.monotonic() - began > 1


def test_a_fixed_offset_and_limits_that_bind_are_warned_of(rig):
    rig.drivers.stamp = lambda: time.time_ns() - 3 * SECOND
    rig.start(max_linear_speed=0.2)
    reply = kit.wait_until(lambda: (reply := rig.enable()).success and reply)
    assert "camera's readings are stamped 3.0 s before they arrive" in reply.message
    kit.wait_until(lambda: "stamped 3.0 s before" in rig.status("camera").get("message", ""))
    kit.wait_until(lambda: rig.status("limits")["limited_share"] == "1.0")
    time.sleep(1.2)
    assert rig.logged.count("limits change over a third of the policy's commands") == 1


def test_an_enable_that_waited_for_a_hung_agent_is_refused(rig):
    rig.start()
    rig.drive()
    rig.call(SetBool, "casl/enable", data=False)
    time.sleep(0.4)
    rig.processes["agent"].send_signal(signal.SIGSTOP)
    began = time.monotonic()
    rig._clients["casl/enable"].handle.send_request(SetBool.Request(data=True))
    time.sleep(8 if IS_THOROUGH else 1.3)
    rig.processes["agent"].send_signal(signal.SIGCONT)
    kit.wait_until(lambda: "the request is too old" in rig.logged)
    assert rig.since(began) == []
    rig.drive()


def test_a_base_that_comes_after_arming_is_matched_and_started_gently(ros, toy, tmp_path):
    with Rig(toy, tmp_path, base=None) as rig:
        rig.node.create_subscription(Twist, "cmd_vel_unstamped", lambda _: None, 1)
        rig.start()
        reply = kit.wait_until(lambda: (reply := rig.enable()).success and reply)
        assert f"no base listens for a Twist on {rig.namespace}/cmd_vel" in reply.message
        assert f"may be {rig.namespace}/cmd_vel_unstamped" in reply.message
        kit.wait_until(lambda: "no base listens" in rig.status("base").get("message", ""))
        rig.add_base(TwistStamped)
        kit.wait_until(lambda: rig.commands and rig.commands[-1][1] == GO and rig.status("base")["message"] == "ok")
        assert rig.commands[0][1][0] < 0.2
        assert next(forward for _, (forward, _, _) in rig.commands if forward) < 0.2
        rig.assert_stops(rig.processes["agent"].kill, "hung or died")


def test_a_bag_recorder_sees_the_commands_but_is_not_taken_for_a_late_base(ros, toy, tmp_path):
    import rclpy

    def has_recorded_driving():
        rclpy.spin_once(recorder, timeout_sec=0.05)
        return recorded and recorded[-1].linear.x == GO[0]

    with Rig(toy, tmp_path, base=None) as rig:
        recorder, recorded = rclpy.create_node("rosbag2_recorder", namespace=rig.namespace), []
        recorder.create_subscription(Twist, "cmd_vel", recorded.append, 1)
        rig.start()
        kit.wait_until(lambda: rig.enable().success)
        kit.wait_until(has_recorded_driving)
        rig.processes["watchdog"].send_signal(signal.SIGSTOP)  # so that the agent finds the base first
        rig.add_base(Twist)
        kit.wait_until(lambda: len(rig.commands) >= 3)
        assert rig.commands[-1][1] == (0, 0, 0)
        rig.processes["watchdog"].send_signal(signal.SIGCONT)
        rig.drive()
        recorder.destroy_node()


def test_a_full_disk_ends_the_trace_and_not_the_drive(rig, tmp_path):
    rig.start(trace=tmp_path / "t.csv")
    rig.drive()
    began, size = time.monotonic(), rig.log.stat().st_size + (tmp_path / "t.csv").stat().st_size + 1000
    psutil.Process(rig.processes["agent"].pid).rlimit(psutil.RLIMIT_FSIZE, (size, size))
    kit.wait_until(lambda: "the trace has stopped early" in rig.status("trace").get("message", ""))
    assert {command for _, command in rig.since(began)} == {GO}
    assert "Traceback" not in rig.logged


def test_arming_as_soon_as_it_can_be_gives_no_false_stop(rig, start):
    for _ in range(100 if IS_THOROUGH else 2):
        began = time.monotonic()
        start()
        rig.drive()
        time.sleep(1)
        assert "stop" not in rig.logged
        assert rig.since(began)[-1][1] == GO
        rig.end()
        rig.log.write_text("")
        rig.forget_agent()


def test_a_frame_that_comes_during_a_tick_is_not_kept_waiting(ros):
    import rclpy

    node, ticks, woken = rclpy.create_node("looping"), [], []
    loop = Loop(node, 5 * SECOND, lambda: (ticks.append(1), loop.wake()))
    loop.on_wake = lambda: woken.append(len(ticks))
    loop.once()
    loop.once()  # which, had the bell been silenced, would last until the next tick
    node.destroy_node()
    assert (len(ticks), woken) == (1, [0, 1])
