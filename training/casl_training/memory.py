"""Recurrent memory. Its state is a dict of tensors that start as zeros, with its output under "hidden"."""

from __future__ import annotations

import torch
from torch import Tensor, nn

State = dict[str, Tensor]


class FeedForward(nn.Module):
    """No memory at all: a dense layer in its place."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, width)
        nn.init.orthogonal_(self.dense.weight, 0.5)  # for outputs about as large as the LSTM's
        nn.init.zeros_(self.dense.bias)

    def blank(self, batch: int) -> State:
        return {"hidden": self.dense.weight.new_zeros(batch, self.dense.out_features)}

    def forward(self, fused: Tensor, state: State) -> State:
        return {"hidden": self.dense(fused).relu()}


class Lstm(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.gates = nn.Linear(inputs + width, 4 * width)  # input, forget, output, candidate
        for block in self.gates.weight.split([inputs, width], dim=1):
            block.detach().copy_(nn.init.orthogonal_(torch.empty_like(block), 1.5))
        nn.init.zeros_(self.gates.bias)

    def blank(self, batch: int) -> State:
        return {name: self.gates.weight.new_zeros(batch, self.width) for name in ("hidden", "cell")}

    def forward(self, fused: Tensor, state: State) -> State:
        gates, candidate = self.gates(torch.cat([fused, state["hidden"]], dim=1)).split(3 * self.width, dim=1)
        admit, keep, show = gates.sigmoid().chunk(3, dim=1)
        cell = torch.addcmul(keep * state["cell"], admit, candidate.contiguous().tanh())
        return {"hidden": show * cell.tanh(), "cell": cell}

    def explain(self, fused: Tensor, without: Tensor, state: State) -> tuple[Tensor, Tensor]:
        """The gate analysis of CASL's eqs. 13-15, for the input gate and then the forget gate.

        `without` is [batch, sensor, inputs]: what `fused` would be with each sensor left out.
        Returns each gate's mean [batch, 2] and its shares [batch, 2, sensors + hidden state + bias].
        """
        fused, hidden = fused[:, None], state["hidden"][:, None]
        inputs = torch.cat([fused, without, fused], dim=1)
        hiddens = torch.cat([hidden.expand(-1, without.shape[1] + 1, -1), torch.zeros_like(hidden)], dim=1)
        sums = self.gates(torch.cat([inputs, hiddens], dim=2))
        gates = torch.cat([sums, sums[:, :1] - self.gates.bias], dim=1)[..., : 2 * self.width].sigmoid()
        gates = gates.unflatten(2, (2, self.width))  # [batch, the whole and then each part left out, gate, cell]
        change = (gates[:, 1:] - gates[:, :1]).abs()
        shares = change / change.sum(dim=1, keepdim=True).clamp(min=1e-12)
        return gates[:, 0].mean(dim=2), shares.mean(dim=3).transpose(1, 2)
