"""Recordings as demonstrations: unbroken runs of steps, each beside the command that was in force."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from casl_runtime.errors import CaslError
from casl_runtime.util.times import SECOND
from casl_training.imitation import labels
from casl_training.imitation.cache import decode
from casl_training.imitation.columns import Column
from casl_training.imitation.robot_description import Robot

GAP_STEPS = 10  # so many without a frame would have stopped the robot, and cleared its memory
MOST_IN_DOUBT = 0.2  # of the steps. With more lost to silences or to flicker, what is left would misrepresent the drive


@dataclass(frozen=True, eq=False)
class Demonstration:
    """An unbroken run of steps. The memory runs from its first to its last."""

    recording: Path
    columns: Mapping[str, Column]  # by sensor, of the whole recording
    start: int  # the index of its first step in those
    commands: np.ndarray  # [step, axis]. NaN where a sensor was at fault, or the command is unknown

    @property
    def length(self) -> int:
        return len(self.commands)

    @property
    def is_known(self) -> np.ndarray:
        return ~np.isnan(self.commands[:, 0])

    def read(self, sensor: str) -> np.ndarray:
        return self.columns[sensor].read(self.start, self.start + self.length)

    def replaced(self, sensor: str, column: Column) -> Demonstration:
        return replace(self, columns={**self.columns, sensor: column})

    def part(self, start: int, stop: int | None = None) -> Demonstration:
        return replace(self, start=self.start + start, commands=self.commands[start:stop])


@dataclass
class Dataset:
    demonstrations: list[list[Demonstration]] = field(default_factory=list)  # of each recording
    steps: int = 0
    steps_with_faults: int = 0
    steps_standing_still: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # steps, by the reason
    losses: list[str] = field(default_factory=list)


def prepare(recordings: Sequence[Path], robot: Robot, cache: Path) -> Dataset:
    everything = decode(recordings, robot, cache)
    bounds = labels.speed_bounds([decoded.commands for decoded in everything])
    period_ns = round(SECOND / robot.rate_hz)
    dataset, steps_between_commands = Dataset(), 0
    for decoded in everything:
        # The policy's command will hold until its next step, so it learns the one from the middle of that time.
        times_ns = decoded.times_ns + period_ns // 2
        twists, doubts = labels.in_force(decoded.commands, times_ns, robot.commands.timeout_s, bounds)
        steps_between_commands += (doubts[labels.SILENT] & (times_ns < decoded.commands.times_ns[-1])).sum()
        dataset.left_out += Counter({reason: int(mask.sum()) for reason, mask in doubts.items()})
        for fault, spoiled in decoded.faults.items():
            dataset.left_out += Counter({fault: int(np.isfinite(twists[spoiled, 0]).sum())})
            dataset.steps_with_faults += len(spoiled)
            twists[spoiled] = np.nan
        whole = Demonstration(decoded.recording, decoded.columns, 0, twists)
        is_break = decoded.restarts[1:] | (np.diff(decoded.times_ns) > GAP_STEPS * period_ns)
        edges = [0, *(np.flatnonzero(is_break) + 1).tolist(), whole.length]
        parts = itertools.starmap(whole.part, itertools.pairwise(edges))
        dataset.demonstrations.append([demonstration for demonstration in parts if demonstration.is_known.any()])
        dataset.steps += whole.length
        dataset.steps_standing_still += int((twists == 0).all(axis=1).sum())
        dataset.losses += [f"{decoded.recording}: {loss}" for loss in decoded.losses]
    if (share := steps_between_commands / dataset.steps) > MOST_IN_DOUBT:
        raise CaslError(
            f"{share:.0%} of the steps come {labels.SILENT}, as when a keyboard sends one for each key, so what the"
            " base did then is not known; set commands.timeout_s to 0 if it keeps to its last command, or else to the"
            " seconds after which it stops"
        )
    driving_steps = max(dataset.steps - dataset.steps_standing_still, 1)
    if (share := dataset.left_out[labels.FLICKER] / driving_steps) > MOST_IN_DOUBT:
        raise CaslError(
            f"{share:.0%} of the driving is {labels.FLICKER}, so a second publisher was probably sending zeros;"
            " set commands.topic to the driver's own topic, or stop that publisher and record again"
        )
    return dataset
