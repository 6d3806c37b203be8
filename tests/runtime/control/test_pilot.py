"""The pilot's rules, on a made-up clock. tests/ros/nodes/test_faults.py tries them over real DDS."""

import signal

import numpy as np
import pytest

import kit
from casl_runtime.actuators.wheels import STOP, Wheels
from casl_runtime.api import Agent, Policy, Reading, SensorSettings, Sound
from casl_runtime.control.pilot import Pilot
from casl_runtime.control.settings import DriveSettings
from casl_runtime.control.timing import STOP_BURST
from kit import BRIGHT, GO, MS, T0


class Bench:
    def __init__(self, policy, sensors=None, commands=None, **settings):
        self.agent, self.news = Agent(Policy(policy), sensors=sensors), []
        commands = {"stop": STOP, "go": GO} if commands is None else commands
        self.pilot = Pilot(self.agent, Wheels(commands=commands), DriveSettings(**settings), self.news.append)
        self.now_ns = self.steady_ns = T0
        self.steps = []

    def play(self, seconds, video=True, audio=True, clock_runs=True):
        """The commands that were published, one tick each 50 ms."""
        sent = []
        for _ in range(round(seconds * 20)):
            self.steady_ns += 50 * MS
            self.now_ns += 50 * MS * clock_runs
            sound = kit.tone(440, 0.05, 16_000) * (audio != "dead")
            pixels = kit.picture(BRIGHT, 0 if video == "frozen" else self.now_ns, (8, 8))
            for reading in (
                audio and Reading("microphone", Sound(sound, 16_000), self.now_ns),
                video and Reading("camera", pixels, self.now_ns),
            ):
                for step in self.agent.feed(reading) if reading else self.agent.tick(self.now_ns):
                    self.steps.append(step)
                    self.pilot.stepped(step, self.now_ns)
            sent.append(self.pilot.command(self.now_ns, self.steady_ns))
        return [command for command in sent if command is not None]

    def enable(self):
        return self.pilot.enable(self.now_ns, self.steady_ns)

    def drive(self):
        self.play(0.5)
        assert self.enable() is None
        return self.play(1.0)


def test_it_decides_but_does_not_command_until_enabled(toy):
    bench = Bench(toy)
    assert bench.play(1.0) == []
    assert bench.steps[-1].action == "go"
    assert bench.play(1.0, video=False) == []  # nor does a fault make a disarmed agent fight the joystick


def test_it_will_not_arm_on_a_fault_or_with_an_action_that_has_no_command(toy):
    bench = Bench(toy)
    bench.play(1.0, audio=False)
    assert bench.enable() == "microphone missing"
    bench = Bench(toy, commands={"stop": STOP})
    bench.play(1.0)
    assert "no command is set for: go" in bench.enable()


def test_speed_and_acceleration_are_limited_and_an_arc_keeps_its_radius(toy):
    sent = np.array(Bench(toy, max_linear_speed=0.2, max_linear_acceleration=0.5, max_angular_acceleration=0.2).drive())
    np.testing.assert_allclose(sent[:3], [(0.025, 0, 0.01), (0.05, 0, 0.02), (0.075, 0, 0.03)])
    np.testing.assert_allclose(sent[-1], (0.2, 0, 0.1))


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"video": False}, "camera stale"),
        ({"video": "frozen"}, "camera frozen"),
        ({"audio": False}, "microphone stale"),
        ({"audio": "dead"}, "microphone dead"),
        ({"video": False, "audio": False, "clock_runs": False}, "simulated time is not advancing"),
    ],
)
def test_a_fault_stops_at_once_clears_the_memory_and_stays_stopped(toy, fault, reason):
    bench = Bench(toy, max_linear_acceleration=0.5)
    assert bench.drive()[-1] == GO
    steps = len(bench.steps)
    sent = bench.play(1.5, **fault) + bench.play(3.0)
    moving = sent.index(STOP)
    assert moving < 9
    assert sent == [GO] * moving + [STOP] * STOP_BURST
    assert reason in bench.news[-1]
    assert any(step.reset for step in bench.steps[steps:])


