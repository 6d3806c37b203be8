import wave

import numpy as np
import pytest

import kit
from casl_runtime import sim
from casl_runtime.api import CaslError
from casl_runtime.sim.track import task
from casl_runtime.sim.track.course import LEFT_LANE, RIGHT_LANE
from casl_runtime.sim.track.driver import Driver
from casl_runtime.sim.track.words import COMMANDS, OTHER, Utterance, load_words


def endings(act, episodes=4):
    """How the episodes end when `act` is given the simulator and its one world."""
    track = sim.make("track-1")
    for _ in range(episodes):
        while not any(map(np.any, track.advance(np.array([act(track, track.tracks[0])]))[1:3])):
            pass
        track.restart(np.arange(1))
    return set(track.endings)


def other_branch(track, world):
    world.talker.lane ^= 1
    action = track.expert_action()[0]
    world.talker.lane ^= 1
    return action


@pytest.mark.parametrize(
    ("act", "ending"),
    [
        (lambda track, _: track.expert_action()[0], task.SUCCESS),
        (lambda track, world: track.expert_action()[0] * (world.talker.repeats > 0), task.SUCCESS_IN_THE_END),
        (lambda *_: (0, 0), task.NO_START),
        (lambda *_: (0.1, 0), task.FALSE_START),
        (lambda _, world: (0.4 * world.talker.is_going, 0.8 * world.talker.is_going), task.LEFT_TAPE),
        (other_branch, task.WRONG_BRANCH),
        (lambda track, world: track.expert_action()[0] * (not world.talker.has_started), task.STALLED),
        (lambda _, world: np.array([0.4, 0.4 * world.curvature()]) * (world.talker.changed_s > 0), task.NO_HALT),
    ],
)
def test_each_way_to_drive_ends_as_the_rules_say(act, ending):
    assert endings(act) == {ending}


def test_the_scripted_person_is_inexact_but_gets_round():
    drivers, misses = {}, []

    def person(track, world):
        driver = drivers.setdefault(world, Driver(np.random.default_rng(len(drivers)), world))
        command = driver.command(task.STEP_S)
        misses.append(command[1] - track.expert_action()[0, 1])
        return command

    assert endings(person) == {task.SUCCESS}
    assert np.std(misses) > 0.1


def test_the_left_lane_is_on_the_left_and_is_seen_there():
    world = sim.make("track-3").tracks[0]
    course, fork = world.course, world.course.forks[0]
    world.place, world.heading = course.place(LEFT_LANE, fork), course.heading(LEFT_LANE, fork - 3)
    ahead = [(course.place(lane, fork + 25) - world.place) * np.exp(-1j * world.heading) for lane in (0, 1)]
    assert ahead[LEFT_LANE].imag > ahead[RIGHT_LANE].imag + 0.3

    world.place, world.heading = course.place(LEFT_LANE, fork - 40), course.heading(LEFT_LANE, fork - 40)
    world.place -= 0.1j * np.exp(1j * world.heading)  # to the right of the tape
    near_floor = world.film()[-8:].mean(axis=(0, 2))
    assert abs(near_floor - np.median(near_floor)).argmax() < 0.4 * len(near_floor)


def test_a_numbered_track_is_always_the_same_and_the_others_differ():
    def floor(name, seed):
        return sim.make(name, seed=seed).tracks[0].course.floor

    assert np.array_equal(floor("track-2", 0), floor("track-2", 1))
    assert not np.array_equal(floor("track", 0), floor("track", 1))


def write_wav(path, samples, rate_hz):
    path.parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, rate_hz, 0, "NONE", ""))
        file.writeframes(np.repeat(20_000 * samples, 2).astype("<i2").tobytes())


def test_a_folder_of_words_is_read_at_any_rate_and_what_it_lacks_is_named(tmp_path):
    beep = np.pad(np.sin(np.arange(17_640) / 10), 8820)
    for word in ("Go", "stop", "left", "_background_noise_"):
        write_wav(tmp_path / word / "1.WAV", beep, 44_100)
    with pytest.raises(CaslError, match="has no clips of: right, other"):
        load_words(str(tmp_path))
    for word in ("right", "banana"):
        write_wav(tmp_path / word / "1.wav", beep, 44_100)
    words = load_words(str(tmp_path))
    assert ([len(words.clips[word]) for word in (*COMMANDS, OTHER)], len(words.noises)) == ([1] * 5, 1)
    assert Utterance.of(words.clips["go"][0]())[1:] == pytest.approx((0.2, 0.6), abs=0.021)
    with pytest.raises(CaslError, match="nobody speaks in mining"):
        sim.make("mining", words=str(tmp_path))


def test_a_demonstration_is_an_ordinary_bag(tmp_path):
    kit.casl("demonstrate", "track-1", tmp_path / "bag", "--minutes", 0.1)
    counts = {topic["content"]: topic["messages"] for topic in kit.casl("inspect", tmp_path / "bag")["topics"]}
    assert counts == {"image": 90, "audio": 186, "vector": 118}
    assert "never overwrites" in kit.refusal("demonstrate", "track-1", tmp_path / "bag")
    assert "one numbered track" in kit.refusal("demonstrate", "track", tmp_path / "other")
