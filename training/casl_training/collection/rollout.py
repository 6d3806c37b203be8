"""What is kept of a batch of worlds' steps, for a learner."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from casl_runtime.sim.base import Episode, Observation, as_inputs
from casl_training.memory import State
from casl_training.models.network import Network, Readings
from casl_training.settings import LearnerSettings


class Experience(NamedTuple):
    """What happened at each step. Each tensor is [time, world], and actions may have parts after that."""

    reset: Tensor  # an episode began with this step
    is_last: Tensor  # no later reward counts towards this step's return
    last_option: Tensor
    switched: Tensor  # the last option ended on arriving here
    option: Tensor
    action: Tensor
    log_prob: Tensor  # of that action
    expert_action: Tensor  # the action of the task's expert, if it has one
    value: Tensor  # Q(s, option)
    reward: Tensor  # scaled
    future: Tensor  # what the next state is worth: 0 at a true end, V - c after a termination, otherwise Q


class Rollout(NamedTuple):
    readings: Readings  # prepared, [world, time, ...]
    first_state: State
    experience: Experience
    episodes: list[Episode]  # that ended


def tensors(observation: Observation) -> Readings:
    """Return a simulator's readings as the network takes them."""
    return {name: torch.from_numpy(array) for name, array in as_inputs(observation).items()}


def blank_readings(network: Network, settings: LearnerSettings) -> Readings:
    """Make room for a rollout's readings. It is used again and again, since fresh memory faults on every page."""
    blanks = {each.name: torch.tensor(each.blank()[None], device=network.device) for each in network.interface.sensors}
    return {
        name: prepared.new_zeros(settings.worlds, settings.rollout_steps, *prepared.shape[1:])
        for name, prepared in network.prepare(blanks, network.blank_state(1))[0].items()
    }
