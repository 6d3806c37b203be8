"""Play one episode in each of a simulator's worlds, without learning."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import torch

from casl_runtime.sim.base import Outcome, Simulator
from casl_training.network import Network, Step
from casl_training.rollout import tensors


class Scores(NamedTuple):
    returns: np.ndarray
    successes: np.ndarray


class Trial:
    """Iterating gives each step, with the rows still playing, before the worlds take it. Then `scores` is whole."""

    def __init__(self, network: Network, world: Simulator, greedy: bool = False, muted: Collection[str] = ()) -> None:
        self._network, self._world, self._greedy, self._muted = network, world, greedy, muted
        self.scores = Scores(np.zeros(world.worlds), np.zeros(world.worlds, bool))

    @torch.inference_mode()
    def __iter__(self) -> Iterator[tuple[np.ndarray, Step]]:
        network, world, device = self._network, self._world, self._network.device
        rows, state, random = np.arange(world.worlds), network.blank_state(world.worlds), torch.Generator()
        reset, actions = torch.ones(len(rows), dtype=torch.bool, device=device), None
        while len(rows):
            raw = {
                name: each.to(device) * (name not in self._muted) for name, each in tensors(world.observe(rows)).items()
            }
            noise = torch.rand(len(rows), network.interface.noise_size, generator=random).to(device)
            greedy, unforced = torch.full_like(reset, self._greedy), torch.full_like(state["option"], -1)
            self.before = state, reset
            yield rows, (step := network(raw, state, reset, noise, greedy, unforced))
            actions = step.action.numpy(force=True).copy() if actions is None else actions
            actions[rows] = step.action.numpy(force=True)
            outcome: Outcome = world.advance(actions)
            self.scores.returns[rows] += outcome.reward[rows]
            self.scores.successes[rows] = outcome.success[rows]
            goes_on = np.flatnonzero(~(outcome.terminated | outcome.truncated)[rows])
            state = (
                step.state if len(goes_on) == len(rows) else {name: each[goes_on] for name, each in step.state.items()}
            )
            rows, reset = rows[goes_on], torch.zeros_like(reset[: len(goes_on)])

    def finish(self) -> Scores:
        for _ in self:
            pass
        return self.scores
