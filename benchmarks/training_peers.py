"""Sample Factory and sb3-contrib on casl's mining task. training.py runs this in each one's own environment.

Both get every help that their users could give them. They step casl's batched simulator, not one world at a time. The
parts of the network that do not learn run once, inside the environment. Convolutions are channels-last, and glibc
keeps freed memory, as it does for casl.

    training_peers.py PEER CASE_JSON TUNING_JSON
"""

import gc
import json
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from casl_runtime import sim
from casl_runtime.util.process import keep_freed_memory
from casl_training.collection.rollout import tensors
from casl_training.collection.vector_env import LocalVectorEnv
from casl_training.models.encoders.base import make_encoder
from casl_training.models.layers import Patterns
from casl_training.settings import Settings
from training_clock import Clock

# Read on import, because Sample Factory's own processes import this file.
PEER, CASE, TUNING = sys.argv[1], json.loads(sys.argv[2]), json.loads(sys.argv[3])
SETTINGS = Settings(**CASE["settings"])
NETWORK, LEARNER, SENSORS = SETTINGS.network, SETTINGS.learner, sim.make(SETTINGS.task).interface.sensors
BATCH = LEARNER.worlds * LEARNER.rollout_steps
clock, returns = Clock(**CASE["limits"]), []
keep_freed_memory()
gc.freeze()
torch.set_flush_denormal(True)
if not TUNING.get("casl_encoders"):
    Patterns.forward = lambda layer, picture: layer.plainly(picture)[0]  # with PyTorch's own backward pass


def encoder(sensor):
    """casl's own light encoder; or the paper's as anyone would write it, which is the same function as casl's."""
    parts = make_encoder(sensor, NETWORK)
    if NETWORK.encoder == "light" or TUNING.get("casl_encoders"):
        return parts.prepare, parts
    stack = [layer for inputs in (1, 32, 32) for layer in (nn.Conv2d(inputs, 32, 3, 2, 1), nn.ReLU(inplace=True))]
    convolutions = nn.Sequential(*stack).to(memory_format=torch.channels_last)
    return parts.prepare, nn.Sequential(Permute(0, 3, 1, 2), convolutions, Permute(0, 2, 3, 1), parts.dense)


class Permute(nn.Module):
    def __init__(self, *order):
        super().__init__()
        self.order = order

    def forward(self, tensor):
        return tensor.permute(self.order)


class Senses(nn.Module):
    width = NETWORK.width * len(SENSORS)

    def __init__(self):
        super().__init__()
        self.encoders = nn.ModuleDict({sensor.name: encoder(sensor)[1] for sensor in SENSORS})

    def forward(self, readings):
        return torch.cat([each(readings[name]) for name, each in self.encoders.items()], dim=1) / len(SENSORS)


class Mining:
    def __init__(self, count, seed):
        self.task = sim.make(SETTINGS.task, count, seed)
        self.worlds, self.returns = LocalVectorEnv(self.task), np.zeros(count)
        self.prepare = {sensor.name: encoder(sensor)[0] for sensor in SENSORS}
        shapes = {name: array.shape[1:] for name, array in self.observe().items()}
        self.observation_space = spaces.Dict({name: spaces.Box(-9, 9, shape) for name, shape in shapes.items()})
        self.action_space = spaces.Discrete(len(self.task.interface.actions.names))

    def observe(self):
        raw = tensors(self.worlds.observation)
        return {name: prepare(raw[name]).numpy() for name, prepare in self.prepare.items()}

    def play(self, actions):
        self.worlds.step(actions)
        reward, terminated, truncated, *_ = self.worlds.outcome
        self.returns += reward
        returns.extend(self.returns[terminated | truncated].tolist())
        self.returns[terminated | truncated] = 0
        return self.observe(), reward / self.task.max_reward, terminated.copy(), truncated.copy()


