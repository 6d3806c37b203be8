"""Presets, transfer, and the commands that rerun the paper's experiments."""

import json
import sys

import numpy as np
import pytest
import torch

from casl_runtime import sim
from casl_runtime.api import CaslError
from casl_training import checkpoint, cli, train
from casl_training.algorithms.registry import make_learner
from casl_training.checkpoint import FILE_NAME, Checkpoint
from casl_training.evaluation import Evaluation
from casl_training.experiments import figures, learning_curves, sensor_faults
from casl_training.experiments.paper import Paper
from casl_training.models.network import Network
from casl_training.progress import Progress
from casl_training.settings import MachineSettings, Settings


@pytest.fixture
def typed(monkeypatch, tmp_path):
    """Runs casl-train in this process, as far as the start of training, and returns what training is given."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(train, "train", lambda progress, _folder, _machine, _resumed, init, _cluster: (progress, init))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["casl-train", *line.split()])
        return cli._dispatch()

    return run


@pytest.mark.parametrize("name", learning_curves.ABLATIONS[:-1])
def test_an_ablation_has_the_parts_that_its_name_lists(typed, name):
    settings = typed(f"door --preset {name.upper()},sum")[0].settings
    network, parts = Network(sim.make("door").interface, settings.network), name.split("-")
    assert list(network.interface.by_name) == ["camera", *["microphone"] * ("a" in parts)]
    assert (network.options.count, settings.network.memory == "lstm") == (1 + ("o" in parts), "lstm" in parts)
    assert (network.attention.score, network.attention.sums) == (None, True)


def test_the_papers_network_has_the_papers_sizes(typed):
    for task, units, inputs in (("door", 32, 2 * 3872), ("mining", 128, 2 * 3872), ("atari:hero", 128, 256)):
        settings = typed(f"{task} --preset paper")[0].settings
        network = Network(sim.make("door").interface, settings.network)
        assert network.memory.gates.weight.shape == (4 * units, inputs + units)
        assert (settings.learner.algorithm, settings.learner.learning_rate) == ("a2oc", 1e-4)


def test_what_is_typed_beats_the_preset_which_beats_the_task(typed):
    settings = typed("atari:amidar --learner.learning-rate 0.01 --preset a2oc --network.width 64")[0].settings
    assert (settings.learner.learning_rate, settings.network.width) == (0.01, 64)  # both are the plain defaults too
    assert (settings.learner.rollout_steps, settings.network.encoder, settings.steps) == (10, "strided", 5_000_000)
    with pytest.raises(CaslError, match="no preset called 'vff'; use one of: v-ff"):
        typed("door --preset vff")


def test_settings_are_checked_together_and_not_before_the_preset(typed):
    assert typed("door --preset a2oc --learner.worlds 1")[0].settings.learner.worlds == 1
    with pytest.raises(ValueError, match="use 1 or fewer"):
        typed("door --learner.worlds 1")
    with pytest.raises(ValueError, match="past the limit"):
        typed("door --learner.worlds 65536")


def test_init_lends_the_network_and_nothing_else(typed, tmp_path):
    alone = MachineSettings(device="cpu", workers=0)
    source = typed("door --preset v-o-lstm --steps 1 --learner.worlds 4")[0]
    _, first = train.learn(source, tmp_path / "first", alone)
    progress, init = typed("door-random-key --init first")
    assert progress.settings.network == source.settings.network
    assert progress.command == f"{source.command} && casl-train door-random-key --init first"
    with train.start(progress.settings, alone, init=init) as run:
        torch.testing.assert_close(run.learner.network.state_dict(), first.learner.network.state_dict(), rtol=0, atol=0)
        assert (run.steps, run.settings.learner.worlds, run.learner.optimisers[0].state) == (0, 64, {})
    progress, init = typed("mining --init first")  # which has other actions, and so gets new heads
    with train.start(progress.settings, alone, init=init) as run:
        torch.testing.assert_close(run.learner.network.memory.state_dict(), first.learner.network.memory.state_dict())
    progress, init = typed("rover --init first")
    with (
        pytest.raises(CaslError, match="its sensors are camera"),
        train.start(progress.settings, alone, init=init),
    ):
        pass


def test_an_interval_is_students():
    assert figures.summary([1, 2, 3, 4, 5])["plus_minus"] == pytest.approx(2.776 * np.sqrt(2.5 / 5), rel=0.005)


def attention_two_steps_before_the_ore(folder):
    """Worked out one episode at a time, from the steps of the same seeded episodes."""
    world, episodes = sim.make("mining", 1000), [[] for _ in range(1000)]
    for rows, step in Evaluation(Checkpoint.read(folder).network(), world):
        for row, is_heard, (_, on_sound) in zip(rows, world.is_in_earshot[rows], step.attention.tolist(), strict=True):
            episodes[row].append((is_heard, on_sound))
    cues = [next((index for index, (is_heard, _) in enumerate(steps) if is_heard), 0) for steps in episodes]
    return np.mean([steps[cue - 2][1] for steps, cue in zip(episodes, cues, strict=True) if 2 <= cue < len(steps) - 2])


def test_a_run_stored_under_a_task_that_has_moved_opens_with_its_task(tmp_path):
    settings = Settings(task="casl_training.paper.distracting:WithStrangers")
    network = Network(sensor_faults.WithStrangers.interface, settings.network)
    checkpoint.save(tmp_path, Progress(settings=settings, command=""), make_learner(network, settings.learner))
    assert sim.make(Checkpoint.read(tmp_path).progress.settings.task).interface == network.interface


def test_an_experiment_picks_its_best_setting_draws_its_figure_and_repeats_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(
        learning_curves, "TRIALS", {"good": {"worlds": 32}, "frozen": {"worlds": 32, "learning_rate": 1e-9}}
    )
    paper = Paper("attention", out=tmp_path, seeds=2, steps=8_000, jobs=1)
    result = paper.run()
    made = {path: path.stat().st_mtime_ns for path in tmp_path.rglob(FILE_NAME)}
    names = sorted("/".join(path.parts[-3:-1]) for path in made)
    assert names == ["frozen/seed-0", "good/seed-0", "good/seed-1"]
    assert result["audio_attention"]["two_steps_before"]["seeds"] == pytest.approx(
        [attention_two_steps_before_the_ore(next(tmp_path.rglob(f"good/seed-{seed}"))) for seed in range(2)], abs=1e-4
    )
    assert json.loads((tmp_path / "attention.json").read_text())["input_gate"] == result["input_gate"]
    assert (tmp_path / "attention.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.setattr(learning_curves, "WITH_EARS", ("casl",))
    paper.experiment = "mining"
    assert paper.run()["casl"]["final_return"]["mean"] > -17.92  # which is what random actions get
    assert {path: path.stat().st_mtime_ns for path in made} == made
    paper.steps = 9_000
    with pytest.raises(CaslError, match="holds a run with other settings"):
        paper.run()


def test_the_rovers_study_starts_each_run_from_one_network_and_measures_each_condition(tmp_path, monkeypatch):
    monkeypatch.setattr(sensor_faults, "EPISODES", 2)
    monkeypatch.setattr("casl_runtime.sim.rover.task.MAX_STEPS", 20)
    monkeypatch.setattr("casl_runtime.sim.rover.task.PRACTICE_STEPS", 20)
    result = Paper("rover", out=tmp_path, seeds=1, steps=1, jobs=1).run()
    assert result["useless"]["none"]["attention.other_camera"]["mean"] == 0.25
    assert result["bursts"]["attention"]["attention.camera_in_a_burst"]["mean"] != 0.5
    assert result["bursts"]["none"]["attention.camera_in_a_burst"]["mean"] == 0.5
    assert "attention.camera_in_a_burst" not in result["clean"]["attention"]
    shares = [each["mean"] for key, each in result["useless"]["attention"].items() if key.startswith("attention.")]
    assert (len(shares), sum(shares)) == (4, pytest.approx(1, abs=1e-3))
    start, grown = (
        Checkpoint.read(tmp_path / "rover" / name).tensors for name in ("start", "useless/none/seed-0/start")
    )
    gates = "network/memory.gates.weight"
    torch.testing.assert_close(grown[gates][:, :128] / 4, start[gates][:, :128] / 2)
