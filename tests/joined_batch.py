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
    from casl_training.distributed import Distributed
    from casl_training.learner import ALONE, make_learner
    from casl_training.network import Network
    from casl_training.rollout import Actor, Experience, Rollout, blank_readings
    from casl_training.settings import LearnerSettings, NetworkSettings
    from casl_training.worlds import InProcess

    def gradients(crew, rows):
        torch.manual_seed(0)
        world, settings = sim.make("mining", 8), LearnerSettings(worlds=8, epochs=1, minibatches=1)
        network = Network(world.interface, NetworkSettings())
        whole = Actor(network, [InProcess(world)], settings, 0).play(blank_readings(network, settings))
        readings, state = ({name: each[rows] for name, each in part.items()} for part in whole[:2])
        share = Rollout(readings, state, Experience(*(each[:, rows] for each in whole.experience)), [])
        own = settings.model_copy(update={"worlds": len(state["option"]), "max_gradient_norm": 1e9})
        make_learner(network, own, crew=crew).update(share, 1.0)
        return torch.cat([weight.grad.flatten() for weight in network.parameters()])

    crew = Distributed()
    half, joined = slice(4 * crew.rank, 4 * crew.rank + 4), gradients(ALONE, slice(None))
    gaps = [((gradients(each, half) - joined).norm() / joined.norm()).item() for each in (crew, ALONE)]
    Path(job["folder"], f"gaps-{crew.rank}").write_text(
        f"{ray.get_runtime_context().get_node_id()} {gaps[0]} {gaps[1]}"
    )


if __name__ == "__main__":
    ray.init(sys.argv[1])
    two, here = ScalingConfig(num_workers=2), RunConfig(storage_path=os.getcwd())
    TorchTrainer(work, train_loop_config={"folder": os.getcwd()}, scaling_config=two, run_config=here).fit()
