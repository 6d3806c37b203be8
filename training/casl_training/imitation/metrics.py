"""How well a network predicts recorded commands: on each axis, and beside a constant."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from casl_runtime.actuators.wheels import AXES
from casl_runtime.policy.actions import DiscreteActions
from casl_runtime.policy.contract import Interface
from casl_training.evaluation import Evaluation
from casl_training.imitation.dataset import Demonstration
from casl_training.imitation.playback import Playback, Standstill
from casl_training.imitation.preparation import Prepared
from casl_training.imitation.splits import known_commands
from casl_training.models.network import Network

TOGETHER = 128  # demonstrations
# To beat a constant is to explain this much of an axis's variance, or to have at most this much of its error.
LEAST_R2, MOST_ERROR = 0.02, 0.9
CREEP = 0.1  # of an axis's top speed. A slower command does not count as a start
REST_S, LEAD_S, PATIENCE_S = 0.5, 10.0, 3.0  # before a start: stillness, and what is played. After it: the wait
FEWEST_STARTS = 3


def predicted(network: Network, world: Playback, muted: Collection[str] = ()) -> list[np.ndarray]:
    """Return each demonstration's twists, acting greedily and with the memory running, as on the robot."""
    twists = np.zeros((world.worlds, max(world.lengths), len(AXES)))
    for index, (rows, step) in enumerate(Evaluation(network, world, greedy=True, muted=muted)):
        twists[rows, index] = world.interface.actions.to_commands(step.action.numpy(force=True))
    return [each[:length] for each, length in zip(twists, world.lengths, strict=True)]


