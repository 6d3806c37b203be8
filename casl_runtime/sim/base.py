"""What every simulator provides: a batch of worlds that emit real frames and waveforms."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from typing import NamedTuple

import numpy as np

from casl_runtime.media.sound import to_float
from casl_runtime.policy.contract import Interface

# One array per sensor, worlds first: uint8 pictures, int16 or float32 sound since the last step, float32 vectors.
Observation = dict[str, np.ndarray]


def as_inputs(observation: Observation) -> Observation:
    """Scale an observation as a network takes it."""
    return {name: to_float(array) if array.dtype == np.int16 else array for name, array in observation.items()}


class Episode(NamedTuple):
    total_reward: float
    success: bool | None  # None in a task that has only a score


class Outcome(NamedTuple):
    reward: np.ndarray
    terminated: np.ndarray  # the task ended the episode
    truncated: np.ndarray  # the time limit did
    success: np.ndarray
    lost_life: np.ndarray | bool = False  # in a game that goes on with the next


class Simulator(ABC):
    """A batch of worlds. With `practice` they are for training, and never show what is held out for testing."""

    interface: Interface
    max_reward = 1.0  # the size of the largest reward, which learners scale by
    clips_rewards = False  # learners count any larger one as that
    has_success = True  # as opposed to only a score
    has_expert = False  # see `expert_action`
    is_slow = False  # stepping it costs more than a trip to another process

    def __init__(self, worlds: int, seed: int | np.random.Generator, practice: bool = False) -> None:
        self.worlds, self.practice = worlds, practice
        self.random = np.random.default_rng(seed)
        self.endings: Counter[str] = Counter()  # how many episodes have ended in each way, if the task tells

    def reseed(self, random: np.random.Generator) -> None:
        """Draw all further random numbers from `random`. A restart must follow."""
        self.random = random

    @abstractmethod
    def restart(self, rows: np.ndarray) -> None:
        """Begin a new episode in the worlds with these indices."""

    @abstractmethod
    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation: ...

    @abstractmethod
    def advance(self, actions: np.ndarray) -> Outcome:
        """Take one action in each world. A world that ends can still be observed until it is restarted."""

    def expert_action(self) -> np.ndarray:
        """Return what an expert, scripted or recorded, would do now in each world. NaN where none says."""
        return np.full((self.worlds, *self.interface.actions.shape), np.nan)

    def close(self) -> None:  # noqa: B027
        pass


class Wrapper(Simulator):
    """Another simulator, with whatever a subclass changes."""

    def __init__(self, plain: Simulator, seed: int | np.random.Generator = 0) -> None:
        super().__init__(plain.worlds, seed, plain.practice)
        for name in ("interface", "max_reward", "clips_rewards", "has_success", "has_expert", "is_slow"):
            setattr(self, name, getattr(plain, name))
        self._plain = plain

    def restart(self, rows: np.ndarray) -> None:
        self._plain.restart(rows)

    def advance(self, actions: np.ndarray) -> Outcome:
        return self._plain.advance(actions)

    def expert_action(self) -> np.ndarray:
        return self._plain.expert_action()

    def close(self) -> None:
        self._plain.close()


class Actuated(Simulator):
    """A world that takes an actuator's commands, and so any policy that drives that kind of actuator."""

    @abstractmethod
    def drive(self, commands: np.ndarray) -> Outcome: ...

    def advance(self, actions: np.ndarray) -> Outcome:
        return self.drive(self.interface.actions.to_commands(actions))
