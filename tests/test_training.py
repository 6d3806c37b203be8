import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import kit
from casl_runtime import sim
from casl_runtime.api import CaslError, Policy
from casl_runtime.contract import AudioSensor, DiscreteActions, ImageSensor, Interface, VectorSensor
from casl_runtime.sim.base import Outcome, Simulator
from casl_training import checkpoint, export
from casl_training.learner import Learner
from casl_training.network import Network
from casl_training.rollout import Actor, tensors
from casl_training.settings import LearnerSettings, NetworkSettings, Settings

SMALL = ("--learner.worlds", 8, "--network.width", 16, "--network.memory-width", 16)


class Echo(Simulator):
    """A low or a high note is heard once, and must be named three steps later. It takes ears and memory."""

    sensors = (
        ImageSensor(height=20, width=30, channels=3),
        AudioSensor(samples=512),
        VectorSensor(name="keys", fields=("a", "b")),
    )
    interface = Interface(sensors=sensors, actions=DiscreteActions(names=("low", "high")))
    max_reward = 1.0
    notes = np.stack([kit.tone(pitch, 0.032, 16_000) for pitch in (500, 3000)])

    def __init__(self, worlds, seed):
        super().__init__(worlds, seed)
        self.note, self.age = np.zeros((2, worlds), int)
        self.restart(np.arange(worlds))

    def restart(self, rows):
        self.note[rows], self.age[rows] = self.random.integers(2, size=len(rows)), 0

    def observe(self, rows=slice(None)):
        sound = self.notes[self.note[rows]] * (self.age[rows] == 0)[:, None, None]
        return {
            "camera": self.random.integers(0, 30, (len(sound), 20, 30, 3), np.uint8),
            "microphone": sound,
            "keys": np.ones((len(sound), 2), np.float32),
        }

    def advance(self, actions):
        self.age += 1
        is_over = self.age == 4
        is_right = is_over & (actions == self.note)
        return Outcome(is_right.astype(np.float32), is_over, np.zeros_like(is_over), is_right)


def test_it_learns_a_task_that_needs_hearing_and_memory():
    torch.manual_seed(0)
    network = Network(Echo.interface, NetworkSettings(width=16, memory_width=16))
    settings = LearnerSettings(worlds=32, rollout_steps=8, learning_rate=5e-3)
    actor, learner = Actor(network, Echo(32, 0), settings.deliberation_cost), Learner(network, settings)
    for update in range(120):
        learner.update(actor.play(8), 1 - update / 120)
    assert np.mean([success for _, success in actor.play(32).episodes]) > 0.95


@pytest.mark.parametrize(
    ("world", "settings"),
    [
        (sim.make("mining"), {}),
        (sim.make("door"), {"encoder": "paper", "fusion": "sum", "options": 3}),
        (Echo(1, 0), {"attention": False, "options": 1}),
    ],
    ids=["default", "paper", "three sensors"],
)
def test_onnx_matches_pytorch_over_a_thousand_steps_with_resets(tmp_path, world, settings):
    torch.manual_seed(0)
    network = Network(world.interface, NetworkSettings(**settings))
    torch.nn.init.normal_(network.options.heads.weight, std=0.3)
    assert export.export(network, tmp_path / "p.onnx", {}, world) < 1e-4
    assert list(tmp_path.iterdir()) == [tmp_path / "p.onnx"]
    with torch.no_grad():
        network.memory.gates.bias += 0.02
    assert export.disagreement(network, Policy(tmp_path / "p.onnx"), world, 50) > export.TOLERANCE


def test_an_export_that_disagrees_is_not_kept(tmp_path, monkeypatch):
    network, other = (Network(Echo.interface, NetworkSettings(width=8, memory_width=8)) for _ in range(2))
    to_onnx = export._to_onnx
    monkeypatch.setattr(export, "_to_onnx", lambda _, origin: to_onnx(other, origin))
    (tmp_path / "p.onnx").write_text("the last good one")
    with pytest.raises(CaslError, match="differs from PyTorch"):
        export.export(network, tmp_path / "p.onnx", {}, Echo(1, 0))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last good one"]


@pytest.mark.parametrize("task", ["mining", "door"])
def test_training_and_the_runtime_give_the_network_the_same_tensors(tmp_path, task):
    outputs = ("--trace", tmp_path / "t.csv", "--dump-inputs", tmp_path / "i.npz")
    kit.casl("run", task, "--sim", task, "--fast", "--episodes", 5, "--seed", 2, *outputs)
    world, dumped, reset = sim.make(task, seed=2), dict(np.load(tmp_path / "i.npz")), True
    for step, row in enumerate(kit.rows(tmp_path / "t.csv")):
        for name, tensor in tensors(world.observe()).items():
            np.testing.assert_array_equal(tensor[0].numpy(), dumped[name][step], strict=True)
        assert (row["reset"] == "1") == reset
        outcome = world.advance(np.array([world.interface.actions.names.index(row["action"])]))
        if reset := bool(outcome.terminated[0] or outcome.truncated[0]):
            world.restart(np.arange(1))


def test_ctrl_c_saves_and_exports_and_resume_carries_on(tmp_path):
    command = [
        Path(sys.executable).with_name("casl-train"),
        "door",
        "--out",
        tmp_path,
        "--steps",
        100_000,
        "--seed",
        3,
        "--json",
        *SMALL,
    ]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"steps: return" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        first = json.loads(process.communicate(timeout=120)[0])
    assert first["interrupted"]
    assert Policy(tmp_path).contract.origin["steps"] == first["steps"]
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert any((tmp_path / "tensorboard").iterdir())

    assert "add --resume" in kit.refusal("door", "--out", tmp_path, program="casl-train")
    assert "another task" in kit.refusal("mining", "--out", tmp_path, "--resume", program="casl-train")
    kit.command("casl-train", "door", "--out", tmp_path, "--resume", "--steps", first["steps"] + 256)
    saved = checkpoint.Checkpoint.read(tmp_path)
    assert (saved.progress.steps, saved.progress.settings.seed) == (first["steps"] + 256, 3)
    assert saved.tensors["optimiser/options.heads.bias/step"] == saved.progress.steps / 128 * 8  # Adam went on counting


def test_a_checkpoint_restores_the_learner_exactly(tmp_path):
    settings = Settings(
        task="echo", network=NetworkSettings(width=8, memory_width=8), learner=LearnerSettings(worlds=4)
    )
    one, other = (Learner(Network(Echo.interface, settings.network), settings.learner) for _ in range(2))
    rollout = Actor(one.network, Echo(4, 0), 0.0).play(8)
    one.update(rollout, 1.0)
    checkpoint.save(tmp_path, checkpoint.Progress(settings=settings, command=""), one)
    checkpoint.Checkpoint.read(tmp_path).restore(other)
    for learner in (one, other):
        torch.manual_seed(0)
        learner.update(rollout, 0.5)
    torch.testing.assert_close(one.network.state_dict(), other.network.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_is_never_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / checkpoint.FILE_NAME).write_bytes(pickle.dumps(Trap()))
    with pytest.raises(CaslError, match="not a casl checkpoint"):
        checkpoint.Checkpoint.read(tmp_path)
    assert not (tmp_path / "sprung").exists()