def answered(
    network: Network, interface: Interface, demonstrations: Sequence[Demonstration], muted: Collection[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Return the network's twists and the driver's, at each step whose command is known."""
    demonstrations = sorted(demonstrations, key=lambda demonstration: demonstration.length)
    chosen = []
    for start in range(0, len(demonstrations), TOGETHER):
        some = demonstrations[start : start + TOGETHER]
        twists = predicted(network, Playback(interface, some, len(some), 0, practice=False), muted)
        chosen += [each[demonstration.is_known] for each, demonstration in zip(twists, some, strict=True)]
    return np.concatenate(chosen), _driven(interface, demonstrations)


def mean_r2(network: Network, prepared: Prepared, steps: Sequence[Demonstration]) -> float:
    """Return the axes' mean R², against their variance in training, which a few quiet steps cannot bring to zero."""
    chosen, right = answered(network, prepared.interface, steps)
    variance = _driven(prepared.interface, prepared.training).var(axis=0)
    varies = variance > 1e-12
    return float(1 - (np.square(chosen - right).mean(axis=0)[varies] / variance[varies]).mean())


def examine(network: Network, prepared: Prepared) -> tuple[dict[str, Any], list[str]]:
    """Return the scores on the held-out steps, and what they show to be wrong."""
    interface = prepared.interface
    chosen, right = answered(network, interface, prepared.held_out)
    trained_on = _driven(interface, prepared.training)
    r2 = _r2(chosen, right)
    error = abs(chosen - right).mean(axis=0)
    columns = {
        "r2": r2,
        "mean_error": error,
        "constant_r2": _r2(trained_on.mean(axis=0), right),
        "constant_mean_error": abs(np.median(trained_on, axis=0) - right).mean(axis=0),
    }
    axes = {name: index for index, name in enumerate(AXES) if trained_on[:, index].any()}
    scores: dict[str, Any] = {"steps": len(right)}
    for name, index in axes.items():
        scores[name] = {title: _rounded(column[index]) for title, column in columns.items()}
    if isinstance(interface.actions, DiscreteActions):
        scores |= _accuracies(interface.actions, chosen, right, trained_on)
    scores["loss_from_muting"] = {}
    for sensor in network.interface.by_name:
        without = _r2(*answered(network, interface, prepared.held_out, [sensor]))
        scores["loss_from_muting"][sensor] = {name: _rounded(r2[at] - without[at]) for name, at in axes.items()}
    has_started = _starts(network, prepared)
    scores["starts_from_rest"] = {"tried": len(has_started), "started": sum(has_started)}

    findings = []
    least_error = abs(np.median(right, axis=0) - right).mean(axis=0)  # of the best constant, chosen with hindsight
    if np.isnan(r2).all():
        findings.append(
            "the held-out steps all have one command, so nothing shows that the policy beats a constant;"
            " name a recording with more in it as --hold-out"
        )
    elif not ((r2 > LEAST_R2) | (error < MOST_ERROR * least_error)).any():
        findings.append(
            "on no axis does the policy beat a constant, so it has not learned how the driving follows from the"
            " sensors; check that they show what the driver went by, and record more"
        )
    if not any(has_started):
        findings.append(
            f"the policy would never start from rest: it stood still at all {len(has_started)} moments at which the"
            " driver set off, when the view stayed as it was; record less waiting, or starts that follow a sight or a"
            " sound"
        )
    return scores, findings


def _driven(interface: Interface, demonstrations: Sequence[Demonstration]) -> np.ndarray:
    """Return the driver's twists or, with discrete actions, the nearest that a policy could give."""
    actions, twists = interface.actions, known_commands(demonstrations).astype(float)
    return actions.to_commands(actions.from_commands(twists)) if isinstance(actions, DiscreteActions) else twists


def _r2(chosen: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the R² of each axis, which is NaN on one that does not vary."""
    variance = np.where(np.ptp(right, axis=0) > 0, right.var(axis=0), np.nan)
    return 1 - np.square(chosen - right).mean(axis=0) / variance


def _rounded(figure: float) -> float | None:
    return None if np.isnan(figure) else round(float(figure), 4)


def _accuracies(actions: DiscreteActions, *twists: np.ndarray) -> dict[str, float]:
    chosen, right, trained_on = map(actions.from_commands, twists)
    usual = np.bincount(trained_on).argmax()
    guesses = {"score": chosen, "majority_action": usual, "repeat_last_action": np.append(usual, right[:-1])}
    return {name: float((guess == right).mean()) for name, guess in guesses.items()}


def _starts(network: Network, prepared: Prepared) -> list[bool]:
    """Say whether the network sets off where the driver did. Its view then stays still, as a robot's would.

    Held-out moments are used if there are enough, and then any. With too few, it is also armed in mid-drive.
    """
    interface, (held_out, others) = prepared.interface, prepared.uncut
    everything = held_out + others
    creep = CREEP * abs(_driven(interface, prepared.training)).max(axis=0)
    rest, lead, patience = (max(round(seconds * interface.rate_hz), 1) for seconds in (REST_S, LEAD_S, PATIENCE_S))

    def moving(twists: np.ndarray) -> np.ndarray:
        return (abs(twists) > creep) @ (creep > 0)

    def after_rests(demonstrations: Sequence[Demonstration]) -> list[tuple[Demonstration, int]]:
        found = []
        for demonstration in demonstrations:
            steps = np.flatnonzero(moving(demonstration.commands))
            for step in steps[np.diff(steps, prepend=-1) > rest].tolist():
                found.append((demonstration.part(max(step - lead, 0), step + patience), min(step, lead)))
        return found

    moments = after_rests(held_out)
    if len(moments) < FEWEST_STARTS:
        moments = after_rests(everything)
    if len(moments) < FEWEST_STARTS:
        for demonstration in everything:
            steps = np.flatnonzero(moving(demonstration.commands))[::lead].tolist()
            moments += [(demonstration.part(step, step + patience), 0) for step in steps]
    demonstrations, still_from = zip(*moments[:TOGETHER], strict=True)
    twists = predicted(network, Standstill(interface, demonstrations, still_from))
    return [bool(moving(each[step:]).any()) for each, step in zip(twists, still_from, strict=True)]
