"""The option heads (CASL, eqs. 7-9), and the choice of an option and an action from them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from casl_runtime.policy.actions import Actions, ContinuousActions
from casl_training.settings import NetworkSettings

# A continuous action is one choice among this many even levels for each of its parts. Unlike a Gaussian, that can be
# torn between left and right without going straight on, and can stand exactly still.
LEVELS = 21
FAINT = 0.1  # of the likeliest level's chance. Neighbours with less do not move a greedy value off that level
MOSTLY = {"mean": 2 / 3, "expected": 0.85}  # the chance of the middle level, from which a greedy value is exactly that
NEVER = -1e4  # a logit whose probability is exactly zero


class Heads(NamedTuple):
    values: Tensor  # Q(s, o): [..., option]
    terminations: Tensor  # beta(s, o): [..., option]
    logits: Tensor  # [..., option, action], or for continuous actions [..., option, part, level]
    state_value: Tensor  # V(s) under the epsilon-greedy choice of option: [...]

    def logits_under(self, option: Tensor) -> Tensor:
        axis, logits = option.dim(), self.logits
        index = option.reshape(*option.shape, *[1] * (logits.dim() - axis)).expand_as(logits.narrow(axis, 0, 1))
        return logits.gather(axis, index).squeeze(axis)


class Choice(NamedTuple):
    option: Tensor
    switched: Tensor  # the last option ended here, and a new one was drawn
    action: Tensor  # its index, or the level of each part
    probabilities: Tensor


def pick(table: Tensor, index: Tensor) -> Tensor:
    """Return table[..., index], with one index per row."""
    return table.gather(-1, index[..., None]).squeeze(-1)


class Options(nn.Module):
    """The linear heads that give each option's value, termination and policy."""

    middle: Tensor
    spacing: Tensor
    still: Tensor  # the action that gives the safe command, as probabilities. Only with cues

    def __init__(self, actions: Actions, settings: NetworkSettings) -> None:
        super().__init__()
        self._has_cues = settings.found_cues is not None
        self.count = 1 + settings.found_cues.modes if settings.found_cues else settings.options
        self.epsilon = settings.option_epsilon
        self.is_continuous = isinstance(actions, ContinuousActions)
        self._greedy_value = settings.greedy_value
        self.shape = torch.Size((*actions.shape, LEVELS if self.is_continuous else len(actions.names)))
        if isinstance(actions, ContinuousActions):
            low, high = torch.tensor([actions.low, actions.high])
            self.register_buffer("middle", (low + high) / 2, persistent=False)
            self.register_buffer("spacing", (high - low) / (LEVELS - 1), persistent=False)
        self.heads = nn.Linear(settings.memory_width, self.count * (2 + self.shape.numel()))
        nn.init.orthogonal_(self.heads.weight, 0.05)
        nn.init.zeros_(self.heads.bias)
        # It is the value's error that teaches the network how sight and sound go together, while the policy still
        # guesses, so its weights are larger. Ten times larger again, its noise drowns a rare reward.
        self.heads.weight.detach()[: self.count] = nn.init.orthogonal_(torch.empty(1, settings.memory_width), 0.3)
        if self._has_cues:
            self.register_buffer("still", self.standing_still(actions), persistent=False)

    def forward(self, hidden: Tensor) -> Heads:
        values, ends, logits = self.heads(hidden).split(
            [self.count, self.count, self.count * self.shape.numel()], dim=-1
        )
        state_value = (1 - self.epsilon) * values.amax(dim=-1) + self.epsilon * values.mean(dim=-1)
        logits = logits.unflatten(-1, (self.count, *self.shape))
        if self._has_cues:  # the first option waits, whatever has been learned
            is_first = (torch.arange(self.count, device=logits.device) == 0).reshape(-1, *[1] * len(self.shape))
            logits = torch.where(is_first, NEVER * (1 - self.still), logits)
        return Heads(values, ends.sigmoid(), logits, state_value)

    def standing_still(self, actions: Actions) -> Tensor:
        """Return the action that gives the safe command, as probabilities."""
        (action,) = actions.from_commands(np.array([actions.actuator.safe_command(None)]))
        return self.shares(torch.tensor(action, dtype=torch.float32, device=self.heads.weight.device))

    def is_still(self, choice: Choice) -> Tensor:
        return (choice.action == self.still.argmax(dim=-1)).reshape(len(choice.action), -1).all(dim=1)

    def choose(
        self, heads: Heads, last_option: Tensor, reset: Tensor, noise: Tensor, greedy: Tensor, forced_option: Tensor
    ) -> Choice:
        """`noise` is uniform in [0, 1). Its columns are for the termination, the option and each part of the action."""
        end_noise, option_noise = noise[:, 0], noise[:, 1]
        action_noise = noise[:, 2:].reshape(-1, *self.shape[:-1], 1)
        ends = pick(heads.terminations, last_option) > torch.where(greedy, 0.5, end_noise)
        # Below epsilon the noise is itself uniform, so it can also say which option to explore.
        explored = (option_noise * (self.count / max(self.epsilon, 1e-9))).long().clamp(max=self.count - 1)
        drawn = torch.where(~greedy & (option_noise < self.epsilon), explored, heads.values.argmax(dim=1))
        option = torch.where(forced_option >= 0, forced_option, torch.where(ends | reset, drawn, last_option))
        probabilities = heads.logits_under(option).softmax(dim=-1)
        sampled = (probabilities.cumsum(dim=-1)[..., :-1] <= action_noise).sum(dim=-1)
        action = torch.where(greedy[:, None] if self.is_continuous else greedy, probabilities.argmax(dim=-1), sampled)
        return Choice(option, ends & ~reset & (self.count > 1), action, probabilities)

    def acted(self, choice: Choice, greedy: Tensor) -> Tensor:
        """Return the action as a task takes it. A greedy continuous one is a mean of its level and those beside it."""
        if not self.is_continuous:
            return choice.action
        if self._greedy_value != "likeliest":
            steps = torch.where(greedy[:, None], self._mean_steps(choice), choice.action - LEVELS // 2)
            return self.middle + steps * self.spacing
        offsets = torch.arange(LEVELS, device=greedy.device) - choice.action[..., None]
        floor = FAINT * pick(choice.probabilities, choice.action)[..., None]
        near = (choice.probabilities - floor).relu() * (offsets.abs() <= 1)
        shift = (near * offsets).sum(dim=-1) / near.sum(dim=-1) * greedy[:, None]
        return self.middle + (choice.action - LEVELS // 2 + shift) * self.spacing

    def _mean_steps(self, choice: Choice) -> Tensor:
        """Return the mean level, counted from the middle: for `mean`, without the less likely of left and right.

        It is exactly the middle if that is the likeliest level of every part, or is MOSTLY so for this one.
        """
        steps = torch.arange(LEVELS, device=choice.action.device, dtype=choice.probabilities.dtype) - LEVELS // 2
        kept = choice.probabilities
        if self._greedy_value == "mean":
            lean = (kept * steps.sign()).sum(dim=-1, keepdim=True)
            kept = kept * (steps * lean >= 0)
        mean = (kept * steps).sum(dim=-1) / kept.sum(dim=-1)
        is_moving = (choice.action - LEVELS // 2).abs().sum(dim=-1, keepdim=True) > 0
        return mean * (is_moving & (choice.probabilities[..., LEVELS // 2] < MOSTLY[self._greedy_value]))

    def shares(self, actions: Tensor) -> Tensor:
        """Return actions as probabilities. A value is split between the two levels round it, and a NaN gets none."""
        if self.is_continuous:
            actions = ((actions - self.middle) / self.spacing + LEVELS // 2).clamp(0, LEVELS - 1)
        levels = torch.arange(self.shape[-1], device=actions.device)
        distances = (levels - actions[..., None]).abs()
        return (1 - distances).relu().nan_to_num()

    def log_prob(self, probabilities: Tensor, action: Tensor) -> Tensor:
        each = pick(probabilities, action).clamp(min=1e-12).log()
        return each.sum(dim=-1) if self.is_continuous else each
