"""module:Class, continuous actions from the learner to the wheels, and faulty sensors."""

import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import kit
from casl_runtime import sim
from casl_runtime.api import CaslError, Policy
from casl_runtime.policy.contract import Contract
from casl_training import presets
from casl_training.collection import faults
from casl_training.settings import FaultSettings
from kit import ROOT
from tasks import Echo


def test_the_example_is_learned_exported_and_verified(tmp_path):
    shutil.copy(ROOT / "examples/beacon.py", tmp_path)
    small = ("--steps", 25_000, "--machine.workers", 0, "--learner.rollout-steps", 16, "--learner.worlds", 16)
    kit.command("casl-train", "beacon:Beacon", "--out", "run", *small, cwd=tmp_path)
    outputs = ("--trace", "t.csv", "--record", "bag", "--choice", "greedy")
    result = kit.casl("run", "run", "--sim", "beacon:Beacon", "--fast", "--episodes", 50, *outputs, cwd=tmp_path)
    assert result["success_rate"] > 0.9
    row = kit.rows(tmp_path / "t.csv")[0]
    assert float(row["action"].removeprefix("push=")) == pytest.approx(float(row["value.push"]), abs=1e-6)
    assert kit.casl("replay", "run", "bag", "--verify", cwd=tmp_path)["verdict"] == "no step differs"
    with pytest.raises(CaslError, match="name the task yourself"):  # a policy file never says what to import
        sim.task_of(Policy(tmp_path / "run").contract)


class Env(gymnasium.Env):
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


def made(monkeypatch, **fields):
    for name, value in fields.items():
        monkeypatch.setattr(Env, name, value, raising=False)
    return sim.make(f"{__name__}:Env", 2)


def test_spaces_become_sensors(monkeypatch):
    parts = {
        "front": spaces.Box(0, 255, (6, 8), np.uint8),
        "gear": spaces.Discrete(4),
        "left_audio": spaces.Box(-32768, 32767, (441, 2), np.int16),
        "pose": spaces.Box(-1, 1, (6,)),
        "wheels": spaces.Box(-1, 1, (2, 2), np.float64),
    }
    world = made(monkeypatch, observation_space=spaces.Dict(parts), metadata={"render_fps": 50})
    front, gear, audio, pose, wheels = world.interface.sensors
    assert (str(front), str(audio)) == ("front (8x6 grey)", "left_audio (441 samples x 2 at 22050 Hz)")
    assert (len(gear.fields), len(wheels.fields), pose.fields[0]) == (4, 4, "pose.pose.position.x")
    assert world.advance(np.array([0, 2])).reward.tolist() == [-1, 1]
    seen = world.observe()
    assert seen["gear"].sum() == 2
    assert 0.9 < abs(seen["left_audio"]).max() <= 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"observation_space": spaces.Box(0, 255, (3, 84, 84), np.uint8)},
            "a picture is uint8 .height, width, 1 or 3.",
        ),
        ({"observation_space": spaces.Box(0, 1, (84, 84, 3))}, "a picture is uint8"),
        ({"observation_space": spaces.Dict({"a": spaces.Dict(b=spaces.Discrete(2))})}, "a key of the one Dict"),
        ({"observation_space": spaces.Dict({"front camera": spaces.Discrete(2)})}, "letters, digits and underscores"),
        ({"observation_space": spaces.Dict(audio=spaces.Box(-1, 1, (2, 1600)))}, "sample, channel"),
        ({"observation_space": spaces.Discrete(2), "action_space": spaces.Box(-np.inf, np.inf)}, "finite bounds"),
    ],
)
def test_a_space_that_cannot_be_read_is_explained(monkeypatch, fields, message):
    with pytest.raises(CaslError, match=message):
        made(monkeypatch, **fields)


@pytest.mark.parametrize("task", ["nowhere:Env", "my_env.py:Env", "math:pi"])
def test_a_name_that_is_no_environment_is_explained(task):
    with pytest.raises(CaslError, match=r"write folder\.file:Env|is not a gymnasium\.Env"):
        sim.make(task)


def test_a_continuous_action_is_the_same_through_its_text_and_as_a_command():
    actions = sim.make("rover-continuous").interface.actions
    values = np.array([0.1, -1 / 3], np.float32)
    np.testing.assert_array_equal(actions.parse(actions.text(values)), values)
    assert actions.command(values, actions.actuator) == pytest.approx((0.1, 0, -1 / 3))
    contract = Contract(sensors=Echo.sensors, actions=actions, options=1, state=())
    assert Contract.parse(contract.model_dump_json(), "") == contract


def test_sensors_fail_for_the_share_of_steps_and_in_the_bursts_asked_for():
    world = faults.make(Echo, FaultSettings(dropout=0.1, corruption=0.2, burst_steps=8, sensors=("camera",)), 100, 0)
    brightest = []
    for _ in range(300):
        seen = world.observe()
        brightest.append(seen["camera"].max(axis=(1, 2, 3)))
        assert (seen["keys"] == 1).all()
        world.advance(np.zeros(100, int))
    is_blank, is_noisy = np.equal(brightest, 0), np.greater(brightest, 30)
    assert [is_blank.mean(), is_noisy.mean()] == pytest.approx([0.1, 0.2], abs=0.03)
    is_faulty = is_blank | is_noisy
    assert is_faulty.sum() / (is_faulty[1:] & ~is_faulty[:-1]).sum() == pytest.approx(8, rel=0.15)


def test_an_environment_is_found_by_its_gymnasium_id_with_its_time_limit():
    world = sim.make("MountainCar-v0")
    ends = [world.advance(np.array([1])).truncated[0] for _ in range(200)]
    assert ends == [False] * 199 + [True]
    assert presets.defaults("CartPole-v1").network == presets.defaults("module:Class").network
    with pytest.raises(CaslError, match="Gymnasium cannot make CartPool-v1"):
        sim.make("CartPool-v1")


class Endless(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


@pytest.mark.parametrize(
    ("task", "steps"), [(f"{__name__}:Endless", 10_000), ("gymnasium.envs.classic_control:PendulumEnv", 200)]
)
def test_an_episode_ends_even_if_its_class_has_no_time_limit(task, steps):
    world = sim.make(task)
    action = np.zeros((1, *world.interface.actions.shape), int)
    assert [index + 1 for index in range(steps) if world.advance(action).truncated[0]] == [steps]
