"""Finding cues and idle steps, on made-up features in which the answer is known."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from casl_runtime.actuators.wheels import Wheels
from casl_runtime.policy.actions import ContinuousActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.vector import VectorSensor
from casl_training.imitation.columns import Column, Windows
from casl_training.imitation.cues.choices import Driving
from casl_training.imitation.cues.events import find_events
from casl_training.imitation.cues.likeness import Likeness
from casl_training.imitation.cues.modes import find_modes
from casl_training.imitation.cues.precursors import Timeline, find_precursor
from casl_training.imitation.dataset import Demonstration
from casl_training.imitation.rests import IdleSteps
from casl_training.models.network import Network
from casl_training.settings import CueSettings, NetworkSettings

WORDS = 8


def spoken(random, times_s, words):
    """A timeline on which each word's features are its own, give or take a voice's."""
    order = np.argsort(times_s)
    features = random.normal(size=(WORDS, 60))[words] + 0.8 * random.normal(size=(len(words), 60))
    likeness = Likeness(features[order].astype(np.float32))
    return Timeline(np.asarray(times_s)[order], np.full(len(words), 20.0), likeness, 600.0), np.asarray(words)[order]


def test_likeness_is_what_fitting_without_each_event_would_give():
    random = np.random.default_rng(0)
    features = random.normal(size=(20, 8)).astype(np.float32)
    likeness, targets = Likeness(features), random.random((20, 1))
    plainly = [likeness.scores_of(features, targets, 1.0 * (np.arange(20) != each))[each] for each in range(20)]
    np.testing.assert_allclose(likeness.scores(targets, np.ones(20)), plainly, atol=1e-6)


def test_a_stray_sound_among_a_cues_examples_is_not_typical():
    timeline, words = spoken(np.random.default_rng(0), np.arange(160.0), np.arange(160) % WORDS)
    is_member = (words == 0) | (np.arange(160) == 3)
    assert np.array_equal(timeline.likeness.typical(is_member, np.ones(160)), words == 0)


@pytest.mark.parametrize("changes", [5, 30])
def test_the_word_before_the_changes_is_found_among_chatter(changes):
    random = np.random.default_rng(changes)
    changes_s = np.linspace(10, 590, changes)
    times_s = [*(changes_s - random.uniform(0.2, 1.2, changes)), *random.uniform(0, 600, 90)]
    timeline, words = spoken(random, times_s, [0] * changes + random.integers(1, WORDS, 90).tolist())
    cue = find_precursor(timeline, changes_s, 1.6)
    assert cue.is_certain
    assert np.array_equal(cue.is_cue, words == 0)


@pytest.mark.parametrize("said", [60, 150, 300])
def test_changes_on_a_whim_have_no_cue_however_much_is_said(said):
    for seed in range(20):
        random = np.random.default_rng(seed)
        timeline, _ = spoken(random, random.uniform(0, 600, said), random.integers(WORDS, size=said))
        assert not find_precursor(timeline, np.linspace(10, 590, 30), 1.6).is_certain


@pytest.mark.parametrize("is_named", [True, False])
def test_the_words_that_name_a_branch_seconds_before_a_fork_are_found_and_no_others(is_named):
    random = np.random.default_rng(0)
    times_s = np.arange(4000) / 10
    branches = random.integers(2, size=40)
    is_at_fork = times_s % 10 > 9
    sights = np.column_stack([3 * is_at_fork, random.normal(size=(4000, 20))]).astype(np.float32)
    turns = 0.2 * sights[:, 1] + 0.5 * is_at_fork * (2 * branches.repeat(100) - 1) + random.normal(0, 0.1, 4000)
    said = branches if is_named else random.integers(2, size=40)
    said_s = [*(10 * np.arange(40) + random.uniform(4.5, 8, 40)), *random.uniform(0, 400, 60)]
    timeline, words = spoken(random, said_s, [*said, *random.integers(2, WORDS, 60)])
    cues = find_modes(Driving(sights, turns[:, None], times_s, 10.0), timeline)
    assert len(cues) == 2 * is_named
    for word, cue in enumerate(cues):
        assert np.mean(cue.is_cue == (words == word)) > 0.97


def test_a_word_is_an_event_and_a_motor_that_starts_is_not(tmp_path):
    random = np.random.default_rng(0)
    seconds = np.arange(12 * 16_000) / 16_000
    loudness = 1 + 10 * (abs(seconds - 3) < 0.15) + 10 * ((seconds > 6) & (seconds < 10))
    (0.01 * loudness * random.normal(size=len(seconds))).astype(np.float32).tofile(tmp_path / "sound")
    sound = Windows(AudioSensor(), tmp_path / "sound", 120, 1600 * np.arange(1, 121))
    (event,) = find_events(
        [Demonstration(tmp_path, {"microphone": sound}, 0, np.zeros((120, 3)))], "microphone", 16_000
    )
    assert (event.centre / 16_000, event.step) == pytest.approx((3, 29), rel=0.02)


@dataclass(frozen=True, eq=False)
class InMemory(Column):
    rows: np.ndarray

    def read(self, start, stop):
        return self.rows[start:stop]


def test_a_wait_for_no_reason_is_idle_and_a_wait_at_a_red_light_is_not():
    forward = np.repeat([1, 0, 1, 0, 1], [50, 100, 50, 20, 50])
    travelled = np.cumsum(forward) - forward
    is_red = (np.arange(270) >= 198) & (np.arange(270) < 217)  # the driver sets off three steps after it changes
    views = np.column_stack([travelled, 10 * is_red]) + np.random.default_rng(0).normal(0, 0.01, (270, 2))
    drive = Demonstration(None, {"camera": InMemory(views)}, 0, forward[:, None] * np.array([0.4, 0, 0]))
    idle = IdleSteps([drive], ["camera"], np.array([0.4, 0, 0]), 10)

    def idle_steps(**cues):
        return np.flatnonzero(idle.mask(drive, CueSettings(sensor="microphone", **cues))).tolist()

    assert idle_steps() == [*range(50, 150), 217, 218, 219]
    assert idle_steps(go=True, stop=True) == [*range(50, 150), *range(200, 220)]
    assert idle_steps(go=True) == [*range(80, 150)]


LOGITS = {"go": 1, "stop": 2, "left": 4, "right": 5}


def options_after(script, stands=False, **cues):
    """The option and the speed after each of the words, which are each heard for so many steps."""
    sensors = (VectorSensor.numbered("camera", 2), VectorSensor.numbered("microphone", 6))
    interface = Interface(sensors=sensors, actions=ContinuousActions.along_axes(Wheels(), (0.4, 0, 0)))
    network = Network(interface, NetworkSettings(found_cues=CueSettings(sensor="microphone", modes=2, **cues)))
    network.options.heads.bias.detach()[6:].view(3, 21)[:, 10 if stands else 20] = 50
    state, reset, found = network.blank_state(1), torch.tensor([True]), []
    for word, steps in script:
        logits = 40.0 * (torch.arange(6) == LOGITS.get(word, -1))[None]
        for _ in range(steps):
            raw = {"camera": torch.randn(1, 2), "microphone": logits}
            step = network(raw, state, reset, torch.rand(1, 3), torch.tensor([False]), torch.tensor([-1]))
            state, reset = step.state, torch.tensor([False])
        assert step.shown_attention[0].tolist() == pytest.approx([float(not word), float(bool(word))], abs=1e-3)
        found.append((step.choice.option.item(), round(step.action.item(), 3)))
    return found


def test_a_word_starts_an_option_and_between_words_it_holds():
    script = [("", 50), ("right", 2), ("go", 2), ("", 50), ("left", 2), ("stop", 2), ("", 50), ("go", 2)]
    expected = [(0, 0), (0, 0), (2, 0.4), (2, 0.4), (1, 0.4), (0, 0), (0, 0), (1, 0.4)]
    assert options_after(script, go=True, stop=True) == expected


def test_with_no_word_to_go_it_sets_off_at_once_and_a_stop_is_final():
    assert options_after([("", 2), ("stop", 2), ("go", 2), ("", 30)], stop=True) == [(1, 0.4), (0, 0), (0, 0), (0, 0)]


def test_with_no_word_to_stop_a_policy_that_has_arrived_waits_to_be_told_again():
    assert options_after([("go", 2), ("", 10), ("", 15)], stands=True, go=True) == [(1, 0), (1, 0), (0, 0)]
