"""Attention and the LSTM over a whole rollout, as one autograd node, for the CPU.

Step by step, PyTorch spends four fifths of this on dispatch and bookkeeping. So the loop is NumPy, its backward pass is
written out, and all that need not wait for the step before is done for every step at once. Their own modules remain
the definition: rollouts, export and GPUs run those, and a test holds this to them in outputs and gradients.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from casl_training.attention import Attention
from casl_training.memories.lstm import Lstm
from casl_training.memory import State


def unroll(attention: Attention, lstm: Lstm, senses: Tensor, state: State, resets: Tensor) -> tuple[Tensor, Tensor]:
    """[time, batch, ...] senses and resets -> each step's hidden state and attention."""
    weight = lstm.gates.weight
    if attention.sums:  # a sum of sensors is their concatenation, with the same weights for each
        weight = torch.cat([*[weight[:, : attention.width]] * attention.sensors, weight[:, attention.width :]], dim=1)
    scoring = attention.score.parameters() if attention.score else ()
    given = (attention.spans, ~resets[..., None], state["hidden"], state["cell"])
    return _Recurrence.apply(*given, senses, weight, lstm.gates.bias, *scoring)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        spans, goes_on, hidden, cell, senses, weight, bias, *scoring = (tensor.detach().numpy() for tensor in tensors)
        (steps, batch, features), width, goes_on = senses.shape, hidden.shape[1], goes_on.astype(senses.dtype)

        def each_step(*shape: int) -> np.ndarray:
            return np.empty((steps, batch, *shape), senses.dtype)

        inputs, gates, attention = each_step(features + width), each_step(4 * width), each_step(len(spans))
        weighted, last_hiddens = inputs[..., :features], inputs[..., features:]
        last_cells, squashed_cells, hiddens = each_step(width), each_step(width), each_step(width)
        # sigmoid(x) = (1 + tanh(x / 2)) / 2, so one tanh serves all four gates.
        halves = np.repeat(np.array([0.5, 0.5, 0.5, 1], senses.dtype), width)
        halved, halved_bias, lift = np.ascontiguousarray(weight.T) * halves, bias * halves, 1 - halves
        admit, keep, show, candidate = np.split(gates, 4, axis=2)
        if scoring:
            first, first_bias, second, second_bias = scoring
            scores = _product(senses, first[:, :features].T) + first_bias
            from_hidden = np.ascontiguousarray(first[:, features:].T)
        else:
            attention[:], weighted[:], scores = 1 / len(spans), senses / len(spans), None
        for t in range(steps):
            np.multiply(hidden, goes_on[t], last_hiddens[t])
            if scores is not None:
                logits = np.tanh(scores[t] + last_hiddens[t] @ from_hidden, scores[t]) @ second.T + second_bias
                np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True), attention[t])
                np.multiply(senses[t], attention[t] @ spans, weighted[t])
            np.add(np.tanh(inputs[t] @ halved + halved_bias) * halves, lift, gates[t])
            cell = np.multiply(cell, goes_on[t], last_cells[t]) * keep[t] + admit[t] * candidate[t]
            hidden = np.multiply(show[t], np.tanh(cell, squashed_cells[t]), hiddens[t])
        ctx.given = spans, goes_on, senses, weight, scoring
        ctx.worked = inputs, gates, attention.copy(), scores, last_cells, squashed_cells
        return torch.from_numpy(hiddens), torch.from_numpy(attention)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """d_x is the gradient of the loss by x."""
        d_hiddens, d_attention = (gradient.numpy() for gradient in gradients)
        spans, goes_on, senses, weight, scoring = ctx.given
        inputs, gates, attention, scores, last_cells, squashed_cells = ctx.worked
        (steps, batch, features), (admit, keep, show, candidate) = senses.shape, np.split(gates, 4, axis=2)
        # Each gate's slope first. The loop multiplies it by d_cell or, for the output gate, by d_hidden.
        d_gates = gates * (1 - gates)
        by_gate = d_gates.reshape(steps, batch, 4, -1)
        for gate, factor in enumerate((candidate, last_cells, squashed_cells)):
            by_gate[:, :, gate] *= factor
        by_gate[:, :, 3] = admit * (1 - candidate * candidate)
        into_cell, into_last_cell = show * (1 - squashed_cells * squashed_cells), keep * goes_on
        d_inputs, d_logits = np.empty_like(inputs), np.empty_like(attention)
        d_weighted, d_last_hiddens = d_inputs[..., :features], d_inputs[..., features:]
        if scoring:
            first, _, second, _ = scoring
            d_scores, to_hidden = 1 - scores * scores, np.ascontiguousarray(first[:, features:])
        d_hidden = d_cell = np.zeros_like(d_hiddens[0])
        for t in reversed(range(steps)):
            d_hidden = d_hidden + d_hiddens[t]
            d_cell = d_cell + d_hidden * into_cell[t]
            d_gates[t] *= np.concatenate([d_cell, d_cell, d_hidden, d_cell], axis=1)
            np.matmul(d_gates[t], weight, d_inputs[t])
            d_hidden = d_last_hiddens[t]
            if scoring:
                pull = attention[t] * ((d_weighted[t] * senses[t]) @ spans.T + d_attention[t])
                d_scores[t] *= np.subtract(pull, attention[t] * pull.sum(axis=1, keepdims=True), d_logits[t]) @ second
                d_hidden = d_hidden + d_scores[t] @ to_hidden
            d_hidden, d_cell = d_hidden * goes_on[t], d_cell * into_last_cell[t]
        d_senses, d_layers = d_weighted * _product(attention, spans), _of_linear(d_gates, inputs)
        if scoring:
            d_senses += _product(d_scores, first[:, :features])
            d_layers += _of_linear(d_scores, np.concatenate([senses, inputs[..., features:]], axis=2))
            d_layers += _of_linear(d_logits, scores)
        return None, None, None, None, *map(torch.from_numpy, (d_senses, *d_layers))


def _product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows @ matrix as one product, which NumPy would take step by step."""
    return (rows.reshape(-1, rows.shape[-1]) @ matrix).reshape(*rows.shape[:-1], -1)


def _of_linear(d_outputs: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
    """The gradients of a linear layer's weight and bias, summed over time and batch."""
    d_outputs = d_outputs.reshape(-1, d_outputs.shape[-1])
    return [d_outputs.T @ inputs.reshape(len(d_outputs), -1), d_outputs.sum(axis=0)]
