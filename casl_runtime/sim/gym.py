"""One world of a simulator behind Gymnasium's API."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from casl_runtime import sim
from casl_runtime.sim.base import Observation


class GymEnv(gymnasium.Env[Any, Any]):
    def __init__(self, task: str) -> None:
        self._world = sim.make(task)
        self.action_space = spaces.Discrete(len(self._world.interface.actions.names))
        self.observation_space = spaces.Dict(
            {
                name: spaces.Box(np.iinfo(array.dtype).min, np.iinfo(array.dtype).max, array.shape, array.dtype.type)
                for name, array in self._observe().items()
            }
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._world.random is not self.np_random:
            self._world.reseed(self.np_random)
        self._world.restart(np.arange(1))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        reward, terminated, truncated, success = (value.item() for value in self._world.advance(np.array([action]))[:4])
        return self._observe(), reward, terminated, truncated, {"is_success": success}

    def _observe(self) -> Observation:
        return {name: array[0] for name, array in self._world.observe().items()}
