import json
import os

import numpy as np
import pytest

import kit
from casl_runtime import sim
from casl_runtime.api import Agent, Policy, Reading, Sound
from casl_runtime.sim.rover import mistakes, scenery, sounds
from casl_runtime.sim.rover.task import FAR_AWAY_M, NOBODY, Rover


def first_episodes(world, choose):
    successes, is_over = np.zeros((2, world.worlds), bool)
    while not is_over.all():
        outcome = world.advance(choose())
        successes |= outcome.success & ~is_over
        is_over |= outcome.terminated | outcome.truncated
    return successes


@pytest.mark.parametrize("task", ["rover", "rover-continuous"])
def test_the_scripted_driver_always_arrives_and_a_robot_that_never_or_always_moves_does_not(task):
    world = sim.make(task, 24, seed=1)
    assert first_episodes(world, world.expert_action).all()
    for twist in ((0, 0, 0), (0.4, 0, 0)):
        world.restart(np.arange(24))
        fixed = world.interface.actions.from_commands(np.tile(twist, (24, 1)))
        assert not first_episodes(world, lambda fixed=fixed: fixed).any()


def test_the_target_is_named_by_the_pitch_that_was_heard_and_a_later_whistle_changes_it():
    world, windows, changes, is_in_band = Rover(30, 2), [], 0, []
    for _ in range(110):
        before = world.target
        world.advance(np.zeros(30, int))
        windows.append(world.observe()["microphone"][..., 0].astype(float))
        for row in np.flatnonzero((world.target != before) & (world.target != NOBODY)):
            heard = np.diff(np.concatenate(windows[-4:-1], axis=1)[row])  # the driver takes 0.4 s to be sure
            low, high = sounds.WHISTLE_BANDS_HZ[world.target[row]]
            is_in_band.append(0.93 * low < kit.pitch(heard) < 1.07 * high)
            changes += before[row] != NOBODY
    assert len(is_in_band) >= 30
    assert np.mean(is_in_band) >= 0.9  # the room's loudest tone can outdo a whistle that wavers
    assert changes > 3


def test_the_scripted_driver_gives_up_a_search_after_about_one_turn():
    world = Rover(8, 5)
    world.things[:, :2], world.whistles_left[:] = FAR_AWAY_M, 1
    for _ in range(200):
        world.advance(world.expert_action())
    assert not world.expert_action().any()
    assert ((world.heading > 2 * np.pi) & (world.heading < 3 * np.pi)).all()


@pytest.mark.parametrize("practice", [True, False])
def test_only_practice_plays_the_sounds_of_false_starts_again(monkeypatch, practice):
    kept = []
    monkeypatch.setattr(mistakes.Mistakes, "keep", lambda _, clip: kept.append(clip.copy()))
    world = Rover(2, 6, practice)
    for row in range(2):
        world.withhold(row, 100)
    for _ in range(20):
        world.advance(np.zeros(2, int))
    heard = world.observe()["microphone"][1, :, 0] / 32767
    for _ in range(3):  # one start, however long it goes on
        world.advance(np.array([0, 2]))
    assert len(kept) == practice
    for clip in kept:
        windows = np.lib.stride_tricks.sliding_window_view(clip, len(heard))
        assert abs(windows - heard).max(axis=1).min() < 1e-4


def test_a_kept_sound_is_played_a_bounded_number_of_times_at_nearly_its_pitch_and_never_louder():
    bank, random, clips = mistakes.Mistakes(), np.random.default_rng(0), []
    tone = np.sin(2 * np.pi * 1700 / 16_000 * np.arange(mistakes.CLIP)).astype(np.float32)
    for _ in range(1000):
        bank.keep(tone)
    while bank.are_enough:
        clips += np.split(bank.stretch(random), mistakes.CLIPS_IN_A_STRETCH)
    assert mistakes.MOST - mistakes.FEWEST <= len(clips) <= mistakes.MOST
    assert all(1640 < kit.pitch(clip) < 1760 and 0.4 < clip.std() <= tone.std() for clip in clips[:50])


def test_a_marker_to_the_left_is_on_the_left_of_the_picture():
    world = Rover(20, 3)
    world.things[:] = -5
    world.things[:, :2] = 1.5 * np.exp(0.3j * np.array([1, -1]))
    pictures = world.observe()["camera"].astype(int)
    redness = (pictures[..., 0] - pictures[..., 2]).mean(axis=(0, 1))
    assert redness.argmax() < 26 < 38 < redness.argmin()


def test_backdrops_have_the_spectrum_of_photographs():
    random = np.random.default_rng(0)
    rows = np.concatenate([scenery.backdrop(random, 0.4).mean(axis=2) for _ in range(20)])
    amplitude = abs(np.fft.rfft(rows * np.hanning(rows.shape[1]))).mean(axis=0)[4:100]
    slope = np.polyfit(np.log(np.arange(4, 100)), np.log(amplitude), 1)[0]
    assert -1.2 < slope < -0.4  # along one row, a 1/f picture falls by about a half


@pytest.mark.long
def test_the_bundled_rover_arrives_and_needs_its_ears():
    arguments = ("run", "rover", "--sim", "rover", "--fast", "--seed", 1234, "--episodes")
    # The whole claim takes three minutes. Its first 250 episodes are allowed two standard errors.
    episodes, least = (1000, 0.95) if os.environ.get("CASL_THOROUGH") else (250, 0.92)
    assert kit.casl(*arguments, episodes, timeout=900)["success_rate"] >= least
    assert kit.casl(*arguments, 6, "--mute", "microphone")["success_rate"] <= 0.5


def test_its_turns_and_its_stillness_carry_over_to_pictures_and_sounds_that_it_never_met():
    def acts(pitch_hz):
        agent, chosen = Agent(Policy("rover")), []
        noise = np.random.default_rng(0).integers(-800, 800, (48_000, 1), np.int16)
        noise[8_000:16_000] += kit.tone(pitch_hz, 0.5, 16_000) // 2
        for step, block in enumerate(np.split(noise, 30), 1):
            picture = kit.picture(120, step)
            picture[30:60, 10:35], picture[40:65, 90:115] = (210, 30, 40), (30, 60, 200)
            agent.feed(Reading("microphone", Sound(block, 16_000), step * 100 * kit.MS))
            chosen += agent.feed(Reading("camera", picture, step * 100 * kit.MS))
        return {step.action for step in chosen[:5]}, {step.action for step in chosen[15:]}

    assert [acts(pitch) for pitch in (1100, 2500, 440)] == [({"stop"}, {then}) for then in ("left", "right", "stop")]


def benchmark(name, *arguments):
    script = kit.ROOT / "benchmarks" / name
    return json.loads(kit.command("python", script, *arguments, "--json").stdout)


def test_it_waits_for_as_long_as_it_must_and_gives_up_a_search():
    result = benchmark("stillness.py", "--waits", 10, "--seed", 7)
    assert result["waits_with_a_move"] == {"heard": 0, "muted": 0}
    turns = result["full_turns_in_a_vain_search"]
    assert 0.9 <= turns["p50"] <= 1.5
    assert turns["most"] < 2


@pytest.mark.optional
def test_it_carries_over_to_real_footage_and_real_sound(recordings):
    result = benchmark("rover.py", "--recordings", recordings, "--trials", 20)
    assert np.mean(list(result["turns_the_right_way"].values())) >= 0.9
    assert set(result["still_with_no_whistle"].values()) == {1}
