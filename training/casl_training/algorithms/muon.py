"""Muon (Jordan et al., 2024): momentum with its singular values evened out, for the weights of hidden layers."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
ADAM_STEP_SIZE = 0.2  # the usual root mean square of Adam's update, for a learning rate of 1
BLOCK_ROWS = 128  # orthogonalised together. The cost grows as the cube of this
# Each triple is a quintic that raises small singular values steeply and keeps the rest near 1.
POLYNOMIALS = ((3.4445, -4.7750, 2.0315),) * 4


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return about U V^T, for the matrix U S V^T. The Newton-Schulz steps use the Gram matrix of its short side."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    gram = matrix @ matrix.T
    # No less than the largest singular value, squared. Below the floor, the norm's own squares could round to 0.
    size = torch.linalg.matrix_norm(gram).clamp(min=1e-16)
    gram, whole = gram / size, None
    for index, (a, b, c) in enumerate(POLYNOMIALS):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        whole = factor * size.rsqrt() if whole is None else factor @ whole
        if index < len(POLYNOMIALS) - 1:
            gram = factor @ gram @ factor
    assert whole is not None
    return whole @ matrix


class Muon(torch.optim.Optimizer):
    """The optimiser. PyTorch's own takes no convolutions, and works in bfloat16, which many CPUs only emulate."""

    def __init__(self, weights: Iterable[Tensor], learning_rate: Tensor) -> None:
        super().__init__(weights, {"lr": learning_rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
            # Scaled to the size of a typical Adam step, so that one learning rate serves both.
            for rows, block in zip(weight.split(BLOCK_ROWS), ahead.split(BLOCK_ROWS), strict=True):
                rows.addcmul_(
                    orthogonalised(block).reshape(rows.shape),
                    group["lr"],
                    value=-ADAM_STEP_SIZE * max(block.shape) ** 0.5,
                )
