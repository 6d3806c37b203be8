"""From demonstrations to the cues in them, and to a detector that hears those."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from casl_runtime.sensors.audio import AudioSensor
from casl_training.imitation.cues.choices import Driving
from casl_training.imitation.cues.detector import Example, fit_detector
from casl_training.imitation.cues.events import Event, find_events
from casl_training.imitation.cues.likeness import Likeness
from casl_training.imitation.cues.modes import find_modes
from casl_training.imitation.cues.precursors import FEWEST, Precursor, Timeline, find_precursor
from casl_training.imitation.cues.remix import WHOLE_S, Remixer
from casl_training.imitation.cues.vocabulary import Vocabulary, matches
from casl_training.imitation.dataset import Demonstration
from casl_training.imitation.features import spread_of
from casl_training.imitation.rests import find_rests, is_moving
from casl_training.models.cues import GATE_CLASSES, GO, NOTHING, STOP, nothing_classes
from casl_training.pretrained.frozen import FrozenEncoder
from casl_training.settings import CueSettings

BETWEEN_S = 1000.0  # stands for the time between two demonstrations
AHEAD_S = 0.8  # a mode shows in where the driver is about to go, which varies less than the stick does
MOST_DRIVING_STEPS = 12_000  # in which modes are looked for, spread evenly
LONGEST_LAG_S = 1.6  # from the centre of "go" or "stop" to the driver's answer
# How many windows are made of each kind of example, and what they weigh together. The last is for each cue.
CUE_WINDOWS, CUE_WEIGHT = 300, 1.0
OTHER_WINDOWS, OTHER_WEIGHT = 800, 1.0
NOISE_WINDOWS, NOISE_WEIGHT = 1800, 2.0
SHIPPED_OTHER_WINDOWS, SHIPPED_OTHER_WEIGHT = 900, 0.4
SHIPPED_CUE_WINDOWS, SHIPPED_CUE_WEIGHT = 200, 0.5
RHYME_WINDOWS, RHYME_WEIGHT = 600, 0.8
RHYMES = 12  # for "go" and for "stop": the shipped words that are most like it
WHOLE_SHARE = 0.7  # of a kind's windows


@dataclass(frozen=True)
class Listener:
    """One microphone's events in some demonstrations, as pretrained ears hear them."""

    sensor: AudioSensor
    ears: FrozenEncoder
    demonstrations: Sequence[Demonstration]
    rate_hz: float
    events: list[Event]

    @classmethod
    def of(
        cls, sensor: AudioSensor, ears: FrozenEncoder, demonstrations: Sequence[Demonstration], rate_hz: float
    ) -> Listener:
        return cls(sensor, ears, demonstrations, rate_hz, find_events(demonstrations, sensor.name, sensor.rate_hz))

    def heard_by(self, encoder: FrozenEncoder) -> np.ndarray:
        """Return each event's vector, as the mean over two windows that hold it whole."""
        size, thirds = self.sensor.samples, np.linspace(*WHOLE_S, 4)[1:3]
        ends = ((each, each.centre + round(s * self.sensor.rate_hz)) for each in self.events for s in thirds)
        windows = (event.sound.samples(end - size, end) for event, end in ends)
        return encoder.encode_all(windows).reshape(-1, len(thirds), encoder.width).mean(axis=1)

    def times_s(self, demonstration: int, steps: np.ndarray | float) -> Any:
        """Return when those steps were, on one timeline for all the demonstrations."""
        return demonstration * (self._longest_s + BETWEEN_S) + steps / self.rate_hz

    @cached_property
    def _longest_s(self) -> float:
        return max(each.length for each in self.demonstrations) / self.rate_hz


@dataclass
class FoundCues:
    settings: CueSettings
    likeness: Likeness
    allowed: np.ndarray  # [event, logit]: the classes that each event may be of
    summary: dict[str, Any]


def find_cues(listener: Listener, sighted: Sequence[str], top_speeds: np.ndarray) -> FoundCues | None:
    """Label the events. `sighted` names the sensors whose features show where the robot is."""
    events, rate_hz = listener.events, listener.rate_hz
    if len(events) < 2 * FEWEST:
        return None
    likeness = Likeness(listener.heard_by(listener.ears))
    times_s = np.array([listener.times_s(event.demonstration, event.step) for event in events])
    duration_s = sum(each.length for each in listener.demonstrations) / rate_hz
    timeline = Timeline(times_s, np.array([event.rise_db for event in events]), likeness, duration_s)
    starts_s, stops_s = [], []
    for index, demonstration in enumerate(listener.demonstrations):
        for rest in find_rests(demonstration, top_speeds, rate_hz):
            starts_s += [listener.times_s(index, rest.stop)] * (rest.stop < demonstration.length)
            stops_s += [listener.times_s(index, rest.start)] * (rest.start > 0)
    tried = (find_precursor(timeline, np.array(each), LONGEST_LAG_S) for each in (starts_s, stops_s))
    go, stop = (cue if cue.is_certain else None for cue in tried)
    modes = find_modes(_driving(listener, sighted, top_speeds), timeline)

    settings = CueSettings(sensor=listener.sensor.name, go=bool(go), stop=bool(stop), modes=len(modes) or 1)
    if not settings.count:
        return None
    allowed = np.column_stack([_allowed([go, stop], len(events)), _allowed(modes or (None,), len(events))])
    cues = {"go": go, "stop": stop} | {f"option_{number}": cue for number, cue in enumerate(modes, 1)}
    summary = {name: {"heard": int(cue.is_cue.sum()), "of_changes": cue.changes} for name, cue in cues.items() if cue}
    return FoundCues(settings, likeness, allowed, summary)


