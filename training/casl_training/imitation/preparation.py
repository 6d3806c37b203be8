"""Splits as the network is given them: with features in place of readings, cues found, and idle steps left out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.audio import AudioSensor
from casl_training.checkpoint import Checkpoint
from casl_training.imitation import features
from casl_training.imitation.columns import Column, Snapshots
from casl_training.imitation.cues.detector import deaf
from casl_training.imitation.cues.finding import Listener, find_cues, learn_to_hear
from casl_training.imitation.cues.logits import Detected, modes_of, told
from casl_training.imitation.dataset import Demonstration
from casl_training.imitation.readout import Readout, fit_readout, in_folds
from casl_training.imitation.rests import IdleSteps, find_rests, without
from casl_training.imitation.splits import Splits, known_commands
from casl_training.pretrained.senses import Senses
from casl_training.settings import CueSettings, Settings
from casl_training.train import senses_for

# Unless told: with encoders that learn, and with pretrained ones.
EPOCHS, LEAST_STEPS = 10, 150_000
PRETRAINED_EPOCHS, PRETRAINED_LEAST_STEPS = 16, 25_000
NO_CUES = "no sound was found to start, stop or steer the driver, so the policy ignores the microphone"


@dataclass(frozen=True)
class Prepared:
    senses: Senses
    cues: CueSettings | None
    training: list[Demonstration]
    validation: list[Demonstration]
    held_out: list[Demonstration]
    uncut: tuple[list[Demonstration], list[Demonstration]]  # held out and the rest, with every rest and its real sound
    remembers_sound: bool  # a microphone feeds the memory, so a demonstration must be played from its start
    summary: dict[str, Any]

    @property
    def interface(self) -> Interface:
        return self.senses.perceived

    @property
    def epoch_steps(self) -> int:
        return sum(demonstration.length for demonstration in self.training)

    def steps(self, epochs: int | None) -> int:
        if epochs:
            return epochs * self.epoch_steps
        usual, least = (PRETRAINED_EPOCHS, PRETRAINED_LEAST_STEPS) if self.senses.encoders else (EPOCHS, LEAST_STEPS)
        return max(usual * self.epoch_steps, least)


def prepare_for_network(splits: Splits, settings: Settings, earlier: Checkpoint | None, is_resumed: bool) -> Prepared:
    """`earlier` is the run that this one starts from or resumes."""
    network = settings.network
    interface = splits.interface.model_copy(update={"sensors": splits.interface.some(network.sensors)})
    senses = senses_for(interface, network, earlier) if network.is_pretrained else Senses(interface)
    # An earlier network keeps the use that it has for its microphone.
    wants_cues = earlier.progress.settings.network.found_cues is not None if earlier else network.cues
    microphone = _first_with_ears(senses) if wants_cues else None
    parts = [splits.training, splits.validation, splits.held_out]
    encoded = [name for name in senses.encoders if not microphone or name != microphone.name]
    read_out = [name for name in encoded if network.readout and not interface.by_name[name].is_stream]
    for name in encoded:
        encoder = senses.encoders[name].without_last_layer() if earlier and name in read_out else senses.encoders[name]
        columns = features.encoded(name, encoder, parts[0], parts[1] + parts[2])
        parts = [_replaced(part, name, columns) for part in parts]
    top_speeds = abs(known_commands(splits.training)).max(axis=0)
    training, validation, held_out = parts
    prepared = Prepared(senses, None, training, validation, held_out, (held_out, training + validation), False, {})
    if microphone:
        prepared = _with_cues(prepared, microphone, top_speeds, settings, earlier, is_resumed)

    remembered = [each for each in interface.sensors if each != microphone]
    if any(sensor.changes_at_rest for sensor in remembered):  # what the driver waited for may be in the sound
        prepared = replace(prepared, remembers_sound=True)
    else:
        prepared = _without_idle_steps(prepared, [sensor.name for sensor in remembered], top_speeds)
    for name in read_out:
        prepared = _with_readout(prepared, name, top_speeds, is_inherited=bool(earlier), is_resumed=is_resumed)
    return prepared


def _replaced(demonstrations: Sequence[Demonstration], name: str, columns: dict[Column, Column]) -> list[Demonstration]:
    return [each.replaced(name, columns[each.columns[name]]) for each in demonstrations]


def _with_readout(
    prepared: Prepared, name: str, top_speeds: np.ndarray, is_inherited: bool, is_resumed: bool
) -> Prepared:
    senses, training = prepared.senses, prepared.training
    encoder = senses.encoders[name]
    earlier = encoder.last_weights() if is_inherited else None
    modes = [modes_of(each, prepared.cues) for each in training]
    stretches = in_folds(training, modes, top_speeds, senses.interface.rate_hz)
    if is_resumed and earlier is not None:
        readout = Readout.as_it_was(earlier)
    else:
        readout = fit_readout(name, stretches, earlier)
    frozen = encoder.without_last_layer() if is_inherited else encoder
    encoder = frozen.followed_by(readout.weights, np.zeros(readout.weights.shape[1]))
    everything = prepared.uncut[0] + prepared.uncut[1]
    columns = readout.columns(name, stretches, {each.columns[name] for each in everything})
    return replace(
        prepared,
        senses=Senses(senses.interface, {**senses.encoders, name: encoder}),
        training=_replaced(training, name, columns),
        validation=_replaced(prepared.validation, name, columns),
        held_out=_replaced(prepared.held_out, name, columns),
        uncut=(_replaced(prepared.uncut[0], name, columns), _replaced(prepared.uncut[1], name, columns)),
    )


def _first_with_ears(senses: Senses) -> AudioSensor | None:
    microphones = (each for each in senses.interface.sensors if isinstance(each, AudioSensor))
    return next((each for each in microphones if each.name in senses.encoders), None)


def _with_cues(
    prepared: Prepared,
    microphone: AudioSensor,
    top_speeds: np.ndarray,
    settings: Settings,
    earlier: Checkpoint | None,
    is_resumed: bool,
) -> Prepared:
    """An earlier run's cues are kept, unless these recordings show more."""
    name, senses = microphone.name, prepared.senses
    rate_hz = senses.interface.rate_hz
    cues = earlier.progress.settings.network.found_cues if earlier else None
    detector = senses.encoders[name]
    ears = detector.without_last_layer() if cues else detector
    listener = Listener.of(microphone, ears, prepared.training, rate_hz)
    sighted = [each for each in senses.encoders if each != name]
    found = None if is_resumed and cues else find_cues(listener, sighted, top_speeds)
    summary: object
    if found and (not cues or found.settings.count > cues.count):
        cues, detector, summary = found.settings, learn_to_hear(listener, found, settings.seed), found.summary
    elif cues:
        summary = "those of the earlier run are kept" if cues.count else NO_CUES
    else:
        cues, summary = CueSettings(sensor=name), NO_CUES
        detector = deaf(ears, cues)

    def detected(demonstrations: Sequence[Demonstration], is_primed: bool = False) -> list[Demonstration]:
        results = []
        for each in demonstrations:
            sound = each.columns[name]
            assert isinstance(sound, Snapshots)
            is_under_way = is_primed and not any(rest.start == 0 for rest in find_rests(each, top_speeds, rate_hz))
            results.append(each.replaced(name, Detected(sound, sound.steps, detector, [each.start] * is_under_way)))
        return results

    held_out = detected(prepared.held_out, is_primed=True)
    return replace(
        prepared,
        senses=Senses(senses.interface, {**senses.encoders, name: detector}),
        cues=cues,
        training=told(listener, detector),
        validation=detected(prepared.validation, is_primed=True),
        held_out=held_out,
        uncut=(held_out, detected(prepared.uncut[1])),
        summary={"cues": summary},
    )


def _without_idle_steps(prepared: Prepared, sensors: Sequence[str], top_speeds: np.ndarray) -> Prepared:
    cues = prepared.cues or CueSettings(sensor="")
    idle = IdleSteps(prepared.training, sensors, top_speeds, prepared.senses.interface.rate_hz)

    def trimmed(demonstrations: Sequence[Demonstration]) -> list[Demonstration]:
        return [part for each in demonstrations for part in without(each, idle.mask(each, cues))]

    training = trimmed(prepared.training)
    left_out = prepared.epoch_steps - sum(each.length for each in training)
    prepared = replace(prepared, training=training, summary=prepared.summary | {"idle_steps_left_out": left_out})
    if cues.go:  # it is then tested on its waiting too
        return prepared
    validation, held_out = (trimmed(part) or part for part in (prepared.validation, prepared.held_out))
    return replace(prepared, validation=validation, held_out=held_out)
