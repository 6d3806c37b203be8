"""Demonstrations played as a simulator, whose expert is the person who was recorded. Actions change nothing in it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.base import AUGMENTATION_DRAWS
from casl_runtime.sim.base import Observation, Outcome, Simulator
from casl_training.imitation.dataset import Demonstration


def _expert_actions(interface: Interface, demonstration: Demonstration) -> np.ndarray:
    """Return each step's command as an action, or NaN."""
    actions = interface.actions.from_commands(np.nan_to_num(demonstration.commands)).astype(np.float32)
    actions[~demonstration.is_known] = np.nan
    return actions


class Playback(Simulator):
    """In practice, worlds draw demonstrations at random and augment them. Otherwise they take them in turn."""

    has_expert, has_success = True, False

    def __init__(
        self, interface: Interface, demonstrations: Sequence[Demonstration], worlds: int, seed: int, practice: bool
    ) -> None:
        super().__init__(worlds, seed, practice)
        self.interface = interface
        self._demonstrations = demonstrations
        self._due = [] if practice else list(reversed(range(len(demonstrations))))  # the last is played next
        self._steps: list[np.ndarray] = [np.zeros(0)] * worlds
        self._actions = [np.zeros(0)] * worlds
        self._at, self.lengths = np.zeros((2, worlds), int)
        self._draws = np.zeros((worlds, len(interface.sensors), AUGMENTATION_DRAWS))  # kept through a demonstration
        self.restart(np.arange(worlds))
        if practice:  # or a few long recordings would pass through every world in step
            self._at = self.random.integers(self.lengths)

    def restart(self, rows: np.ndarray) -> None:
        for row in rows:
            self._due = self._due or self.random.permutation(len(self._demonstrations)).tolist()
            demonstration = self._demonstrations[self._due.pop()]
            self._steps[row] = demonstration.steps()
            self._actions[row] = _expert_actions(self.interface, demonstration)
            self._at[row], self.lengths[row] = 0, demonstration.length
        self._draws[rows] = self.random.uniform(-1, 1, self._draws[rows].shape)

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        chosen = np.arange(self.worlds)[rows]
        observation = {}
        steps = [self._steps[row][min(self._at[row], self.lengths[row] - 1)] for row in chosen]
        for index, sensor in enumerate(self.interface.sensors):
            readings = np.stack([step[sensor.name] for step in steps])
            if self.practice:
                readings = sensor.augment(self.random, readings, self._draws[chosen, index])
            observation[sensor.name] = readings
        return observation

    def advance(self, actions: np.ndarray) -> Outcome:
        self._at += 1
        never = np.zeros(self.worlds, bool)
        return Outcome(np.zeros(self.worlds, np.float32), self._at >= self.lengths, never, never)

    def expert_action(self) -> np.ndarray:
        return np.array([each[min(at, len(each) - 1)] for each, at in zip(self._actions, self._at, strict=True)])


class Standstill(Playback):
    """Plays each demonstration once. From its step in `still_from`, it is as for a robot that has yet to move."""

    def __init__(
        self, interface: Interface, demonstrations: Sequence[Demonstration], still_from: Sequence[int]
    ) -> None:
        super().__init__(interface, demonstrations, len(demonstrations), 0, practice=False)
        for row, step in enumerate(still_from):
            self._steps[row] = steps = self._steps[row].copy()
            for sensor in interface.sensors:
                if not sensor.changes_at_rest:
                    steps[sensor.name][step:] = steps[sensor.name][step]
