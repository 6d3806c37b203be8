"""One world of a simulator behind Gymnasium's API."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from casl_runtime import sim
from casl_runtime.policy.actions import ContinuousActions
from casl_runtime.sim.base import Observation


class GymEnv(gymnasium.Env[Any, Any]):
    def __init__(self, task: str) -> None:
        self._world = sim.make(task)
        if isinstance(actions := self._world.interface.actions, ContinuousActions):
            self.action_space = spaces.Box(np.array(actions.low, np.float32), np.array(actions.high, np.float32))
        else:
            self.action_space = spaces.Discrete(len(actions.names))
        self.observation_space = spaces.Dict({name: _box(array) for name, array in self._observe().items()})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._world.random is not self.np_random:
            self._world.reseed(self.np_random)
        self._world.restart(np.arange(1))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        outcome = self._world.advance(np.array([action]))
        ends = outcome.terminated.item(), outcome.truncated.item()
        return self._observe(), outcome.reward.item(), *ends, {"is_success": outcome.success.item()}

    def close(self) -> None:
        self._world.close()

    def _observe(self) -> Observation:
        return {name: array[0] for name, array in self._world.observe().items()}


def _box(array: np.ndarray) -> spaces.Box:
    limits: Any = np.finfo(array.dtype) if array.dtype.kind == "f" else np.iinfo(array.dtype)
    return spaces.Box(limits.min, limits.max, array.shape, array.dtype.type)
