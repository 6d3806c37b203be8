"""Learns to hear the cues that were found, from anyone: a linear layer on the pretrained ears' features."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from casl_training.imitation.cues.remix import Remixer
from casl_training.imitation.features import shown
from casl_training.models.cues import GATE_CLASSES, NOTHING, blank_logits, nothing_classes
from casl_training.pretrained.frozen import FrozenEncoder
from casl_training.settings import CueSettings

RIDGE = 6e-3
ITERATIONS = 60
CHUNK = 256  # windows that are encoded together


class Example(NamedTuple):
    """One window to make."""

    clip: np.ndarray | None  # None for noise alone
    is_whole: bool  # otherwise the word may be cut off, and may then be taken for nothing
    allowed: np.ndarray  # for each logit, whether that class would be right
    weight: float


def fit_detector(ears: FrozenEncoder, remixer: Remixer, examples: Sequence[Example]) -> FrozenEncoder:
    """Return the ears, followed by the layer that gives the cues' logits."""
    chunks = []
    for start in shown(range(0, len(examples), CHUNK), "learning the words"):
        some = examples[start : start + CHUNK]
        windows = (
            remixer.uneven_noise() if each.clip is None else remixer.varied(each.clip, each.is_whole) for each in some
        )
        chunks.append(ears.encode_all(windows))
    features = torch.from_numpy(np.concatenate(chunks))
    allowed = torch.from_numpy(np.stack([each.allowed for each in examples]))
    is_cut = torch.tensor([not each.is_whole for each in examples])
    allowed[is_cut, NOTHING] = allowed[is_cut, GATE_CLASSES] = True
    weights = torch.tensor([each.weight for each in examples])

    # A muted microphone has features of zero, and must be taken for nothing.
    features = torch.cat([features, torch.zeros_like(features[:1])])
    modes = allowed.shape[1] - GATE_CLASSES - 1
    allowed = torch.cat([allowed, torch.from_numpy(nothing_classes(modes))[None]])
    weights = torch.cat([weights, weights.sum()[None] / 100])

    mean, spread = features.mean(dim=0), features.std(dim=0) + 1e-6
    matrix, bias = _logistic_regression((features - mean) / spread, allowed, weights / weights.sum())
    offset = (bias - mean / spread @ matrix).numpy() - blank_logits(modes)
    return ears.followed_by((matrix / spread[:, None]).numpy(), offset)


def deaf(ears: FrozenEncoder, cues: CueSettings) -> FrozenEncoder:
    """Return a detector that hears nothing, whatever the sound."""
    logits = len(blank_logits(cues.modes))
    return ears.followed_by(np.zeros((ears.width, logits)), np.zeros(logits))


def _logistic_regression(features: Tensor, allowed: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Fit the gate's softmax and the modes', each to put its weight among the classes that are allowed."""
    matrix = torch.zeros(features.shape[1], allowed.shape[1], requires_grad=True)
    bias = torch.zeros(allowed.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([matrix, bias], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = features @ matrix + bias
        total = RIDGE * matrix.square().sum()
        for start, stop in itertools.pairwise((0, GATE_CLASSES, allowed.shape[1])):
            log_chances = logits[:, start:stop].log_softmax(dim=1)
            total = total - weights @ log_chances.masked_fill(~allowed[:, start:stop], -torch.inf).logsumexp(dim=1)
        total.backward()
        return total

    optimiser.step(loss)
    return matrix.detach(), bias.detach()
