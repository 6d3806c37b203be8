"""A simulator whose sensors go blank or give noise, in bursts."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from casl_runtime.sim.base import Observation, Outcome, Simulator, Wrapper, as_inputs
from casl_training.settings import FaultSettings

WELL, BLANK, NOISY = range(3)


def make(plain: Callable[[int, int], Simulator], settings: FaultSettings, worlds: int, seed: int) -> Simulator:
    simulator = plain(worlds, seed)
    return Faulty(simulator, settings, seed) if settings.dropout or settings.corruption else simulator


class Faulty(Wrapper):
    def __init__(self, plain: Simulator, settings: FaultSettings, seed: int) -> None:
        super().__init__(plain, np.random.default_rng([seed, 1]))
        self._sensors = plain.interface.some(settings.sensors)
        # A new condition is drawn now and then. It may be the old one again, which lengthens a burst.
        self._shares = (1 - settings.dropout - settings.corruption, settings.dropout, settings.corruption)
        self._change = 1 / (settings.burst_steps * self._shares[WELL])
        self.conditions = self._draw()  # [sensor, world]

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        observation = as_inputs(self._plain.observe(rows))
        for sensor, condition in zip(self._sensors, self.conditions[:, rows], strict=True):
            observation[sensor.name] = readings = observation[sensor.name].copy()
            readings[condition == BLANK] = 0
            readings[condition == NOISY] = sensor.noise(self.random, readings[condition == NOISY])
        return observation

    def advance(self, actions: np.ndarray) -> Outcome:
        changes = self.random.random(self.conditions.shape) < self._change
        self.conditions = np.where(changes, self._draw(), self.conditions)
        return super().advance(actions)

    def _draw(self) -> np.ndarray:
        return self.random.choice(3, (len(self._sensors), self.worlds), p=self._shares)
