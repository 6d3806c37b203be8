"""CUDA graphs and the player's thread. With no GPU, only what casl asks of CUDA is checked, and not what it does."""

import threading
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import pytest
import torch

from casl_runtime import sim
from casl_training import presets
from casl_training.collection import pipeline
from casl_training.settings import MachineSettings
from casl_training.system import gpu, hardware
from casl_training.train import start


@pytest.mark.optional
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(
    ("task", "preset", "workers"),
    [
        ("mining", "casl", 2),
        ("mining", "paper", 0),
        ("door", "v-a-ff", 1),
        ("rover", "", 2),
        ("rover-continuous", "", 0),
        ("atari:amidar", "", 2),
        ("atari:amidar", "gpu", 2),
        *(("goal-search", memory, 0) for memory in ("mqn", "dnc", "map", "map-plain", "map-ego", "map-lstm")),
    ],
)
def test_replayed_graphs_learn_what_the_plain_functions_do(monkeypatch, task, preset, workers):
    small = {"steps": 2000, "learner": {"worlds": 8, "rollout_steps": 32, "minibatches": 1, "learning_rate": 1e-3}}
    settings = presets.changed(presets.applied(presets.defaults(task), preset), small)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)

    def figures(graphs):
        using = MachineSettings(device="cuda", workers=workers, precision="float32", cuda_graphs=graphs)
        with start(settings, using) as run:
            return [run.advance() for _ in range(5)]

    for (episodes, losses), (plain_episodes, plain_losses) in zip(figures(True), figures(False), strict=True):
        assert episodes == plain_episodes
        assert losses == pytest.approx(plain_losses, rel=0.02, abs=1e-3)


@pytest.mark.parametrize(
    ("asked", "has_graphs"), [({}, True), ({"cuda_graphs": False}, False), ({"device": "cpu"}, False)]
)
def test_graphs_are_used_on_a_gpu_unless_turned_off(monkeypatch, asked, has_graphs):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    assert hardware.settle(MachineSettings(**asked), presets.defaults("rover"), True).cuda_graphs == has_graphs


def test_a_gpu_is_fed_by_one_thread(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    assert hardware.settle(MachineSettings(threads=2), presets.defaults("rover"), True).threads == 1


def test_no_graph_is_captured_in_inference_mode(monkeypatch):
    modes = []

    @contextmanager
    def capture(*_, **__):
        modes.append((torch.is_inference_mode_enabled(), torch.is_grad_enabled()))
        yield

    monkeypatch.setattr(torch, "cuda", mock.MagicMock(graph=capture))
    for mode in (torch.inference_mode, nullcontext):
        with mode():
            assert gpu.replayed(lambda: torch.ones(1), torch.device("cuda"))() == 1
    assert modes == [(False, False), (False, True)]


def test_the_acting_thread_works_on_the_learners_gpu(monkeypatch):
    """A new thread's current device is the first, whichever Ray gave the worker."""
    current = threading.local()

    @contextmanager
    def on(device):
        current.device = device
        yield

    def network_on(*_):
        raise LookupError(getattr(current, "device", "cuda:0"))

    monkeypatch.setattr(torch, "cuda", mock.MagicMock(device=on))
    monkeypatch.setattr(pipeline, "network_on", network_on)
    monkeypatch.setattr(pipeline, "blank_readings", lambda *_: {})
    learners = mock.Mock(device=torch.device("cuda:1"), state_dict=lambda **_: {})
    using, make = MachineSettings(device="cuda", workers=1, threads=1), partial(sim.make, "door")
    with pytest.raises(LookupError, match="cuda:1"):
        next(pipeline.overlapped(learners, presets.defaults("door"), make, 0, using))
