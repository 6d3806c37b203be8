"""A simulator as a network with pretrained encoders has it: with long windows of sound, and then with features."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from casl_runtime.policy.contract import Interface
from casl_runtime.sim.base import Observation, Outcome, Simulator, Wrapper, as_inputs
from casl_training.pretrained.senses import Senses


def make(plain: Callable[[int, int], Simulator], senses: Senses, worlds: int, seed: int) -> Simulator:
    simulator = plain(worlds, seed)
    return Perceived(windowed(simulator, senses.interface), senses) if senses.encoders else simulator


def windowed(simulator: Simulator, needed: Interface) -> Simulator:
    """Return the simulator, with each stream's window as long as the sensor of that name in `needed` has it."""
    offered = simulator.interface.by_name
    is_short = any(sensor.is_stream and offered[sensor.name] != sensor for sensor in needed.sensors)
    return Windowed(simulator, needed) if is_short else simulator


class Windowed(Wrapper):
    """Each window holds the sound of the last few steps, and silence from before the episode began."""

    def __init__(self, plain: Simulator, needed: Interface) -> None:
        super().__init__(plain)
        streams = {each.name: each for each in needed.sensors if each.is_stream}
        sensors = tuple(streams.get(sensor.name, sensor) for sensor in plain.interface.sensors)
        self.interface = plain.interface.model_copy(update={"sensors": sensors})
        self._windows = {name: np.stack([sensor.blank()] * self.worlds) for name, sensor in streams.items()}
        self._latest = as_inputs(plain.observe())
        self._hear(np.arange(self.worlds), self._latest)

    def restart(self, rows: np.ndarray) -> None:
        super().restart(rows)
        for windows in self._windows.values():
            windows[rows] = 0
        if len(rows):
            self._hear(rows, as_inputs(self._plain.observe(rows)))

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        return {name: inputs[rows].copy() for name, inputs in (self._latest | self._windows).items()}

    def advance(self, actions: np.ndarray) -> Outcome:
        outcome = super().advance(actions)
        self._hear(np.arange(self.worlds), as_inputs(self._plain.observe()))
        return outcome

    def _hear(self, rows: np.ndarray, inputs: Observation) -> None:
        for name, fresh in inputs.items():
            self._latest[name][rows] = fresh
        for name, windows in self._windows.items():
            windows[rows] = np.concatenate([windows[rows], inputs[name]], axis=1)[:, -windows.shape[1] :]


class Perceived(Wrapper):
    def __init__(self, plain: Simulator, senses: Senses) -> None:
        super().__init__(plain)
        self._senses = Senses(plain.interface, senses.encoders)
        self.interface = self._senses.perceived
        self.is_slow = True

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        return self._senses.perceive(as_inputs(self._plain.observe(rows)))
