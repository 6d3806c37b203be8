import json
import sys
from pathlib import Path

import numpy as np
import pytest

import footage
import kit
from casl_runtime.api import CaslError, Policy, Replay
from casl_training import cli
from casl_training.checkpoint import Checkpoint
from casl_training.imitation import lessons, robot, scores
from casl_training.imitation.teach import Course
from kit import MS, SECOND, T0

EXAMPLES = Path(__file__).parents[1] / "examples"
SENSORS = "sensors:\n  camera: /camera\n  microphone:\n    channels: 2\n"
ACTIONS = "actions:\n  stop: [0, 0]\n  go: [0.4, 0.2]\n"
GO = (0.4, 0.2)


def described(tmp_path, text=SENSORS + ACTIONS):
    (tmp_path / "robot.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return robot.read(tmp_path / "robot.yaml")


def teleoperated(path, kind="mcap", presses=None, is_stamped=False, seconds=2, spell=12):
    """By default, the driver goes while the footage is bright."""

    def entries(messages):
        found = footage.entries(messages, seconds=seconds, spell=spell)
        frames = range(seconds * footage.FPS)
        for time_ms, (forward, turn) in presses or [(40 * k + 10, GO if k // spell % 2 else (0, 0)) for k in frames]:
            command = messages.make(
                "Twist", messages.make("Vector3", forward, 0, 0), messages.make("Vector3", 0, 0, turn)
            )
            stamped = messages.make("TwistStamped", messages.header(7 * SECOND), command)
            found.append((T0 + time_ms * MS, "/cmd_vel", stamped if is_stamped else command))
        return sorted(found, key=lambda entry: entry[0])

    return footage.write_bag(path, kind, entries)


def train(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["casl-train", *map(str, arguments), "--machine.workers", "0"])
    return cli._dispatch()


@pytest.mark.parametrize(("kind", "is_stamped"), [("mcap", False), ("ros1", False), ("sqlite3", True)])
def test_a_lesson_is_what_a_replay_perceives_beside_the_command_that_answered_it(tmp_path, kind, is_stamped):
    bag, config = teleoperated(tmp_path / "bag", kind, is_stamped=is_stamped), described(tmp_path)
    (lesson,) = lessons.prepare([bag], config, tmp_path / "cache")
    steps = list(Replay(Policy(kit.toy_policy(tmp_path / "p.onnx", config.policy_sensors)), bag))
    for name in ("camera", "microphone"):
        np.testing.assert_array_equal(lesson.steps()[name], [step.moment.inputs[name] for step in steps])
    frames = [round(step.time_s * footage.FPS) for step in steps]
    assert list(lesson.commands()[:, 0] > 0) == [bool(min(frame + 1, 49) // 12 % 2) for frame in frames]

    made = lesson.file.stat().st_mtime_ns
    assert lessons.prepare([bag], config, tmp_path / "cache")[0].file.stat().st_mtime_ns == made
    wider = described(tmp_path, SENSORS.replace("/camera", "{width: 32}") + ACTIONS)
    assert lessons.prepare([bag], wider, tmp_path / "cache")[0].steps()["camera"].shape[2] == 32


@pytest.mark.parametrize(("timeout", "moving"), [("", range(6, 12)), ("commands:\n  timeout_s: 0\n", range(6, 20))])
def test_a_command_lasts_as_long_as_the_base_would_keep_to_it(tmp_path, timeout, moving):
    bag = teleoperated(tmp_path / "bag", presses=[(610, GO)])
    (lesson,) = lessons.prepare([bag], described(tmp_path, SENSORS + ACTIONS + timeout), tmp_path)
    assert list(np.flatnonzero(lesson.commands()[:20, 0])) == list(moving)


def test_recordings_that_teach_nothing_are_explained(tmp_path):
    def refusal(bag, text=SENSORS + ACTIONS):
        with pytest.raises(CaslError) as error:
            Course.of(described(tmp_path, text), [bag], [], tmp_path / "cache")
        return str(error.value)

    good, idle = teleoperated(tmp_path / "good"), teleoperated(tmp_path / "idle", presses=[(0, (0, 0))])
    assert "has no commands" in refusal(footage.write_bag(tmp_path / "silent", "mcap"))
    assert "has no commands" in refusal(footage.write_video(tmp_path / "v.mkv"))
    assert "has the one action stop" in refusal(idle)
    assert "every command in the recordings is a stop" in refusal(idle, SENSORS)
    assert "set commands.topic to one of: /cmd_vel" in refusal(good, SENSORS + "commands: /drive\n")
    assert "set sensors.rear_camera.topic" in refusal(good, SENSORS + "  rear_camera:\n")
    assert "the policy hears 4 channels" in refusal(good, SENSORS.replace("2", "4"))


@pytest.mark.parametrize(
    "text",
    [
        (SENSORS + ACTIONS).replace("\n", "\r\n").encode("utf-8-sig"),
        (SENSORS + ACTIONS).encode("utf-16"),
        "---\n# mine\nrate_hz: 10.0\n" + ACTIONS.replace("0.4", ".4").replace("0.2", "2e-1") + SENSORS + "commands:\n",
        'sensors: {camera: {kind: Camera, topic: "/camera"}, microphone: {channels: "2"}}\n' + ACTIONS,
    ],
)
def test_a_robot_file_as_people_save_it_reads_the_same(tmp_path, text):
    assert described(tmp_path, text) == described(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SENSORS + "rate: 10\n", "line 5: rate: there is no such key; did you mean rate_hz?"),
        (SENSORS.replace("channels", "chanels"), "line 4: sensors.microphone.chanels: .* did you mean channels"),
        (SENSORS + "  lidar: /scan\n", "line 5: sensors.lidar.kind: give one of"),
        (SENSORS + "  imu:\n    kind: vector\n", "line 6: sensors.imu.fields: it needs a value"),
        (SENSORS + "  /camera2:\n", "line 5: .* letters, digits and underscores"),
        (SENSORS + "rate_hz: 10 Hz\n", "line 5: rate_hz: .* not '10 Hz'"),
        (SENSORS.replace("/camera", "{channels: 2}"), "line 2: sensors.camera.channels"),
        (SENSORS.replace("channels: 2", "channels:2"), "line 3: .* a space after its colon"),
        (SENSORS.replace("    ", "\t"), "line 4"),
        (SENSORS + ACTIONS.replace("[0.4, 0.2]", "[0,4, 0,2]"), "line 7: actions.go: write .forward"),
        (SENSORS + ACTIONS.replace("0.4, 0.2", "0, 0.0"), "line 7: actions.go: it is the same command as stop"),
        (SENSORS + ACTIONS.replace("[0, 0]", "[0, 1]"), "none of them stands still"),
        (SENSORS + "actions: [stop, go]\n", "line 5: actions: write 'continuous', or"),
        ("sensors:\n  - name: camera\n", "line 1: sensors: name each on an indented line with no dash"),
        (SENSORS + "  camera: /other\n", "line 5: camera is set twice"),
        ("", "sensors: name each"),
    ],
)
def test_a_mistake_in_a_robot_file_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(CaslError, match=message):
        described(tmp_path, text)


def test_the_baselines_by_hand(tmp_path):
    bags = [
        teleoperated(tmp_path / name, presses=[(at, GO) for at in presses])
        for name, presses in {"a": [610], "b": [10, 410, 810]}.items()
    ]
    course = Course.of(described(tmp_path), bags[:1], bags[1:], tmp_path)
    going = course.held_out[0].commands()[:, 0] > 0
    assert going[0] and not going[-1] and going.mean() > 0.5
    assert scores.baselines(course.interface, course.taught, course.held_out) == pytest.approx(
        {"majority_action": 1 - going.mean(), "repeat_last_action": 1 - 2 / len(going)}
    )


def test_continuous_commands_are_learned_from_bags_and_drive_a_base(ros, tmp_path, monkeypatch):
    bags = [teleoperated(tmp_path / f"bag{spell}", seconds=6, spell=spell) for spell in (15, 25, 30, 37)]
    described(tmp_path, SENSORS.replace("/camera", "{width: 16, height: 16}").replace("channels: 2", "rate_hz: 8000"))
    small = ("--steps", 6000, "--learner.worlds", 8, "--learner.rollout-steps", 8, "--learner.learning-rate", 0.004)
    result = train(
        monkeypatch, "imitate", *bags, "--config", tmp_path / "robot.yaml", "--out", tmp_path / "run", *small
    )
    held_out = result["held_out"]
    assert held_out["recordings"] == 1
    assert held_out["score"] > 0.85 > 0.6 > held_out["majority_action"]
    assert held_out["loss_from_muting"]["camera"] > 0.2
    assert max(point.mean_return for point in Checkpoint.read(tmp_path / "run").progress.curve) == held_out["score"]

    from robot import Rig

    with Rig(tmp_path / "run", tmp_path) as rig:
        from std_srvs.srv import SetBool

        rig.start(max_linear_speed=0.2)
        kit.wait_until(
            lambda: (
                rig.call(SetBool, "casl/enable", data=True).success
                and rig.commands[-1:]
                and rig.commands[-1][1] == pytest.approx((0.2, 0, 0.1), abs=0.01)
            )
        )
        rig.drivers.level = kit.DARK
        kit.wait_until(
            lambda: rig.commands[-1][1] == (0, 0, 0) and rig.decisions[-1]["action"] == "forward=0.0 turn=0.0"
        )


def test_the_guides_loop_in_short(tmp_path, monkeypatch):
    """So few runs teach only a little. The guide has the figures for the whole."""
    kit.command("python", EXAMPLES / "record_driver.py", tmp_path / "bags", 20)
    config = ("--config", EXAMPLES / "robot.yaml", "--cache", tmp_path / "cache", "--learner.worlds", 8)
    result = train(
        monkeypatch, "imitate", *sorted((tmp_path / "bags").iterdir()), *config, "--epochs", 5, "--out", tmp_path / "a"
    )
    assert result["held_out"]["recordings"] == 4
    assert result["held_out"]["score"] > result["held_out"]["majority_action"]
    played = kit.casl("run", tmp_path / "a", "--sim", "rover", "--fast", "--episodes", 2)
    assert played["episodes"] == 2
    assert json.dumps(Policy(tmp_path / "a").contract.actions.twists["forward"]) == "[0.4, 0.0, 0.0]"

    monkeypatch.setattr("casl_training.train.export", lambda *_: 0.0)
    tiny = ("--steps", 1, "--learner.learning-rate", 1e-9)
    train(monkeypatch, "rover", "--init", tmp_path / "a", "--preset", "reinforce", *tiny, "--out", tmp_path / "b")
    train(
        monkeypatch,
        "imitate",
        *(tmp_path / "bags").iterdir(),
        *config,
        "--init",
        tmp_path / "b",
        *tiny,
        "--out",
        tmp_path / "c",
    )
    first, last = (Checkpoint.read(tmp_path / name).tensors["network/options.heads.weight"] for name in "ac")
    np.testing.assert_allclose(first, last, atol=1e-6)
