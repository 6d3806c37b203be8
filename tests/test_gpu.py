"""CUDA graphs and the player's thread, against the plain functions."""

import pytest
import torch

from casl_training import gpu, presets
from casl_training.settings import MachineSettings
from casl_training.train import start

pytestmark = [pytest.mark.optional, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


@pytest.mark.parametrize(("task", "preset", "workers"), [("mining", "casl", 2), ("goal-search", "map-lstm", 0)])
def test_replayed_graphs_learn_what_the_plain_functions_do(monkeypatch, task, preset, workers):
    small = {"steps": 2000, "learner": {"worlds": 8, "rollout_steps": 32, "minibatches": 1, "learning_rate": 1e-3}}
    settings = presets.changed(presets.applied(presets.defaults(task), preset), small)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)

    def figures():
        with start(settings, MachineSettings(device="cuda", workers=workers, precision="float32")) as run:
            return [run.advance() for _ in range(5)]

    def plain(function, device):
        return lambda *given: function(*gpu.tree_map_only(torch.Tensor, lambda each: each.to(device), given))

    replayed = figures()
    monkeypatch.setattr(gpu, "replayed", plain)
    for (episodes, losses), (plain_episodes, plain_losses) in zip(replayed, figures(), strict=True):
        assert episodes == plain_episodes
        assert losses == pytest.approx(plain_losses, rel=0.02, abs=1e-3)
