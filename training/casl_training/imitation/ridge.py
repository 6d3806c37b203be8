"""Ridge regression from features to commands, in which every step can be predicted by a fit that never saw it."""

from __future__ import annotations

import numpy as np
import torch

FOLDS = 8


def components(features: np.ndarray, count: int) -> np.ndarray:
    """Return the directions, [feature, direction], along which centred features vary most."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return torch.svd_lowrank(torch.from_numpy(features), min(count, *features.shape), niter=1)[2].numpy()


def mode_shares(beliefs: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Return what each term counts for. The first is common to all modes, and each other is one mode's departure."""
    departures = beliefs - usual if len(usual) > 1 else beliefs[:, :0]
    return np.column_stack([np.ones(len(beliefs)), departures])


class FoldedRidge:
    """Keeps only each fold's moments, so its size does not grow with the steps."""

    def __init__(self) -> None:
        self._moments: dict[int, torch.Tensor] = {}
        self._terms = self._size = 0

    def add(self, fold: int, features: np.ndarray, shares: np.ndarray, targets: np.ndarray) -> None:
        """Each is [step, ...]. The model is the sum over terms of `share * features @ weights[term]`."""
        inputs = (shares[..., None] * features[:, None]).reshape(len(features), -1)
        self._terms, self._size = shares.shape[1], inputs.shape[1]
        both = torch.from_numpy(np.column_stack([inputs, targets]))
        self._moments[fold] = self._moments.get(fold, 0) + both[:, : self._size].T @ both

    def weights(self, ridge: float, without: int | None = None) -> np.ndarray:
        """Return [term, feature, target], as fitted to all but that fold."""
        return self._solved(ridge, without).unflatten(0, (self._terms, -1)).numpy()

    def gain(self, ridge: float) -> np.ndarray:
        """Return, for each target, the squared error that is removed from the steps that were not fitted to."""
        gains = []
        for fold, own in self._moments.items():
            gram, products = own.tensor_split([self._size], dim=1)
            weights = self._solved(ridge, fold)
            gains.append((weights * (2 * products - gram @ weights)).sum(dim=0).numpy())
        return np.sum(gains, axis=0)

    def _solved(self, ridge: float, without: int | None) -> torch.Tensor:
        total = torch.zeros_like(next(iter(self._moments.values())))
        for fold in self._moments.keys() - {without}:
            total += self._moments[fold]
        gram, products = total.tensor_split([self._size], dim=1)
        gram.diagonal().add_(ridge)
        return torch.cholesky_solve(products, torch.linalg.cholesky(gram))
