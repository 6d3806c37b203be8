"""One run across a Ray cluster's workers. Each has its own simulators, and DDP averages their gradients."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import torch.distributed
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from casl_runtime.errors import CaslError, explain
from casl_runtime.util import cluster
from casl_training.settings import ClusterSettings
from casl_training.system.replicas import Replicas

MAX_FAILURES = 10
_PROBLEM = ".problem"  # a file that tells of a mistake, which trying again would not mend


class _Losses(nn.Module):
    """A function of losses as a module, which is what DDP wraps."""

    def __init__(self, network: nn.Module, losses: Callable[..., Any]) -> None:
        super().__init__()
        self.network = network
        self.forward = losses


class DistributedReplicas(Replicas):
    """This process's place in torch.distributed's default group."""

    def __init__(self) -> None:
        self.rank = torch.distributed.get_rank()
        self.size = torch.distributed.get_world_size()

    def synchronised(self, network: nn.Module, losses: Callable[..., Any]) -> Callable[..., Any]:
        # Each worker keeps its own running means of the readings, which tend to the same values.
        return DistributedDataParallel(_Losses(network, losses), broadcast_buffers=False)

    def gradients(self, loss: Tensor, weights: list[nn.Parameter]) -> tuple[Tensor, ...]:
        for weight in weights:
            weight.grad = None
        loss.backward()
        return tuple(weight.grad for weight in weights if weight.grad is not None)

    def mean(self, own: Tensor) -> Tensor:
        torch.distributed.all_reduce(total := own.clone())
        return total / self.size


def run_on_cluster(work: Callable[[Replicas], object], folder: Path, on: ClusterSettings, gpus: int) -> None:
    """Have each worker do the work, to the end or to Ctrl-C. If one dies it is replaced, and all begin it again."""
    assert on.address
    with cluster.joined(on.address) as ray:
        from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
        from ray.train.torch import TorchTrainer

        cluster.check_room(ray, on.workers, on.cpus, gpus)
        folder.mkdir(parents=True, exist_ok=True)
        job = {"work": work, "folder": folder, "cwd": os.getcwd(), "cpus": on.cpus}
        with tempfile.TemporaryDirectory(prefix=".ray-", dir=folder.resolve(), ignore_cleanup_errors=True) as storage:
            trainer = TorchTrainer(
                _work,
                train_loop_config=job,
                scaling_config=ScalingConfig(
                    num_workers=on.workers, use_gpu=bool(gpus), resources_per_worker={"CPU": on.cpus, "GPU": gpus}
                ),
                run_config=RunConfig(storage_path=storage, failure_config=FailureConfig(MAX_FAILURES)),
            )
            try:
                with suppress(KeyboardInterrupt, SystemExit):  # Ray ends the workers on Ctrl-C, and then asks to exit
                    trainer.fit()
            except TrainingFailedError as error:
                raise CaslError(f"the workers failed {MAX_FAILURES + 1} times: {explain(error)[-400:]}") from error
    if (problem := folder / _PROBLEM).exists():
        message = problem.read_text("utf-8")
        problem.unlink()
        raise CaslError(message)


def _work(job: dict[str, Any]) -> None:
    os.chdir(job["cwd"])
    os.environ["LOKY_MAX_CPU_COUNT"] = str(job["cpus"])  # which is all that this worker was given
    try:
        job["work"](DistributedReplicas())
    except CaslError as error:
        (job["folder"] / _PROBLEM).write_text(str(error), "utf-8")
