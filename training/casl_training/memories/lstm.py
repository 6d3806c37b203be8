"""The LSTM."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from casl_training.memory import Memory, State
from casl_training.settings import NetworkSettings


class Lstm(Memory):
    def __init__(self, inputs: int, settings: NetworkSettings) -> None:
        super().__init__(inputs, settings)
        width = self.width
        self.shapes |= {"cell": (width,)}
        self.gates = nn.Linear(inputs + width, 4 * width)  # input, forget, output, candidate
        for block in self.gates.weight.split([inputs, width], dim=1):
            block.detach().copy_(nn.init.orthogonal_(torch.empty_like(block), 1.5))
        nn.init.zeros_(self.gates.bias)

    def forward(self, fused: Tensor, state: State, place: Tensor | None = None) -> State:
        gates, candidate = self.gates(torch.cat([fused, state["hidden"]], dim=1)).split(3 * self.width, dim=1)
        admit, keep, show = gates.sigmoid().chunk(3, dim=1)
        cell = torch.addcmul(keep * state["cell"], admit, candidate.contiguous().tanh())
        return {"hidden": show * cell.tanh(), "cell": cell}

    def explain(self, fused: Tensor, without: Tensor, state: State, place: Tensor | None = None) -> dict[str, Tensor]:
        """Return the gate analysis of CASL's eqs. 13-15, for the input gate and then the forget gate.

        Each gate's mean is [batch, 2], and its shares are [batch, 2, sensors + hidden state + bias].
        """
        fused, hidden = fused[:, None], state["hidden"][:, None]
        inputs = torch.cat([fused, without, fused], dim=1)
        hiddens = torch.cat([hidden.expand(-1, without.shape[1] + 1, -1), torch.zeros_like(hidden)], dim=1)
        sums = self.gates(torch.cat([inputs, hiddens], dim=2))
        gates = torch.cat([sums, sums[:, :1] - self.gates.bias], dim=1)[..., : 2 * self.width].sigmoid()
        gates = gates.unflatten(2, (2, self.width))  # [batch, the whole and then each part left out, gate, cell]
        change = (gates[:, 1:] - gates[:, :1]).abs()
        shares = change / change.sum(dim=1, keepdim=True).clamp(min=1e-12)
        return {"gate_activations": gates[:, 0].mean(dim=2), "gate_shares": shares.mean(dim=3).transpose(1, 2)}


MEMORY = Lstm
