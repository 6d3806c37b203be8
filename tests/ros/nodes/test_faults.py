"""The fault table, over real DDS. In each stop row a zero arrives within 0.5 s, and nothing moves after it."""

import math
import signal
import time

import pytest

import kit
from kit import GO, MS
from robot import Drivers, SetBool


def drivers(**changes):
    return lambda rig: vars(rig.drivers).update(changes)


def signalled(number):
    return lambda rig: rig.processes["agent"].send_signal(number)


def recover(rig):
    vars(rig.drivers).update(vars(Drivers()))
    rig.processes["agent"].send_signal(signal.SIGCONT)


STOPS = {
    "stale camera": (drivers(fps=0), "camera stale"),
    "0.4 Hz camera": (drivers(fps=0.4), "camera stale"),
    "frozen camera": (drivers(is_frozen=True), "camera frozen"),
    "only malformed frames": (drivers(malformed=math.inf), "camera stale (a 128x96 rgb8 frame needs"),
    "missing microphone": (drivers(sound=None), "microphone stale"),
    "dead microphone": (drivers(sound="dead"), "microphone dead"),
    "non-finite output": (drivers(level=kit.BLINDING), "policy output not finite"),
    "exception": (drivers(level=kit.BLACK), "disarmed: error: "),
    "disabled": (lambda rig: rig.call(SetBool, "casl/enable", data=False), "disabled by request"),
    "deactivated": (lambda rig: rig.transition("deactivate"), "disarmed: deactivated"),
    "SIGINT": (signalled(signal.SIGINT), "disarmed: SIGINT"),
    "SIGTERM": (signalled(signal.SIGTERM), "disarmed: SIGTERM"),
    "kill -9": (signalled(signal.SIGKILL), "the agent has hung or died"),
    "SIGSTOP": (signalled(signal.SIGSTOP), "the agent has hung or died"),
}


@pytest.mark.parametrize("row", STOPS)
def test_it_stops(rig, row, record_property):
    cause, reason = STOPS[row]
    rig.start()
    rig.drive()
    decisions = len(rig.decisions)
    record_property("stop_s", rig.assert_stops(lambda: cause(rig), reason, then=lambda: recover(rig)))
    if row == "deactivated":
        assert rig.transition("activate")
    if rig.processes["agent"].poll() is None:
        kit.wait_until(lambda: any(decision["reset"] == "1" for decision in rig.decisions[decisions:]))
        kit.wait_until(lambda: rig.status("agent")["armed"] == "False")
        rig.drive()  # a person can start it again
    else:
        assert rig.processes["agent"].returncode == (-9 if row == "kill -9" else 0)


def stamps(shift):
    def cause(rig):
        began = time.time_ns()
        rig.drivers.stamp = lambda: shift(time.time_ns(), began)

    return cause


CARRIES_ON = {
    "a malformed frame": (drivers(malformed=4), False),
    "zero stamps": (stamps(lambda now, began: 0), False),
    "slightly reversed stamps": (stamps(lambda now, began: now - 80 * MS * (now // (100 * MS) % 3 == 0)), False),
    "a looping bag": (stamps(lambda now, began: began + (now - began) % (700 * MS)), True),
    "three times the rate": (drivers(fps=90), False),
}


@pytest.mark.parametrize("row", CARRIES_ON)
def test_it_carries_on(rig, row):
    cause, clears_memory = CARRIES_ON[row]
    rig.start()
    rig.drive()
    began, before = time.monotonic(), len(rig.decisions)
    cause(rig)
    time.sleep(2.5)
    decisions = rig.decisions[before:]
    assert {command for _, command in rig.since(began)} == {GO}
    assert len(rig.since(began)) > 40
    assert 22 <= len(decisions) <= 27
    assert any(decision["reset"] == "1" for decision in decisions) == clears_memory
    if row == "a malformed frame":
        assert int(rig.status("camera")["dropped"]) >= 1
        assert "frame needs 36864 bytes, not 5" in rig.status("camera")["last_problem"]
    if row == "three times the rate":
        assert max(decision["age_s"] for decision in decisions) < 0.1
