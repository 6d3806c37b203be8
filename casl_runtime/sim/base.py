"""What every simulator provides: a batch of worlds that emit real frames and waveforms."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from casl_runtime.contract import Interface

# One array per sensor, worlds first: uint8 pictures, int16 sound since the last step, float32 vectors.
Observation = dict[str, np.ndarray]


class Outcome(NamedTuple):
    reward: np.ndarray
    terminated: np.ndarray  # the task ended the episode
    truncated: np.ndarray  # the time limit did
    success: np.ndarray
    lost_life: np.ndarray | bool = False  # in a game that goes on with the next


class Simulator(ABC):
    interface: Interface
    max_reward: float  # the size of the largest reward, which learners scale by and clip to
    has_success = True  # as opposed to only a score
    is_slow = False  # stepping it costs more than a trip to another process

    def __init__(self, worlds: int, seed: int | np.random.Generator) -> None:
        self.worlds = worlds
        self.random = np.random.default_rng(seed)

    def reseed(self, random: np.random.Generator) -> None:
        """Draw all further luck from `random`. A restart must follow."""
        self.random = random

    @abstractmethod
    def restart(self, rows: np.ndarray) -> None:
        """Begin a new episode in the worlds with these indices."""

    @abstractmethod
    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation: ...

    @abstractmethod
    def advance(self, actions: np.ndarray) -> Outcome:
        """Take one action in each world. A world that ends can still be observed until it is restarted."""
