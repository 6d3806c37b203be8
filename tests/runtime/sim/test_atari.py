import sys

import ale_py
import numpy as np
import pytest
from ale_py import roms

import kit
from casl_runtime import sim
from casl_runtime.api import CaslError
from casl_runtime.sim import atari
from casl_runtime.sim.base import as_inputs
from casl_runtime.sim.gym import GymEnv


@pytest.mark.parametrize("game", ["amidar", "hero"])
def test_a_step_is_four_frames_of_the_plain_emulator_with_all_their_sound(game):
    world, plain = sim.make(f"atari:{game}", seed=3), ale_py.ALEInterface()
    plain.setInt("random_seed", int(np.random.default_rng(3).integers(1 << 31)))
    plain.setBool("sound_obs", True)
    plain.loadROM(roms.get_rom_path(game))  # its actions are sticky by default, one time in four
    plain.reset_game()
    heard, played = [], []
    for action in np.random.default_rng(0).integers(len(plain.getMinimalActionSet()), size=60).repeat(5):
        reward, screens = 0, []
        for _ in range(4):
            reward += plain.act(plain.getMinimalActionSet()[action])
            screens.append(plain.getScreenGrayscale())
            played.append(plain.getAudio().copy())
        assert world.advance(np.array([action])).reward == reward
        observation = world.observe()
        assert observation["camera"].mean() == pytest.approx(np.maximum(*screens[2:]).mean(), abs=1)
        heard.append(observation["microphone"].ravel())
    samples = np.concatenate(played).astype(int)
    recent = np.convolve(np.pad(samples, (127, 0), "edge"), np.ones(128, int), "valid")
    np.testing.assert_array_equal(np.concatenate(heard), 128 * samples - recent)
    assert np.std(heard) > 100


def test_a_game_ends_with_its_last_life_and_the_next_begins_in_silence():
    world, lives = sim.make("atari:breakout"), set()
    fire = np.array([world.interface.actions.names.index("fire")])
    while not (outcome := world.advance(fire)).terminated:
        lives.add(world._consoles[0].lives())
    assert lives == {1, 2, 3, 4, 5}
    assert not outcome.truncated
    world.restart(np.arange(1))
    assert not world.observe()["microphone"].any()
    assert not world.advance(fire).terminated


@pytest.mark.training
@pytest.mark.parametrize("lives_count", [False, True])
def test_a_lost_life_can_end_a_return_but_never_the_game_or_the_memory(lives_count):
    import torch

    from casl_training.models.network import Network
    from casl_training.settings import NetworkSettings
    from tasks import rollouts

    torch.manual_seed(0)
    world = sim.make("atari:breakout")
    network = Network(world.interface, NetworkSettings(width=8, memory_width=8))
    played = next(rollouts(network, world, rollout_steps=100, lives_count=lives_count)).experience
    lost = 5 - world._consoles[0].lives()
    assert lost > 0
    assert played.reset.sum() == 1
    assert played.is_last.sum() == (played.future == 0).sum() == lost * lives_count


def test_half_an_hour_is_a_time_limit_and_not_an_end(monkeypatch):
    monkeypatch.setattr(atari, "MAX_FRAMES", 8)
    world = sim.make("atari:amidar")
    outcomes = [world.advance(np.zeros(1, int)) for _ in range(2)]
    assert [(each.terminated.item(), each.truncated.item()) for each in outcomes] == [(False, False), (False, True)]


def test_gymnasiums_seed_decides_the_game():
    env = GymEnv("atari:hero")

    def play(seed):
        env.reset(seed=seed)
        return np.array([env.step(3 + step % 2)[0]["camera"] for step in range(60)])

    first, other, again = play(1), play(2), play(1)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("typed", ["space_invaders", "SpaceInvaders", "Space Invaders", "space-invaders"])
def test_a_games_name_as_people_write_it(typed):
    assert atari._rom(typed).endswith("space_invaders.bin")


@pytest.mark.parametrize(
    ("task", "message"),
    [("atari:amidor", "try atari:amidar"), ("atari:", "atari:hero"), ("atari:joust", "cannot play")],
)
def test_a_wrong_game_is_explained(task, message):
    with pytest.raises(CaslError, match=message):
        sim.make(task)


def test_a_missing_emulator_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(CaslError, match=r"\[atari\]"):
        sim.make("atari:amidar")


def test_the_bundled_policy_plays_amidar_on_the_tensors_that_training_sees(tmp_path):
    outputs = ("--trace", tmp_path / "t.csv", "--dump-inputs", tmp_path / "i.npz")
    result = kit.casl("run", "amidar", "--sim", "atari:amidar", "--fast", "--episodes", 2, *outputs)
    assert result["mean_return"] > 100  # random actions score about 5
    assert result["success_rate"] is None
    world, dumped = sim.make("atari:amidar"), dict(np.load(tmp_path / "i.npz"))
    for step, row in enumerate(kit.rows(tmp_path / "t.csv")):
        for name, array in as_inputs(world.observe()).items():
            np.testing.assert_array_equal(array[0], dumped[name][step], strict=True)
        if world.advance(np.array([world.interface.actions.names.index(row["action"])])).terminated:
            world.restart(np.arange(1))