def learn_to_hear(listener: Listener, found: FoundCues, seed: int) -> FrozenEncoder:
    """Return the detector, and note in the summary the word that each cue sounds like."""
    events, allowed, modes = listener.events, found.allowed, found.settings.modes
    nothing = nothing_classes(modes)
    is_other = (allowed == nothing).all(axis=1)
    remixer = Remixer(listener.sensor, listener.demonstrations, list(itertools.compress(events, ~is_other)), seed)
    vocabulary = Vocabulary(listener.ears, remixer)
    random = np.random.default_rng(seed)
    examples = [Example(None, True, nothing, NOISE_WEIGHT / NOISE_WINDOWS)] * NOISE_WINDOWS

    def add(clips: Sequence[tuple[np.ndarray, np.ndarray]], windows: int, weight: float) -> None:
        for index in np.resize(random.permutation(len(clips)), windows if clips else 0).tolist():
            clip, classes = clips[index]
            examples.append(Example(clip, random.random() < WHOLE_SHARE, classes, weight / windows))

    def recorded(is_chosen: np.ndarray, most: int) -> list[tuple[np.ndarray, np.ndarray]]:
        chosen = random.permutation(np.flatnonzero(is_chosen))[:most]
        return [(events[each].around(remixer.margin, remixer.margin), allowed[each]) for each in chosen]

    def shipped(is_chosen: np.ndarray, classes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(clip, classes) for clip in itertools.compress(vocabulary.clips, is_chosen)]

    logits = {"go": GO, "stop": STOP} | {f"option_{mode}": GATE_CLASSES + mode for mode in range(1, modes + 1)}
    taken: dict[str, np.ndarray] = {}  # the classes of each shipped word that is a cue
    ambiguous: list[str] = []
    rhymes: list[str] = []
    for name, facts in found.summary.items():
        logit = logits[name]
        rivals = allowed[:, :GATE_CLASSES] if logit < GATE_CLASSES else allowed[:, GATE_CLASSES:]
        is_sure = rivals.sum(axis=1) == 1
        is_typical = found.likeness.typical(allowed[:, logit] & is_sure, is_sure)
        add(recorded(is_typical, CUE_WINDOWS), CUE_WINDOWS, CUE_WEIGHT)
        likenesses = vocabulary.likenesses(found.likeness, allowed[:, logit] & is_sure, is_sure)
        if logit < GATE_CLASSES:  # to mistake a word for a mode's seldom matters, and to miss one always does
            rhymes += sorted(likenesses, key=likenesses.__getitem__)[-RHYMES:]
        if words := matches(likenesses):
            facts["sounds_like"] = words[0]
            classes = taken.setdefault(words[0], nothing.copy())
            classes[[NOTHING if logit < GATE_CLASSES else GATE_CLASSES, logit]] = False, True
            ambiguous += words
    for word, classes in taken.items():
        add(shipped(vocabulary.texts == word, classes), SHIPPED_CUE_WINDOWS, SHIPPED_CUE_WEIGHT)
    is_no_cue = ~np.isin(vocabulary.texts, ambiguous)
    add(shipped(is_no_cue, nothing), SHIPPED_OTHER_WINDOWS, SHIPPED_OTHER_WEIGHT)
    add(shipped(is_no_cue & np.isin(vocabulary.texts, rhymes), nothing), RHYME_WINDOWS, RHYME_WEIGHT)
    add(recorded(is_other, OTHER_WINDOWS), OTHER_WINDOWS, OTHER_WEIGHT)
    return fit_detector(listener.ears, remixer, examples)


def _allowed(cues: Sequence[Precursor | None], events: int) -> np.ndarray:
    """Return, for each event, whether it may be nothing, and whether it may be each of those cues."""
    never = np.zeros(events, bool)
    is_cue = np.column_stack([cue.is_cue if cue else never for cue in cues])
    is_doubtful = np.column_stack([cue.is_doubtful if cue else never for cue in cues])
    is_none = ~is_cue.any(axis=1, keepdims=True)
    return np.column_stack([is_none, is_cue | (is_doubtful & is_none)])


def _driving(listener: Listener, sighted: Sequence[str], top_speeds: np.ndarray) -> Driving:
    moving = [np.flatnonzero(is_moving(each, top_speeds)) for each in listener.demonstrations]
    stride = -(-sum(map(len, moving)) // MOST_DRIVING_STEPS)
    ahead = max(round(AHEAD_S * listener.rate_hz), 1)
    sights, commands, times_s = [], [], []
    for index, (demonstration, steps) in enumerate(zip(listener.demonstrations, moving, strict=True)):
        shares = demonstration.commands[steps][:, top_speeds > 0] / top_speeds[top_speeds > 0]
        coming = np.minimum(np.arange(0, len(steps), stride)[:, None] + np.arange(ahead), len(steps) - 1)
        commands.append(shares[coming].mean(axis=1))
        times_s.append(listener.times_s(index, steps[::stride]))
        for step in steps[::stride].tolist():
            moment = demonstration.part(step, step + 1)
            sights.append(np.concatenate([np.zeros(0, np.float32), *(moment.read(name)[0] for name in sighted)]))
    seen = np.array(sights)
    seen /= spread_of(seen)
    return Driving(seen, np.concatenate(commands), np.concatenate(times_s), listener.rate_hz / stride)
