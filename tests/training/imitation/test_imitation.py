import json
import sys

import numpy as np
import pytest

import footage
import kit
from casl_runtime.api import Agent, CaslError, Policy, Recording
from casl_training import cli
from casl_training.checkpoint import Checkpoint
from casl_training.collection.workers import WorkerError
from casl_training.imitation import metrics, robot_description
from casl_training.imitation.dataset import prepare
from casl_training.imitation.preparation import Prepared
from casl_training.imitation.splits import Splits
from casl_training.pretrained.senses import Senses
from casl_training.train import Trainer
from kit import MS, SECOND, T0

EXAMPLES = kit.ROOT / "examples"
SENSORS = "sensors:\n  camera: /camera\n  microphone:\n    channels: 2\n"
ACTIONS = "actions:\n  stop: [0, 0]\n  go: [0.4, 0.2]\n"
GO = (0.4, 0.2)


def described(tmp_path, text=SENSORS + ACTIONS):
    (tmp_path / "robot.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return robot_description.read(tmp_path / "robot.yaml")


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


@pytest.mark.parametrize(
    ("kind", "is_stamped", "window_s"), [("mcap", False, 0), ("ros1", False, 0.8), ("sqlite3", True, 0.05)]
)
def test_a_lesson_is_what_a_live_agent_perceives_beside_the_command_that_answered_it(
    tmp_path, kind, is_stamped, window_s
):
    bag = teleoperated(tmp_path / "bag", kind, is_stamped=is_stamped)
    config = described(tmp_path, f"{SENSORS}    window_s: {window_s}\n{ACTIONS}")
    ((demonstration,),) = prepare([bag], config, tmp_path / "cache").demonstrations
    agent = Agent(Policy(kit.toy_policy(tmp_path / "p.onnx", config.policy_sensors)))
    steps = [step for reading in Recording(bag).readings(agent.policy.contract) for step in agent.feed(reading)]
    for name in ("camera", "microphone"):
        np.testing.assert_array_equal(demonstration.read(name), [step.moment.inputs[name] for step in steps])
    frames = [round(step.time_s * footage.FPS) for step in steps]
    assert list(demonstration.commands[:, 0] > 0) == [bool(min(frame + 1, 49) // 12 % 2) for frame in frames]

    made = demonstration.columns["camera"].file.stat().st_mtime_ns
    assert (
        prepare([bag], config, tmp_path / "cache").demonstrations[0][0].columns["camera"].file.stat().st_mtime_ns
        == made
    )
    wider = described(tmp_path, SENSORS.replace("/camera", "{width: 32}") + ACTIONS)
    assert prepare([bag], wider, tmp_path / "cache").demonstrations[0][0].read("camera").shape[2] == 32


@pytest.mark.parametrize(("timeout_s", "moving"), [(0.5, range(6, 11)), (0, range(6, 20))])
def test_a_command_lasts_as_long_as_the_base_would_keep_to_it(tmp_path, timeout_s, moving):
    bag = teleoperated(tmp_path / "bag", presses=[(0, (0, 0)), (610, GO)])
    config = described(tmp_path, f"{SENSORS}{ACTIONS}commands:\n  timeout_s: {timeout_s}\n")
    ((demonstration,),) = prepare([bag], config, tmp_path).demonstrations
    assert list(np.flatnonzero(demonstration.commands[:20, 0] > 0)) == list(moving)


def test_a_checkpoint_holds_all_that_was_said_of_the_robot(tmp_path):
    more = "    latency_s: 0.1\n  gyro: {fields: [angular_velocity.z], time: receive}\n  pose: /odom\n"
    robot = described(tmp_path, f"{SENSORS}{more}{ACTIONS}commands: {{topic: /drive, timeout_s: 0}}\n")
    assert robot_description.Robot.from_tree(json.loads(json.dumps(robot.as_tree()))) == robot


def test_recordings_that_teach_nothing_are_explained(tmp_path):
    def refusal(bag, text=SENSORS + ACTIONS):
        with pytest.raises(CaslError) as error:
            Splits.of(described(tmp_path, text), [bag], [], tmp_path / "cache")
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
        (SENSORS + ACTIONS.replace("[0.4, 0.2]", "[0,4, 0]"), "line 7: actions.go: 0,4 may have a decimal comma"),
        ("", "sensors: name each"),
    ],
)
def test_a_mistake_in_a_robot_file_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(CaslError, match=message):
        described(tmp_path, text)


def small(folder, *more):
    sizes = ("--steps", 6000, "--learner.worlds", 8, "--learner.rollout-steps", 8, "--learner.learning-rate", 0.004)
    return ("--config", folder / "robot.yaml", "--out", folder / "run", "--preset", "from-scratch", *sizes, *more)


def test_the_scores_by_hand(tmp_path, monkeypatch):
    """The driver goes for a quarter of the steps learned from, and for half of those held out."""
    presses = {"a": [(0, GO), (1400, (0, 0))], "b": [(0, (0, 0)), (1000, GO)]}
    bags = [
        teleoperated(tmp_path / name, presses=each, seconds=6 if name == "a" else 2) for name, each in presses.items()
    ]
    splits = Splits.of(described(tmp_path, SENSORS + "commands: {timeout_s: 0}"), bags[:1], bags[1:], tmp_path)
    usual, going = (np.nanmean(part[0].commands[:, 0]) / 0.4 for part in (splits.training, splits.held_out))
    assert (usual, going) == pytest.approx((0.25, 0.5), abs=0.04)

    def half_as_fast(network, world, muted=()):
        return [np.nan_to_num(demonstration.commands) * (not muted) / 2 for demonstration in world._demonstrations]

    monkeypatch.setattr(metrics, "predicted", half_as_fast)
    parts = (splits.training, splits.validation, splits.held_out, (splits.held_out, splits.training))
    prepared = Prepared(Senses(splits.interface), None, *parts, remembers_sound=True, summary={})
    held_out, findings = metrics.examine(splits, prepared)  # the splits have an interface, as a network does
    assert held_out["forward"] == pytest.approx(
        {
            "r2": 1 - 0.25 / (1 - going),
            "mean_error": 0.2 * going,
            "constant_r2": -((going - usual) ** 2) / going / (1 - going),
            "constant_mean_error": 0.4 * going,
        },
        abs=1e-3,
    )
    assert held_out["turn"]["mean_error"] == pytest.approx(0.1 * going, abs=1e-3)
    assert held_out["loss_from_muting"]["camera"]["turn"] == pytest.approx(0.75 / (1 - going), abs=1e-3)
    assert ("left" not in held_out, findings) == (True, [])


def test_a_policy_that_beats_no_constant_is_a_finding_and_its_files_are_kept(tmp_path):
    """This driver's commands have nothing to do with what can be seen."""
    random = np.random.default_rng(0)
    presses = [(100 * k, GO if random.random() < 0.15 else (0.1, 0)) for k in range(200)]
    bag = teleoperated(tmp_path / "bag", presses=presses, seconds=20, spell=1000)
    described(tmp_path, "sensors:\n  camera: {width: 8, height: 8}\n")
    done = kit.command("casl-train", "imitate", bag, *small(tmp_path, "--steps", 1000, "--machine.workers", 0), code=1)
    assert "on no axis does the policy beat a constant" in done.stdout
    assert done.stderr.index("minutes: 0.33") < done.stderr.index("validation R2")
    assert {"policy.onnx", "checkpoint.safetensors"} <= {path.name for path in (tmp_path / "run").iterdir()}


@pytest.mark.parametrize("keeps_idle_steps", [False, True])
def test_idle_steps_would_teach_a_policy_only_to_carry_on_and_that_is_a_finding(
    tmp_path, monkeypatch, keeps_idle_steps
):
    """The driver sets off on a whim, and the picture changes only once the robot moves."""
    random = np.random.default_rng(0)

    def entries(messages, going):
        zero = messages.make("Vector3", 0, 0, 0)
        for index, goes in enumerate(going):
            time_ns, was_going = T0 + index * 100 * MS, index and going[index - 1]
            yield time_ns, "/camera", messages.image(time_ns, kit.picture(180 if was_going else 70, index, (8, 8)))
            yield time_ns + 2 * MS, "/cmd_vel", messages.make("Twist", messages.make("Vector3", 0.4 * goes, 0, 0), zero)

    going = np.repeat(np.arange(60) % 2, random.integers(10, 40, 60))
    bag = footage.write_bag(tmp_path / "bag", "mcap", entries, going=going)
    described(tmp_path, "sensors:\n  camera: {width: 8, height: 8}\n")
    monkeypatch.setattr("casl_training.train.export", lambda *_: 0.0)
    if keeps_idle_steps:
        monkeypatch.setattr("casl_training.imitation.preparation._without_idle_steps", lambda prepared, *_: prepared)
    result = train(monkeypatch, "imitate", bag, *small(tmp_path))
    if not keeps_idle_steps:
        starts = result["held_out"]["starts_from_rest"]
        assert starts["started"] == starts["tried"] >= 3
        return
    assert result["held_out"]["forward"]["r2"] > 0.7
    assert (result["ok"], result["held_out"]["starts_from_rest"]["started"]) == (False, 0)
    assert "would never start from rest" in result["findings"][0]


def test_continuous_commands_are_learned_from_bags_and_drive_a_base(ros, tmp_path, monkeypatch):
    bags = [teleoperated(tmp_path / f"bag{spell}", seconds=6, spell=spell) for spell in (15, 25, 30, 37)]
    sensors = SENSORS.replace("/camera", "{width: 16, height: 16, latency_s: 0.01}")
    described(tmp_path, sensors.replace("channels: 2", "rate_hz: 8000"))
    result = train(monkeypatch, "imitate", *bags, *small(tmp_path))
    held_out = result["held_out"]
    assert result["ok"]
    for axis, top in (("forward", 0.4), ("turn", 0.2)):
        assert held_out[axis]["mean_error"] < 0.15 * top < 0.4 * top < held_out[axis]["constant_mean_error"]
        assert held_out["loss_from_muting"]["camera"][axis] > 0.4
    best = max(Checkpoint.read(tmp_path / "run").progress.curve, key=lambda point: (point.mean_return, point.steps))
    assert best.steps == result["steps"]

    from robot import Rig

    with Rig(tmp_path / "run", tmp_path) as rig:
        from rcl_interfaces.srv import GetParameters
        from std_srvs.srv import SetBool

        rig.start(max_linear_speed=0.2)
        kit.wait_until(
            lambda: (
                rig.call(SetBool, "casl/enable", data=True).success
                and rig.commands[-1:]
                and rig.commands[-1][1] == pytest.approx((0.2, 0, 0.1), abs=0.01)
            )
        )
        (latency,) = rig.call(GetParameters, "casl/get_parameters", names=["sensors.camera.latency_s"]).values
        assert latency.double_value == 0.01
        rig.drivers.level = kit.DARK
        kit.wait_until(
            lambda: rig.commands[-1][1] == (0, 0, 0) and rig.decisions[-1]["action"] == "forward=0.0 turn=0.0"
        )


def test_many_short_bags_are_learned_from_scratch_and_a_run_goes_to_and_from_a_simulator(tmp_path, monkeypatch):
    kit.command("python", EXAMPLES / "record_driver.py", tmp_path / "bags", 20)
    splits = Splits.of(
        robot_description.read(EXAMPLES / "robot.yaml"), [*(tmp_path / "bags").iterdir()], [], tmp_path / "cache"
    )
    config = ("--config", EXAMPLES / "robot.yaml", "--cache", tmp_path / "cache", "--learner.worlds", 8)
    bags = sorted((tmp_path / "bags").iterdir())
    result = train(
        monkeypatch, "imitate", *bags, *config, "--preset", "from-scratch", "--epochs", 5, "--out", tmp_path / "a"
    )
    assert len({demonstration.recording for demonstration in splits.held_out}) == 4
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


def test_a_worker_that_dies_before_the_first_validation_leaves_a_checkpoint(tmp_path, monkeypatch):
    advance = Trainer.advance

    def advance_twice(trainer):
        if trainer.steps == 128:
            raise WorkerError("it died")
        return advance(trainer)

    bag = teleoperated(tmp_path / "bag", seconds=6)
    described(tmp_path)
    monkeypatch.setattr(Trainer, "advance", advance_twice)
    with pytest.raises(CaslError, match="it died; step 128 is saved, so add --resume"):
        train(monkeypatch, "imitate", bag, *small(tmp_path))
    assert Checkpoint.read(tmp_path / "run").progress.steps == 128