def recurrent_ppo():
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from stable_baselines3.common.vec_env import VecEnv

    class Batched(VecEnv):
        def __init__(self):
            self.mining = Mining(LEARNER.worlds, SETTINGS.seed)
            super().__init__(LEARNER.worlds, self.mining.observation_space, self.mining.action_space)

        def reset(self):
            return self.mining.observe()

        def step_async(self, actions):
            self.actions = actions

        def step_wait(self):
            observation, reward, terminated, truncated = self.mining.play(self.actions)
            return observation, reward, terminated | truncated, [{} for _ in reward]

        def get_attr(self, *_):
            return [None] * self.num_envs

        close = set_attr = env_method = env_is_wrapped = get_attr

    class Extractor(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, Senses.width)
            self.forward = (senses := Senses()).forward
            self.senses = senses

    class Stop(BaseCallback):
        is_over = False

        def _on_rollout_start(self):
            self.is_over = clock.mark(self.num_timesteps, returns)

        def _on_step(self):
            return not self.is_over

    torch.set_num_threads(TUNING["threads"])
    policy = {
        "features_extractor_class": Extractor,
        "net_arch": [],
        "lstm_hidden_size": NETWORK.memory_width,
        "shared_lstm": True,
        "enable_critic_lstm": False,
        "normalize_images": False,
        "ortho_init": False,  # which cannot take channels-last weights
        "optimizer_kwargs": {"fused": True, "eps": 1e-5},
    }
    sizes = {"n_steps": LEARNER.rollout_steps, "batch_size": BATCH // LEARNER.minibatches, "n_epochs": LEARNER.epochs}
    torch.distributions.Distribution.set_default_validate_args(False)
    RecurrentPPO("MultiInputLstmPolicy", Batched(), policy_kwargs=policy, device="cpu", **sizes).learn(10**9, Stop())


class Agents(gymnasium.Env):
    """Sample Factory takes a batch of worlds as one environment with many agents."""

    is_multiagent = True

    def __init__(self, _name, cfg, env_config, render_mode=None):
        self.num_agents = LEARNER.worlds // (cfg.num_workers * cfg.num_envs_per_worker)
        self.mining = Mining(self.num_agents, env_config.env_id if env_config else 0)
        self.observation_space, self.action_space = self.mining.observation_space, self.mining.action_space

    def reset(self, **_):
        return self.mining.observe(), {}

    def step(self, actions):
        return *self.mining.play(np.asarray(actions).reshape(-1)), {}


class FactorySenses(Senses):
    def __init__(self, _cfg, _space):
        super().__init__()
        torch.set_num_threads(TUNING["threads"])  # here, since it runs in each process that holds a network

    def get_out_size(self):
        return self.width

    def model_to_device(self, device):
        self.to(device)

    def device_for_input_tensor(self, _name):
        return torch.device("cpu")

    def type_for_input_tensor(self, _name):
        return torch.float32


def sample_factory():
    from sample_factory.algo.runners.runner import AlgoObserver
    from sample_factory.algo.utils.context import global_model_factory
    from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
    from sample_factory.envs.env_utils import register_env
    from sample_factory.train import make_runner

    class Stop(AlgoObserver):
        is_over = False

        def on_training_step(self, runner, _iteration):
            if not self.is_over and clock.mark(runner.env_steps[0], returns):
                self.is_over, runner.cfg.train_for_env_steps = True, 0

    register_env("mining", Agents)
    global_model_factory().register_encoder_factory(FactorySenses)
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "env": "mining",
            "train_dir": folder,
            "device": "cpu",
            "batched_sampling": True,
            "num_workers": 1,
            "num_envs_per_worker": 1,
            "worker_num_splits": 1,
            "set_workers_cpu_affinity": False,
            "rollout": LEARNER.rollout_steps,
            "recurrence": LEARNER.rollout_steps,
            "batch_size": BATCH // LEARNER.minibatches,
            "num_batches_per_epoch": LEARNER.minibatches,
            "num_epochs": LEARNER.epochs,
            "rnn_type": "lstm",
            "rnn_size": NETWORK.memory_width,
            "learning_rate": LEARNER.learning_rate,
            "train_for_env_steps": SETTINGS.steps,
            "gae_lambda": LEARNER.trace_decay,
            "exploration_loss_coeff": LEARNER.entropy,
            "ppo_clip_ratio": LEARNER.clip,
            "max_grad_norm": LEARNER.max_gradient_norm,
            "seed": SETTINGS.seed,
            "policy_initialization": "torch_default",  # its own cannot take channels-last weights
            "normalize_input": False,
            "normalize_returns": False,
            "decorrelate_envs_on_one_worker": False,
            "log_to_file": False,
        } | TUNING["options"]
        words = [f"--{name}={value}" for name, value in options.items()]
        cfg = parse_full_cfg(parse_sf_args(words)[0], words)
        cfg.lr_schedule = "linear_decay"  # which its learner has, and its parser refuses
        _, runner = make_runner(cfg)
        runner.register_observer(Stop())
        runner.init()
        runner.run()


if __name__ == "__main__":
    {"sb3-contrib": recurrent_ppo, "sample-factory": sample_factory}[PEER]()
    Path(CASE["result"]).write_text(json.dumps(clock.result))
