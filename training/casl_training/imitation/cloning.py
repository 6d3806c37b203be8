"""Behaviour cloning: the training loop on recorded demonstrations."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import Any

from casl_training.checkpoint import Checkpoint
from casl_training.imitation import metrics
from casl_training.imitation.playback import CLIP_STEPS, Playback
from casl_training.imitation.preparation import Prepared
from casl_training.imitation.splits import Splits
from casl_training.keepers import KeepBest, KeepScored
from casl_training.progress import Progress
from casl_training.settings import MachineSettings
from casl_training.train import learn, publish

MOST_VALIDATIONS = 20
CURVE_POINTS = 5  # when no epoch is chosen by them
SAMPLED_CLIPS = 32  # of the training steps, on which those are scored


def clone_behaviour(
    splits: Splits,
    prepared: Prepared,
    progress: Progress,
    folder: Path,
    machine: MachineSettings,
    resumed: Checkpoint | None = None,
    init: Checkpoint | None = None,
) -> dict[str, Any]:
    """Learn, export and score. If steps were set aside to choose the epoch by, the checkpoint is the best epoch's."""
    total, epoch_steps = progress.settings.steps, prepared.epoch_steps
    score = partial(metrics.mean_r2, prepared=prepared)
    keeper: KeepScored
    if prepared.validation:
        epochs_between_validations = math.ceil(total / epoch_steps / MOST_VALIDATIONS)
        keeper = KeepBest(partial(score, steps=prepared.validation), epochs_between_validations * epoch_steps)
    else:
        pieces = [
            each.part(at, at + CLIP_STEPS) for each in prepared.training for at in range(0, each.length, CLIP_STEPS)
        ]
        pieces = [each for each in pieces if each.is_known.any()]
        sample = pieces[:: math.ceil(len(pieces) / SAMPLED_CLIPS)]
        keeper = KeepScored(partial(score, steps=sample), math.ceil(total / CURVE_POINTS))
    if prepared.senses.encoders and machine.workers is None:  # a worker would take longer to start than it saves
        machine = machine.model_copy(update={"workers": 0})
    clips = not prepared.remembers_sound
    make = partial(Playback, prepared.interface, prepared.training, practice=True, clips=clips)
    progress, trainer = learn(
        progress, folder, machine, resumed, init, make=make, keeper=keeper, senses=prepared.senses
    )

    best = Checkpoint.read(folder)
    network = trainer.learner.network
    best.lend_weights(network)
    world = Playback(splits.interface, splits.validation or splits.training, 1, 0, practice=False)
    result = publish(best, trainer.machine, world, timing=splits.timing)
    held_out, findings = metrics.examine(network, prepared)
    return result | {
        "interrupted": trainer.steps < total,
        "epochs": round(trainer.steps / epoch_steps, 1),
        "best_epoch": round(progress.steps / epoch_steps, 1),
        "steps_in_an_epoch": epoch_steps,
        "steps_with_faults": splits.dataset.steps_with_faults,
        "held_out": held_out,
        "findings": findings,
        "ok": not findings,
    }
