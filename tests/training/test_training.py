import json
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch

import kit
from casl_runtime import sim
from casl_runtime.api import CaslError, Policy
from casl_training import checkpoint, export, presets
from casl_training.algorithms.registry import make_learner
from casl_training.collection.rollout import tensors
from casl_training.models.network import Network
from casl_training.progress import Progress
from casl_training.settings import LearnerSettings, NetworkSettings, Settings
from tasks import Echo, rollouts

ALONE = ("--machine.workers", 0)
SMALL = ("--learner.worlds", 8, "--network.width", 16, "--network.memory-width", 16)


@pytest.mark.parametrize(
    ("preset", "changes", "updates", "least", "most"),
    [
        ("casl", {"minibatches": 2}, 60, 0.95, 1),
        ("a2oc", {"learning_rate": 3e-3}, 400, 0.95, 1),
        ("v-a-ff", {"minibatches": 2}, 60, 0.35, 0.65),
    ],
    ids=["clipped, with Muon", "a2oc, with Adam", "no memory"],
)
def test_it_learns_a_task_that_needs_hearing_and_memory(preset, changes, updates, least, most):
    torch.manual_seed(0)
    small = {"network": {"width": 16, "memory_width": 16}, "learner": {"worlds": 32, "rollout_steps": 8} | changes}
    settings = presets.changed(presets.applied(Settings(task="echo"), preset), small)
    network = Network(Echo.interface, settings.network)
    played, learner = rollouts(network, Echo(32, 0), rollout_steps=8), make_learner(network, settings.learner)
    recent = deque([False], maxlen=256)
    for update in range(updates):
        learner.update(rollout := next(played), 1 - update / updates)
        recent.extend(success for _, success in rollout.episodes)
        if np.mean(recent) > 0.985:  # A2OC's rate never falls, so it can lose what it had
            break
    assert least < np.mean([success for _ in range(4) for _, success in next(played).episodes]) <= most


@pytest.mark.parametrize(
    ("world", "settings"),
    [
        (sim.make("mining"), {}),
        (sim.make("door"), {"encoder": "paper", "sound": "mfcc", "width": 0, "fusion": "sum", "fused_width": 8}),
        (Echo(1, 0), {"encoder": "residual", "attention": False, "options": 1}),
        (Echo(1, 0), {"encoder": "strided", "sensors": ("keys", "camera"), "memory": "none", "options": 3}),
        (sim.make("door"), {"sound": "peaks"}),
    ],
    ids=["default", "paper", "three sensors", "two of three, and no memory", "peaks"],
)
def test_onnx_matches_pytorch_over_a_thousand_steps_with_resets(tmp_path, world, settings):
    torch.manual_seed(0)
    network = Network(world.interface, NetworkSettings(**settings))
    torch.nn.init.normal_(network.options.heads.weight, std=0.3)
    assert export.export(network, tmp_path / "p.onnx", {}, world) < 1e-4
    assert list(tmp_path.iterdir()) == [tmp_path / "p.onnx"]
    with torch.no_grad():
        list(network.memory.parameters())[-1].add_(0.02)
    assert export.disagreement(network, Policy(tmp_path / "p.onnx"), world, 50) > export.TOLERANCE


def test_an_export_that_disagrees_is_not_kept(tmp_path, monkeypatch):
    network, other = (Network(Echo.interface, NetworkSettings(width=8, memory_width=8)) for _ in range(2))
    to_onnx = export.to_onnx
    monkeypatch.setattr(export, "to_onnx", lambda _, *rest: to_onnx(other, *rest))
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
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), **pipes, start_new_session=True) as process:
        assert b"steps: return" in process.stderr.readline()
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does, to the player too
        first = json.loads(process.communicate(timeout=120)[0])
    assert first["interrupted"]
    assert Policy(tmp_path).contract.origin["steps"] == first["steps"]
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert any((tmp_path / "tensorboard").iterdir())

    assert "add --resume" in kit.refusal("door", "--out", tmp_path, program="casl-train")
    assert "another task" in kit.refusal("mining", "--out", tmp_path, "--resume", program="casl-train")
    kit.command("casl-train", "door", "--out", tmp_path, "--resume", "--steps", first["steps"] + 256, *ALONE)
    saved = checkpoint.Checkpoint.read(tmp_path)
    assert (saved.progress.steps, saved.progress.settings.seed) == (first["steps"] + 256, 3)
    assert saved.tensors["optimiser/options.heads.bias/step"] == saved.progress.steps / 128 * 8  # Adam went on counting


def test_a_checkpoint_restores_the_learner_exactly(tmp_path):
    settings = Settings(
        task="echo", network=NetworkSettings(width=8, memory_width=8), learner=LearnerSettings(worlds=4)
    )
    one, other = (make_learner(Network(Echo.interface, settings.network), settings.learner) for _ in range(2))
    rollout = next(rollouts(one.network, Echo(4, 0)))
    one.update(rollout, 1.0)
    checkpoint.save(tmp_path, Progress(settings=settings, command=""), one)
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
