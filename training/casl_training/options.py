"""The option heads (CASL, eqs. 7-9), and the choice of an option and an action from them."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from casl_training.settings import NetworkSettings


class Heads(NamedTuple):
    values: Tensor  # Q(s, o): [..., option]
    terminations: Tensor  # beta(s, o): [..., option]
    logits: Tensor  # [..., option, action]
    state_value: Tensor  # V(s) under the epsilon-greedy choice of option: [...]

    def logits_under(self, option: Tensor) -> Tensor:
        return self.logits.gather(-2, option[..., None, None].expand_as(self.logits[..., :1, :])).squeeze(-2)


class Choice(NamedTuple):
    option: Tensor
    switched: Tensor  # the last option ended here, and a new one was drawn
    action: Tensor
    probabilities: Tensor


def pick(table: Tensor, index: Tensor) -> Tensor:
    """table[..., index], with one index per row."""
    return table.gather(-1, index[..., None]).squeeze(-1)


class Options(nn.Module):
    def __init__(self, actions: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.count, self.actions, self.epsilon = settings.options, actions, settings.option_epsilon
        self.heads = nn.Linear(settings.memory_width, self.count * (2 + actions))
        nn.init.orthogonal_(self.heads.weight, 0.05)
        nn.init.zeros_(self.heads.bias)
        # It is the value's error that teaches the network how sight and sound go together, while the policy still
        # guesses, so its weights are larger. Ten times larger again, its noise drowns a rare reward.
        self.heads.weight.detach()[: self.count] = nn.init.orthogonal_(torch.empty(1, settings.memory_width), 0.3)

    def forward(self, hidden: Tensor) -> Heads:
        values, ends, logits = self.heads(hidden).split([self.count, self.count, self.count * self.actions], dim=-1)
        state_value = (1 - self.epsilon) * values.amax(dim=-1) + self.epsilon * values.mean(dim=-1)
        return Heads(values, ends.sigmoid(), logits.unflatten(-1, (self.count, self.actions)), state_value)

    def choose(
        self, heads: Heads, last_option: Tensor, reset: Tensor, noise: Tensor, greedy: Tensor, forced_option: Tensor
    ) -> Choice:
        """`noise` is [batch, 3], uniform in [0, 1): for the termination, the option and the action."""
        end_noise, option_noise, action_noise = noise.unbind(dim=1)
        ends = pick(heads.terminations, last_option) > torch.where(greedy, 0.5, end_noise)
        # Below epsilon the noise is itself uniform, so it can also say which option to explore.
        explored = (option_noise * (self.count / max(self.epsilon, 1e-9))).long().clamp(max=self.count - 1)
        drawn = torch.where(~greedy & (option_noise < self.epsilon), explored, heads.values.argmax(dim=1))
        option = torch.where(forced_option >= 0, forced_option, torch.where(ends | reset, drawn, last_option))
        probabilities = heads.logits_under(option).softmax(dim=1)
        sampled = (probabilities.cumsum(dim=1)[:, :-1] <= action_noise[:, None]).sum(dim=1)
        action = torch.where(greedy, probabilities.argmax(dim=1), sampled)
        return Choice(option, ends & ~reset & (self.count > 1), action, probabilities)
