"""Mining on two Ray nodes on loopback, beside two runs that take a core each and never meet."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common
from casl_training.checkpoint import Checkpoint
from two_nodes import ADDRESS, two_nodes


def pace(folder: Path) -> float:
    """Steps a second, once under way."""
    first, *_, last = Checkpoint.read(folder).progress.curve
    return (last.steps - first.steps) / (last.seconds - first.seconds)


def main() -> None:
    given, scripts = common.arguments(__doc__, steps=1_000_000), Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as name, two_nodes() as cluster:
        folder, alone = Path(name), [scripts / "casl-train", "mining", "--machine.workers", "0", "--steps", "150000"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        for process in [subprocess.Popen([*alone, "--out", folder / each], **quiet) for each in "ab"]:
            process.wait()
        began = time.monotonic()
        command = ("casl-train", "mining", "--steps", given.steps, "--out", "both", "--cluster", ADDRESS, "--json")
        trained, wall_s = json.loads(cluster.run(*command, cwd=folder)[0]), time.monotonic() - began
        command = ("casl", "run", "both", "--sim", "mining", "--fast", "--episodes", 2000, "--seed", 1234, "--json")
        played = json.loads(cluster.run(*command, cwd=folder)[0])
        apart, together = pace(folder / "a") + pace(folder / "b"), pace(folder / "both")
        weights = sum(each.numel() for each in Checkpoint.read(folder / "both").network().parameters())
    common.report(
        given.json,
        steps_per_s={"two runs apart": apart, "one run on two workers": together},
        overhead=1 - together / apart,
        seconds_starting_and_exporting=wall_s - trained["seconds"],
        gradient_bytes=4 * weights,
        mean_return=played["mean_return"],
    )


if __name__ == "__main__":
    main()
