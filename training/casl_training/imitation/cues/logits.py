"""A sensor of cues, as columns: what the detector makes of each step, or the option that the driver was in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from casl_training.imitation.columns import Column
from casl_training.imitation.cues.finding import Listener
from casl_training.imitation.cues.modes import latched
from casl_training.imitation.dataset import Demonstration
from casl_training.models.cues import BLANK_LOGIT, GATE_CLASSES, GO, blank_logits
from casl_training.pretrained.frozen import FrozenEncoder
from casl_training.settings import CueSettings

CERTAIN = 3 * BLANK_LOGIT
CHUNK_STEPS = 64


@dataclass(frozen=True, eq=False)
class Detected(Column):
    """Each chunk is worked out when it is first read. At the steps in `under_way`, "go" is taken to have been said."""

    sound: Column
    steps: int
    detector: FrozenEncoder
    under_way: Sequence[int] = ()
    _chunks: dict[int, np.ndarray] = field(default_factory=dict)
    changes_at_rest = True

    def read(self, start: int, stop: int) -> np.ndarray:
        firsts = range(start // CHUNK_STEPS * CHUNK_STEPS, stop, CHUNK_STEPS)
        for first in firsts:
            if first not in self._chunks:
                windows = self.sound.read(first, min(first + CHUNK_STEPS, self.steps))
                self._chunks[first] = self.detector.encode_all(windows)
        logits = np.concatenate([self._chunks[first] for first in firsts])[start - firsts[0] :][: stop - start]
        logits[np.isin(np.arange(start, stop), self.under_way), GO] = logits.max() + CERTAIN
        return logits


@dataclass(frozen=True, eq=False)
class Told(Column):
    """Says "go" and the mode at every step, so that practice can begin anywhere."""

    first_step: int
    modes: np.ndarray  # at each step from that one
    width: int

    def read(self, start: int, stop: int) -> np.ndarray:
        logits = np.zeros((stop - start, self.width), np.float32)
        modes = self.modes[start - self.first_step : stop - self.first_step]
        logits[:, GO] = logits[np.arange(len(logits)), GATE_CLASSES + 1 + modes] = CERTAIN
        return logits


def modes_of(demonstration: Demonstration, cues: CueSettings | None) -> np.ndarray:
    """Return the mode that each step is told."""
    if not cues:
        return np.zeros(demonstration.length, int)
    return demonstration.read(cues.sensor)[:, GATE_CLASSES + 1 :].argmax(axis=1)


def told(listener: Listener, detector: FrozenEncoder) -> list[Demonstration]:
    """Return the listener's demonstrations, with the modes that their events put the driver in."""
    logits = listener.heard_by(detector) + blank_logits(detector.width - GATE_CLASSES - 1)
    mode_classes = logits[:, GATE_CLASSES:].argmax(axis=1)
    places, steps = np.array([(each.demonstration, each.step) for each in listener.events]).reshape(-1, 2).T
    found = []
    for index, demonstration in enumerate(listener.demonstrations):
        segments = np.searchsorted(steps[places == index], np.arange(demonstration.length))
        modes = latched(mode_classes[places == index])[segments]
        found.append(demonstration.replaced(listener.sensor.name, Told(demonstration.start, modes, detector.width)))
    return found
