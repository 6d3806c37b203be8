"""Where rollouts come from: collected in turn with learning, or at the same time by another process or thread."""

from __future__ import annotations

import itertools
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from casl_training.collection.collector import Collector
from casl_training.collection.rollout import Rollout, blank_readings
from casl_training.collection.vector_env import PATIENCE_S, SimulatorFactory, open_envs
from casl_training.collection.workers import SharedArray, WorkerProcess, WorkerThread
from casl_training.models.network import Network, network_on
from casl_training.settings import MachineSettings, Settings
from casl_training.system import gpu, hardware

Shared = dict[str, Tensor | SharedArray]


def in_turn(
    network: Network, settings: Settings, make: SimulatorFactory, seed: int, using: MachineSettings
) -> Generator[Rollout]:
    with open_envs(settings.task, make, settings.learner.worlds, seed, workers=0) as teams:
        collector = Collector(network, teams, settings.learner, seed, using.cuda_graphs)
        readings = blank_readings(network, settings.learner)
        while True:
            yield collector.collect(readings)


def overlapped(
    network: Network, settings: Settings, make: SimulatorFactory, seed: int, using: MachineSettings
) -> Generator[Rollout]:
    """Each rollout is collected while the one before is learned from.

    The collector's weights are always exactly one update behind, so timing has no say in the result.
    """
    shared = [_shared(network.state_dict()), *(_shared(blank_readings(network, settings.learner)) for _ in range(2))]
    weights, *buffers = map(_opened, shared)
    gpu.wait(network.device)
    start = WorkerThread if using.device == "cuda" else WorkerProcess
    name = f"the process that plays {settings.task}"
    with closing(start(name, _collect, settings, make, seed, using, network.device, *shared)) as worker:
        ours = network.state_dict(keep_vars=True)
        for readings in itertools.cycle(buffers):
            played = worker.answer(2 * PATIENCE_S + settings.learner.rollout_steps)
            for name, tensor in ours.items():
                if tensor.requires_grad:
                    weights[name].copy_(tensor.detach())
                else:  # the encoders' statistics, which the collector keeps
                    tensor.copy_(weights[name])
            gpu.wait(network.device)
            worker.ask()
            yield Rollout(readings, *tree_map_only(np.ndarray, torch.from_numpy, played))


def _collect(
    settings: Settings,
    make: SimulatorFactory,
    seed: int,
    using: MachineSettings,
    device: torch.device,
    weights: Shared,
    *buffers: Shared,
) -> Generator[Any]:
    assert using.workers and using.threads and using.device
    threads = max(using.threads // 4, 1)  # playing is about a quarter of the work
    # One worker would only be waited for, so then the collector does its work.
    workers = using.workers if using.workers > 1 else 0
    teams = 2 if using.device == "cuda" else 1
    with (
        open_envs(settings.task, make, settings.learner.worlds, seed, workers, teams) as opened,
        hardware.set_up(threads),
        gpu.own_stream(device),
    ):
        network = network_on(using, opened[0].task.interface, settings.network)
        network.load_state_dict(_opened(weights), assign=True)
        collector = Collector(network, opened, settings.learner, seed, using.cuda_graphs)
        for readings in itertools.cycle(map(_opened, buffers)):
            _, *played = collector.collect(readings)
            gpu.wait(network.device)
            yield tree_map_only(Tensor, lambda tensor: tensor.numpy() if tensor.is_cpu else tensor, played)


def _shared(tensors: dict[str, Tensor]) -> Shared:
    """Return copies that both processes can reach. PyTorch's own sharing fails in a container's small /dev/shm."""
    shared: Shared = {
        name: SharedArray(tensor.shape, tensor.numpy().dtype) if tensor.is_cpu else torch.empty_like(tensor)
        for name, tensor in tensors.items()
    }
    for name, copy in _opened(shared).items():
        copy.copy_(tensors[name])
    return shared


def _opened(shared: Shared) -> dict[str, Tensor]:
    return {name: each if isinstance(each, Tensor) else torch.from_numpy(each.view()) for name, each in shared.items()}
