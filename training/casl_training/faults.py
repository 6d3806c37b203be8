"""A simulator whose sensors go blank or give noise, in bursts."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from casl_runtime.contract import Sensor
from casl_runtime.sim.base import Observation, Outcome, Simulator, as_inputs
from casl_training.settings import FaultSettings

WELL, BLANK, NOISY = range(3)


def make(plain: Callable[[int, int], Simulator], settings: FaultSettings, worlds: int, seed: int) -> Simulator:
    return (
        Faulty(plain(worlds, seed), settings, seed) if settings.dropout or settings.corruption else plain(worlds, seed)
    )


def noise(random: np.random.Generator, sensor: Sensor, readings: np.ndarray) -> np.ndarray:
    """Like those readings in shape only."""
    if sensor.kind == "image":
        return np.frombuffer(random.bytes(readings.size), np.uint8).reshape(readings.shape)
    wave = 2 * random.random(readings.shape, np.float32) - 1
    return 0.5 * wave if sensor.kind == "audio" else wave * (1 + 2 * abs(readings))


class Faulty(Simulator):
    def __init__(self, plain: Simulator, settings: FaultSettings, seed: int) -> None:
        super().__init__(plain.worlds, np.random.default_rng([seed, 1]), plain.practice)
        for name in ("interface", "max_reward", "clips_rewards", "has_success", "has_driver", "is_slow"):
            setattr(self, name, getattr(plain, name))
        self._plain, self._sensors = plain, plain.interface.some(settings.sensors)
        # A new condition is drawn now and then. It may be the old one again, which lengthens a burst.
        self._shares = (1 - settings.dropout - settings.corruption, settings.dropout, settings.corruption)
        self._change = 1 / (settings.burst_steps * self._shares[WELL])
        self.conditions = self._draw()  # [sensor, world]

    def restart(self, rows: np.ndarray) -> None:
        self._plain.restart(rows)

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        observation = as_inputs(self._plain.observe(rows))
        for sensor, condition in zip(self._sensors, self.conditions[:, rows], strict=True):
            observation[sensor.name] = readings = observation[sensor.name].copy()
            readings[condition == BLANK] = 0
            readings[condition == NOISY] = noise(self.random, sensor, readings[condition == NOISY])
        return observation

    def advance(self, actions: np.ndarray) -> Outcome:
        self.conditions = np.where(
            self.random.random(self.conditions.shape) < self._change, self._draw(), self.conditions
        )
        return self._plain.advance(actions)

    def advice(self) -> np.ndarray:
        return self._plain.advice()

    def close(self) -> None:
        self._plain.close()

    def _draw(self) -> np.ndarray:
        return self.random.choice(3, (len(self._sensors), self.worlds), p=self._shares)
