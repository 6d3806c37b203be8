"""Demonstrations played as a simulator, whose expert is the person who was recorded. Actions change nothing in it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.base import AUGMENTATION_DRAWS
from casl_runtime.sim.base import Observation, Outcome, Simulator
from casl_training.imitation.dataset import Demonstration

BLOCK_STEPS = 32  # that are read at a time
REDRAW_CHANCE = 0.25  # at each block, that the augmentation changes
CLIP_STEPS = 64  # on average, of a stretch that is played from anywhere


def _expert_actions(interface: Interface, demonstration: Demonstration) -> np.ndarray:
    """Return each step's command as an action, or NaN."""
    actions = interface.actions.from_commands(np.nan_to_num(demonstration.commands)).astype(np.float32)
    actions[~demonstration.is_known] = np.nan
    return actions


class Playback(Simulator):
    """In practice, worlds draw demonstrations at random and augment them. Otherwise they take them in turn.

    With `clips`, practice is on short stretches from anywhere. That mixes a long recording well, but loses whatever
    had to be remembered from before the stretch.
    """

    has_expert, has_success = True, False

    def __init__(
        self,
        interface: Interface,
        demonstrations: Sequence[Demonstration],
        worlds: int,
        seed: int,
        practice: bool,
        clips: bool = False,
    ) -> None:
        super().__init__(worlds, seed, practice)
        self.interface = interface
        self._demonstrations = demonstrations
        self._clips = clips
        self._due = [] if practice else list(reversed(range(len(demonstrations))))  # the last is played next
        self._playing = [demonstrations[0]] * worlds
        self._expert_actions = [np.zeros(0)] * worlds
        self._at, self._block_start, self.lengths = np.zeros((3, worlds), int)
        self._draws = np.zeros((worlds, len(interface.sensors), AUGMENTATION_DRAWS))
        blanks = {sensor.name: sensor.blank() for sensor in interface.sensors}
        self._blocks = {name: np.zeros((worlds, BLOCK_STEPS, *each.shape), each.dtype) for name, each in blanks.items()}
        self._actions = np.zeros((worlds, BLOCK_STEPS, *interface.actions.shape), np.float32)
        self.restart(np.arange(worlds))
        if practice:  # or a few long recordings would pass through every world in step
            self._at = self.random.integers(self.lengths)
            for row in range(worlds):
                self._read_block(row)

    def restart(self, rows: np.ndarray) -> None:
        self._draws[rows] = self.random.uniform(-1, 1, self._draws[rows].shape)
        for row in rows:
            self._playing[row] = self._draw_clip() if self._clips else self._draw_whole()
            self._expert_actions[row] = _expert_actions(self.interface, self._playing[row])
            self._at[row], self.lengths[row] = 0, self._playing[row].length
            self._read_block(row)

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        chosen = np.arange(self.worlds)[rows]
        return {name: blocks[chosen, self._within_block[chosen]] for name, blocks in self._blocks.items()}

    def advance(self, actions: np.ndarray) -> Outcome:
        self._at += 1
        for row in np.flatnonzero(self._within_block >= BLOCK_STEPS).tolist():
            if self.random.random() < REDRAW_CHANCE:
                self._draws[row] = self.random.uniform(-1, 1, self._draws[row].shape)
            self._read_block(row)
        never = np.zeros(self.worlds, bool)
        return Outcome(np.zeros(self.worlds, np.float32), self._at >= self.lengths, never, never)

    def expert_action(self) -> np.ndarray:
        return self._actions[np.arange(self.worlds), self._within_block]

    @property
    def _within_block(self) -> np.ndarray:
        return np.minimum(self._at, self.lengths - 1) - self._block_start

    def _draw_whole(self) -> Demonstration:
        self._due = self._due or self.random.permutation(len(self._demonstrations)).tolist()
        return self._demonstrations[self._due.pop()]

    def _draw_clip(self) -> Demonstration:
        """Draw a stretch. It may hang over either end, so that every step is as likely to be in it."""
        steps = int(self.random.integers(CLIP_STEPS // 2, 3 * CLIP_STEPS // 2))
        starts = np.array([demonstration.length + steps - 1 for demonstration in self._demonstrations])
        index = self.random.choice(len(starts), p=starts / starts.sum())
        start = int(self.random.integers(starts[index])) - steps + 1
        return self._demonstrations[index].part(max(start, 0), start + steps)

    def _read_block(self, row: int) -> None:
        self._block_start[row] = start = self._at[row]
        block = self._playing[row].part(start, start + BLOCK_STEPS)
        span = (block.start, block.start + block.length)
        for name, draws in zip(self._blocks, self._draws[row], strict=True):
            column = block.columns[name]
            inputs = column.varied(*span, self.random, draws) if self.practice else column.read(*span)
            self._blocks[name][row, : block.length] = inputs
        self._actions[row, : block.length] = self._expert_actions[row][start : start + BLOCK_STEPS]


class Standstill(Playback):
    """Plays each demonstration once. From its step in `still_from`, it is as for a robot that has yet to move."""

    def __init__(
        self, interface: Interface, demonstrations: Sequence[Demonstration], still_from: Sequence[int]
    ) -> None:
        super().__init__(interface, demonstrations, len(demonstrations), 0, practice=False)
        self._still_from = np.array(still_from)
        moments = [each.part(step, step + 1) for each, step in zip(demonstrations, still_from, strict=True)]
        self._still = {
            name: np.concatenate([moment.read(name) for moment in moments])
            for name in self._blocks
            if not demonstrations[0].columns[name].changes_at_rest
        }

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        observation = super().observe(rows)
        is_still = (self._at >= self._still_from)[rows]
        for name, still in self._still.items():
            observation[name][is_still] = still[rows][is_still]
        return observation
