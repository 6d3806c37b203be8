"""`casl demonstrate`: records a scripted person who drives on the track."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from casl_runtime import sim
from casl_runtime.cli.arguments import DemonstrateArguments
from casl_runtime.errors import CaslError
from casl_runtime.runs.demonstration import drive, write_bag
from casl_runtime.sim.track.task import numbered_course
from casl_runtime.sim.track.words import load_words
from casl_runtime.sim.track.world import TrackWorld
from casl_runtime.util.process import stop_requests

MOST_MINUTES = 1000
WIDTHS, FRAME_HZ = (64, 1920), (10, 60)


def main(arguments: DemonstrateArguments) -> dict[str, Any]:
    number = sim.track_number(arguments.task)
    if number is None:
        raise CaslError(f"a drive is on one numbered track, such as track-1, and not on {arguments.task!r}")
    limits = {"minutes": (0.1, MOST_MINUTES), "width": WIDTHS, "fps": FRAME_HZ, "seed": (0, 1 << 63)}
    for name, (least, most) in limits.items():
        if not least <= getattr(arguments, name) <= most:
            raise CaslError(f"--{name} must be from {least} to {most}")

    random = np.random.default_rng([number, arguments.seed])
    size = (arguments.width, arguments.width * 3 // 4)
    world = TrackWorld(random, numbered_course(number), load_words(arguments.words), size)
    with stop_requests() as stop:
        ticks = drive(random, world, 60 * arguments.minutes, arguments.fps)
        write_bag(arguments.bag, itertools.takewhile(lambda _: not stop.is_set(), ticks))
    return {"bag": str(arguments.bag), "minutes": round(world.time_s / 60, 2), "forks": world.talker.forks_passed}
