"""A task of one's own: casl-train examples.beacon:Beacon --steps 60000

A cart on a rail hears a low or a high note as it starts, and must then go to the left or the right end.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Beacon(gymnasium.Env):
    metadata = {"render_fps": 10, "action_names": ["push"]}  # noqa: RUF012
    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (8, 32, 3), np.uint8),
        microphone=spaces.Box(-1, 1, (800, 1)),  # one step's sound, so 8 kHz
        speed=spaces.Box(-1, 1, (1,)),
    )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.side, self.place, self.speed, self.steps = self.np_random.choice([-1, 1]), 0.0, 0.0, 0
        return self.observe(), {"is_success": False}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        self.speed += 0.5 * (action.item() - self.speed)
        before, self.place, self.steps = self.place, np.clip(self.place + 0.3 * self.speed, -1, 1), self.steps + 1
        reward, info = self.side * (self.place - before), {"is_success": self.place == self.side}
        return self.observe(), reward, abs(self.place) == 1, self.steps >= 30, info

    def observe(self) -> dict:
        picture = np.zeros((8, 32, 3), np.uint8)
        picture[:, round(15.5 + 15 * self.place)] = 255
        note = np.sin(2 * np.pi * (1000 + 500 * self.side) * np.arange(800)[:, None] / 8000) * (self.steps < 3)
        return {"camera": picture, "microphone": note.astype(np.float32), "speed": np.float32([self.speed])}
