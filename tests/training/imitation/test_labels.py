"""Each step's label is the command that was in force, on recordings as untidy as real ones."""

import numpy as np
import pytest

import footage
import kit
from casl_runtime.api import Agent, CaslError, Policy, Recording
from casl_training.imitation import labels, robot_description
from casl_training.imitation.dataset import prepare
from casl_training.imitation.splits import Splits
from kit import MS, SECOND, T0

CAMERA = "sensors:\n  camera: {width: 8, height: 8}\n"


def described(tmp_path, text=CAMERA):
    (tmp_path / "robot.yaml").write_text(text)
    return robot_description.read(tmp_path / "robot.yaml")


def driven(path, frames_s, commands):
    """Each frame shows its own number. `commands` are (seconds, forward)."""

    def entries(messages):
        found = []
        for index, time_s in enumerate(frames_s):
            pixels, time_ns = np.full((8, 8, 3), (index // 256, index % 256, 0), np.uint8), T0 + round(time_s * SECOND)
            found.append((time_ns, "/camera", messages.image(time_ns, pixels)))
        for time_s, forward in commands:
            twist = messages.make("Twist", messages.make("Vector3", forward, 0, 0), messages.make("Vector3", 0, 0, 0))
            found.append((T0 + round(time_s * SECOND), "/cmd_vel", twist))
        return sorted(found, key=lambda entry: entry[0])

    return footage.write_bag(path, "mcap", entries)


def labelled(tmp_path, frames_s, commands, text=CAMERA):
    """The dataset, and the time and the label of each step in it."""
    dataset = prepare([driven(tmp_path / "bag", frames_s, commands)], described(tmp_path, text), tmp_path)
    pixels = np.concatenate(
        [demonstration.read("camera")[:, 0, 0] for demonstration in dataset.demonstrations[0]]
    ).astype(int)
    forward = np.concatenate([demonstration.commands[:, 0] for demonstration in dataset.demonstrations[0]])
    return dataset, np.asarray(frames_s)[pixels @ (256, 1, 0)], forward


@pytest.mark.parametrize("seed", range(30))
def test_at_any_rates_phases_jitter_and_gaps_each_step_gets_the_command_in_force(tmp_path, seed):
    random = np.random.default_rng(seed)

    def times_s(rate_hz):
        ticks = (np.arange(12 * rate_hz) + random.random()) / rate_hz
        ticks = np.sort(ticks + random.uniform(0, random.choice([0, 0.003, 0.02]), len(ticks)))
        gap_s = random.uniform(1, 9)
        return ticks[(ticks < gap_s) | (ticks > gap_s + random.choice([0, 0.3, 1.5]))]

    frames_s = times_s(random.choice([7.5, 10, 15, 20, 29.97, 30, 60]))
    sent_s = times_s(random.choice([3, 10, 20, 50, 100])) if seed % 3 else frames_s + random.uniform(0.001, 0.003)
    commands = [(time_s, 0.0 if int(time_s) % 4 == 3 else random.uniform(0.1, 1)) for time_s in sent_s]
    timeout_s, rate_hz = random.choice([None, None, 0, 0.4]), random.choice([5, 10, 20])
    text = f"{CAMERA}rate_hz: {rate_hz}\n" + f"commands:\n  timeout_s: {timeout_s}\n" * (timeout_s is not None)
    dataset, steps_s, got = labelled(tmp_path, frames_s, commands, text)

    def in_force(time_s):
        if not (before := [command for command in commands if command[0] <= time_s]):
            return np.nan
        sent_s, forward = before[-1]
        if timeout_s is None:
            return np.nan if forward and time_s - sent_s > 0.5 else forward
        return 0.0 if timeout_s and time_s - sent_s > timeout_s else forward

    expected = np.array([in_force(time_s + 0.5 / rate_hz) for time_s in steps_s])
    np.testing.assert_allclose(got, expected, rtol=1e-6)
    assert dataset.left_out.total() == dataset.steps - np.isfinite(expected).sum()
    assert len(got) > 40


@pytest.mark.parametrize("command_hz", [100, 20])
def test_a_constant_speed_beside_a_camera_at_29_97_hz_is_never_a_stop(tmp_path, command_hz):
    commands = [(time_s, 0.4) for time_s in np.arange(21 * command_hz) / command_hz]
    assert set(labelled(tmp_path, np.arange(600) / 29.97, commands)[2]) == {np.float32(0.4)}


FRAMES_S = np.arange(300) / 10
KEYPRESSES = [(3 * index + 0.5, 0.1 * (index % 3 + 1)) for index in range(10)]


def test_one_command_for_each_key_is_an_error_until_the_bases_timeout_is_stated(tmp_path):
    with pytest.raises(CaslError, match=r"set commands\.timeout_s to 0 if"):
        labelled(tmp_path, FRAMES_S, KEYPRESSES)
    (tmp_path / "held").mkdir()
    dataset, _, got = labelled(tmp_path / "held", FRAMES_S, KEYPRESSES, CAMERA + "commands: {timeout_s: 0}")
    assert (dict(dataset.left_out), got[5:].min()) == ({labels.BEFORE_FIRST: 5}, np.float32(0.1))


@pytest.mark.parametrize(("real_hz", "zeros_hz"), [(10, 50), (100, 50), (1, 50), (20, 2), (10, 10), (5, 5)])
def test_zeros_from_a_second_publisher_are_named_as_flicker(tmp_path, real_hz, zeros_hz):
    commands = [(time_s, 0.4) for time_s in np.arange(0, 30, 1 / real_hz)]
    commands += [(time_s, 0.0) for time_s in np.arange(0.47 / zeros_hz, 30, 1 / zeros_hz)]
    with pytest.raises(CaslError, match=r"flicker .* second publisher"):
        labelled(tmp_path, FRAMES_S, commands)


def test_a_throttle_that_passes_through_zero_is_no_flicker_and_a_short_one_is_left_out(tmp_path):
    commands = [
        (index / 20, 0.0 if index % 30 == 7 or (400 <= index < 440 and index % 2) else 0.4) for index in range(600)
    ]
    dataset, steps_s, got = labelled(tmp_path, FRAMES_S, commands)
    assert set(dataset.left_out) == {labels.FLICKER}
    assert np.isnan(got[(steps_s > 20.1) & (steps_s < 21.8)]).all()
    assert np.isfinite(got[(steps_s < 16) | (steps_s > 26)]).all()


def test_commands_that_are_not_finite_or_absurd_are_left_out_and_counted(tmp_path):
    spoiled = {20: np.nan, 21: np.inf, 60: -np.inf, 100: 1000.0, 130: 12.0}
    commands = [(index / 10 + 0.002, spoiled.get(index, 0.1 * (index // 9 % 4 + 1))) for index in range(300)]
    splits = Splits.of(described(tmp_path), [driven(tmp_path / "bag", FRAMES_S, commands)], [], tmp_path)
    found = splits.summary()
    assert found["left_out"] == {labels.NOT_FINITE: 3, labels.ABSURD: 2}
    assert (found["minutes"], found["share_standing_still"], found["ranges"]) == (0.5, 0, {"forward": [0.1, 0.4]})
    assert splits.interface.actions.high == (0.4,)
    parts = (splits.training, splits.validation, splits.held_out)
    steps = [
        step
        for part in parts
        for demonstration in part
        for step in range(demonstration.start, demonstration.start + demonstration.length)
    ]
    assert steps == list(range(300))  # no step is in two parts


def test_a_bag_that_was_cut_short_says_so_from_the_cache_too(tmp_path):
    commands = [(time_s, 0.1 + 0.1 * (int(time_s) % 2)) for time_s in FRAMES_S]
    (file,) = driven(tmp_path / "bag", FRAMES_S, commands).glob("*.mcap")
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 6 // 10])
    for _ in range(2):
        (loss,) = Splits.of(described(tmp_path), [tmp_path / "bag"], [], tmp_path / "cache").summary()["lost"]
        assert "cut short" in loss


@pytest.mark.parametrize("damage", ["no commands", "old commands", "half the steps"])
def test_a_cache_that_is_not_whole_or_is_of_the_old_labels_is_made_again(tmp_path, damage):
    dataset, _, got = labelled(tmp_path, FRAMES_S, [(time_s, 0.4) for time_s in FRAMES_S])
    steps = dataset.demonstrations[0][0].columns["camera"].file
    (commands,) = tmp_path.glob("*.commands")
    if damage == "half the steps":
        steps.write_bytes(steps.read_bytes()[: steps.stat().st_size // 2])
    elif damage == "old commands":
        commands.write_bytes(bytes(12 * 300))
    else:
        commands.unlink()
    ((again,),) = prepare([tmp_path / "bag"], described(tmp_path), tmp_path).demonstrations
    assert (again.commands[:, 0].tolist(), len(again.read("camera"))) == (got.tolist(), 300)


def test_training_hears_what_a_live_step_does_when_sound_comes_late(tmp_path):
    def entries(messages):
        found = [
            (time_ns + 60 * MS * ("audio" in topic), topic, each) for time_ns, topic, each in footage.entries(messages)
        ]
        zero = messages.make("Vector3", 0, 0, 0)
        return sorted([*found, (T0, "/cmd_vel", messages.make("Twist", zero, zero))], key=lambda entry: entry[0])

    bag = footage.write_bag(tmp_path / "bag", "mcap", entries)
    config = described(tmp_path, "sensors:\n  camera: {latency_s: 0.02}\n  microphone: {time: header}\n")
    ((demonstration,),) = prepare([bag], config, tmp_path).demonstrations
    toy = kit.toy_policy(tmp_path / "toy.onnx", config.policy_sensors)
    live = Agent(Policy(kit.amended(toy, tmp_path / "p.onnx", origin={"timing": config.timing})))
    steps = [step for reading in Recording(bag).readings(live.policy.contract) for step in live.feed(reading)]
    np.testing.assert_array_equal(
        demonstration.read("microphone"), [step.moment.inputs["microphone"] for step in steps]
    )
    assert demonstration.read("microphone")[3:].any(axis=1).all()
