"""Options that words choose: a word ends one option and starts another, and between words the option holds.

Option 0 waits, and always gives the safe command. Each of the others is one way to drive, called a mode.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from casl_training.memory import State
from casl_training.settings import CueSettings

WAITING = 0
NOTHING, GO, STOP = range(3)  # the gate's classes. The modes' are NOTHING and then one for each
GATE_CLASSES = 3
# A cue counts when its probability, averaged over two steps, is above this. A mode that is named by mistake seldom
# matters, since it is named again before the next fork.
GATE_CHANCE, MODE_CHANCE = 0.5, 0.25
BLANK_LOGIT = 20.0
ARRIVED_S = 2.0  # with a word to go and none to stop, a policy that has stood for so long waits for the word again


class Latch(nn.Module):
    """Takes a cue detector's logits: the gate's classes, and then the modes'."""

    blank: Tensor

    def __init__(self, cues: CueSettings, rate_hz: float) -> None:
        super().__init__()
        self.cues = cues
        self.shapes = {"cue_heard": (GATE_CLASSES + 1 + cues.modes,), "cue_mode": (cues.modes,), "cue_stood": (1,)}
        self.register_buffer("blank", torch.from_numpy(blank_logits(cues.modes)), persistent=False)
        self._arrived_steps = ARRIVED_S * rate_hz

    def forward(self, logits: Tensor, state: State, reset: Tensor) -> tuple[Tensor, Tensor, State]:
        """Return the option, the probability that a cue is being heard, and the next state but for `cue_stood`."""
        cues = self.cues
        gate_logits, mode_logits = (logits + self.blank).tensor_split([GATE_CLASSES], dim=1)
        now = torch.cat([gate_logits.softmax(dim=1), mode_logits.softmax(dim=1)], dim=1)
        heard = (now + torch.where(reset[:, None], now, state["cue_heard"])) / 2
        gate, named = heard[:, :GATE_CLASSES], heard[:, GATE_CLASSES + 1 :]

        is_driving = state["option"] != WAITING
        is_driving = is_driving | (gate[:, GO] > GATE_CHANCE) if cues.go else is_driving | reset
        if cues.stop:
            is_driving = is_driving & (gate[:, STOP] <= GATE_CHANCE)
        elif cues.go:
            is_driving = is_driving & (state["cue_stood"][:, 0] < self._arrived_steps)
        is_named = named.amax(dim=1) > MODE_CHANCE
        mode = torch.where(is_named, named.argmax(dim=1), state["cue_mode"].argmax(dim=1))

        alertness = 1 - gate[:, NOTHING] * heard[:, GATE_CLASSES]
        after = {"cue_heard": now, "cue_mode": functional.one_hot(mode, cues.modes).to(now.dtype)}
        return (1 + mode) * is_driving, alertness, after

    def stood(self, state: State, option: Tensor, is_still: Tensor) -> State:
        """Count the steps for which a driving option has chosen to stand."""
        return {"cue_stood": (state["cue_stood"] + 1) * (is_still & (option != WAITING))[:, None]}


def nothing_classes(modes: int) -> np.ndarray:
    """Mark, among a detector's logits, the gate's class of nothing and the modes'."""
    return np.isin(np.arange(GATE_CLASSES + 1 + modes), (NOTHING, GATE_CLASSES + NOTHING))


def blank_logits(modes: int) -> np.ndarray:
    """Return what is added to a detector's output, so that a blank one, of zeros, surely means nothing."""
    return np.float32(BLANK_LOGIT) * nothing_classes(modes)
