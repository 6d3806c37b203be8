"""Behaviour cloning: the training loop on recorded demonstrations, keeping the epoch that does best in validation."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import Any

from casl_training.checkpoint import Checkpoint
from casl_training.imitation import metrics
from casl_training.imitation.playback import Playback
from casl_training.imitation.splits import Splits
from casl_training.keepers import KeepBest
from casl_training.progress import Progress
from casl_training.settings import MachineSettings
from casl_training.train import learn, publish

MOST_VALIDATIONS = 20


def clone_behaviour(
    splits: Splits,
    progress: Progress,
    folder: Path,
    machine: MachineSettings,
    resumed: Checkpoint | None = None,
    init: Checkpoint | None = None,
) -> dict[str, Any]:
    """Learn, export and score. The checkpoint is always the best epoch's, and --resume goes on from there."""
    interface, total = splits.interface, progress.settings.steps
    epochs_between_validations = math.ceil(total / splits.epoch_steps / MOST_VALIDATIONS)
    keeper = KeepBest(partial(metrics.validation_score, splits=splits), epochs_between_validations * splits.epoch_steps)
    make = partial(Playback, interface, splits.training, practice=True)
    progress, trainer = learn(progress, folder, machine, resumed, init, make=make, keeper=keeper)

    best = Checkpoint.read(folder)
    network = trainer.learner.network
    best.lend_weights(network)
    world = Playback(interface, splits.validation, 1, 0, practice=False)
    result = publish(best, trainer.machine, world, timing=splits.timing)
    held_out, findings = metrics.examine(network, splits)
    return result | {
        "interrupted": trainer.steps < total,
        "epochs": round(trainer.steps / splits.epoch_steps, 1),
        "best_epoch": round(progress.steps / splits.epoch_steps, 1),
        "steps_in_an_epoch": splits.epoch_steps,
        "steps_with_faults": splits.dataset.steps_with_faults,
        "held_out": held_out,
        "findings": findings,
        "ok": not findings,
    }
