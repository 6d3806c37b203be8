"""Plays one episode in each of a simulator's worlds, without learning."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import torch

from casl_runtime.sim.base import Outcome, Simulator
from casl_training.collection.rollout import tensors
from casl_training.models.network import Network, NetworkStep


class Scores(NamedTuple):
    returns: np.ndarray
    successes: np.ndarray


class Evaluation:
    """Iterating gives each step, with the rows still playing, before the worlds take it. Then `scores` is whole."""

    def __init__(self, network: Network, world: Simulator, greedy: bool = False, muted: Collection[str] = ()) -> None:
        self._network = network
        self._world = world
        self._greedy = greedy
        self._muted = muted
        self.scores = Scores(np.zeros(world.worlds), np.zeros(world.worlds, bool))

    @torch.inference_mode()
    def __iter__(self) -> Iterator[tuple[np.ndarray, NetworkStep]]:
        network = self._network
        world = self._world
        device = self._network.device
        random = torch.Generator()
        rows = np.arange(world.worlds)
        state = network.blank_state(world.worlds)
        reset = torch.ones(len(rows), dtype=torch.bool, device=device)
        actions = None
        while len(rows):
            observed = tensors(world.observe(rows))
            raw = {name: each.to(device) * (name not in self._muted) for name, each in observed.items()}
            noise = torch.rand(len(rows), network.interface.noise_size, generator=random).to(device)
            greedy = torch.full_like(reset, self._greedy)
            unforced = torch.full_like(state["option"], -1)
            self.before = state, reset
            step = network(raw, state, reset, noise, greedy, unforced)
            yield rows, step

            if actions is None:
                actions = step.action.numpy(force=True).copy()
            actions[rows] = step.action.numpy(force=True)
            outcome: Outcome = world.advance(actions)
            self.scores.returns[rows] += outcome.reward[rows]
            self.scores.successes[rows] = outcome.success[rows]
            goes_on = np.flatnonzero(~(outcome.terminated | outcome.truncated)[rows])
            state = step.state
            if len(goes_on) < len(rows):
                state = {name: each[goes_on] for name, each in state.items()}
            rows = rows[goes_on]
            reset = torch.zeros_like(reset[: len(rows)])

    def finish(self) -> Scores:
        for _ in self:
            pass
        return self.scores
