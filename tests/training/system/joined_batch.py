"""On a Ray cluster: how far each of two workers' gradients are from those of the joined batch, with DDP and without."""

import os
import sys
from pathlib import Path

import ray
import torch
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer


def work(job):
    from casl_runtime import sim
    from casl_training.algorithms.registry import make_learner
    from casl_training.collection.collector import Collector
    from casl_training.collection.rollout import Experience, Rollout, blank_readings
    from casl_training.collection.vector_env import LocalVectorEnv
    from casl_training.models.network import Network
    from casl_training.settings import LearnerSettings, NetworkSettings
    from casl_training.system.distributed import DistributedReplicas
    from casl_training.system.replicas import ALONE

    def gradients(replicas, rows):
        torch.manual_seed(0)
        world, settings = sim.make("mining", 8), LearnerSettings(worlds=8, epochs=1, minibatches=1)
        network = Network(world.interface, NetworkSettings())
        whole = Collector(network, [LocalVectorEnv(world)], settings, 0).collect(blank_readings(network, settings))
        readings, state = ({name: each[rows] for name, each in part.items()} for part in whole[:2])
        share = Rollout(readings, state, Experience(*(each[:, rows] for each in whole.experience)), [])
        own = settings.model_copy(update={"worlds": len(state["option"]), "max_gradient_norm": 1e9})
        make_learner(network, own, replicas=replicas).update(share, 1.0)
        return torch.cat([weight.grad.flatten() for weight in network.parameters()])

    replicas = DistributedReplicas()
    half, joined = slice(4 * replicas.rank, 4 * replicas.rank + 4), gradients(ALONE, slice(None))
    gaps = [((gradients(each, half) - joined).norm() / joined.norm()).item() for each in (replicas, ALONE)]
    Path(job["folder"], f"gaps-{replicas.rank}").write_text(
        f"{ray.get_runtime_context().get_node_id()} {gaps[0]} {gaps[1]}"
    )


if __name__ == "__main__":
    ray.init(sys.argv[1])
    two, here = ScalingConfig(num_workers=2), RunConfig(storage_path=os.getcwd())
    TorchTrainer(work, train_loop_config={"folder": os.getcwd()}, scaling_config=two, run_config=here).fit()