def test_resuming_is_opt_in_and_never_follows_a_persons_stop(toy):
    bench = Bench(toy, auto_resume=True)
    bench.drive()
    bench.play(1.0, video=False)
    assert bench.play(0.8) == []
    assert bench.play(1.0)[-1] == GO
    bench.play(1.0, video=False)
    bench.pilot.stop("disabled by request")
    assert bench.play(3.0) == []


def test_the_signal_check_can_be_switched_off_for_one_sensor(toy):
    bench = Bench(toy, sensors={"microphone": SensorSettings(check_signal=False)})
    bench.drive()
    assert bench.play(2.0, audio="dead")[-1] == GO
    assert bench.play(2.0, audio="dead", video="frozen")[-1] == STOP


@pytest.mark.parametrize(("held_ms", "command"), [(333, GO), (400, STOP)])
def test_an_agent_that_was_held_up_for_longer_than_fast_dds_can_explain_does_not_carry_on(toy, held_ms, command):
    bench = Bench(toy)
    bench.drive()
    bench.steady_ns += held_ms * MS
    assert set(bench.play(1.0)) == {command}


def test_a_bag_that_loops_the_clock_clears_the_memory_and_drives_on(toy):
    bench = Bench(toy)
    bench.drive()
    steps, bench.now_ns = len(bench.steps), T0
    assert set(bench.play(1.0)) == {GO}
    assert bench.steps[steps].reset


def test_a_whistle_from_before_arming_is_not_obeyed():
    policy, random = Policy("rover"), np.random.default_rng(0)
    agent = Agent(policy)
    pilot, sent = Pilot(agent, policy.contract.actions.actuator, DriveSettings(), lambda _: None), []
    sound = random.integers(-300, 300, (33 * 16_000, 1), np.int16)
    sound[16_000:24_000] += kit.tone(1100, 0.5, 16_000) // 2
    for index, block in enumerate(sound.reshape(-1, 1600, 1), 1):
        now_ns, picture = T0 + index * 100 * MS, kit.picture(120, index)
        picture[40:60, 55:75] = (210, 30, 40)
        agent.feed(Reading("microphone", Sound(block, 16_000), now_ns))
        (step,) = agent.feed(Reading("camera", picture, now_ns))
        pilot.stepped(step, now_ns)
        if index == 310:
            assert (step.action, pilot.enable(now_ns, now_ns)) == ("forward", None)
        sent.append(pilot.command(now_ns, now_ns))
    assert set(sent) == {None, STOP}


def test_the_share_of_commands_that_the_limits_changed(toy):
    for limits, share in (({}, 0.04), ({"max_linear_speed": 0.3}, 1), ({"max_linear_acceleration": 0.08}, 0.5)):
        bench = Bench(toy, **limits)
        bench.drive()
        bench.play(9)
        assert bench.pilot.limited_share == pytest.approx(share, abs=0.02)


def test_an_old_request_is_refused_but_a_wrong_clock_costs_only_a_second_try():
    from casl_runtime.control.arming import RequestAge

    requests, second = RequestAge(), 1000 * MS
    assert requests.refusal(T0, T0 + 50 * MS) is None
    for sent_s in (0, 0, 1, 2, 3):  # all taken together, as the agent wakes
        assert "too old" in requests.refusal(T0 + sent_s * second, T0 + 8 * second)
    assert "3600.0 s ago" in requests.refusal(T0, T0 + 3600 * second)
    assert requests.refusal(T0 + 3 * second, T0 + 3603 * second + 20 * MS) is None
    assert "too old" in requests.refusal(T0 + 4 * second, T0 + 3612 * second)


def test_every_signal_that_would_end_or_suspend_the_process_is_a_request_to_stop():
    script = """if True:
        import os, signal, sys
        from casl_runtime.util.process import stop_requests
        for number in map(int, sys.argv[1:]):
            with stop_requests(on_every_signal=True) as stop:
                assert not stop.is_set()
                os.kill(os.getpid(), number)
                print(number, stop.is_set() or stop.is_suspending)
                signal.sigtimedwait([number], 0)
    """
    numbers = sorted(map(int, kit.CATCHABLE_SIGNALS))
    lines = kit.command("python", "-c", script, *numbers, preexec_fn=lambda: signal.signal(1, signal.SIG_DFL)).stdout
    assert lines.splitlines() == [f"{number} True" for number in numbers]
