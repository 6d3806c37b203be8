"""What the benchmarks on people's recordings share: finding them in --data, and running casl's commands."""

import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

PARTS = 3  # into which speakers are dealt. The last is never tuned on


def tubs(data: Path, scratch: Path) -> dict[str, Path]:
    """Return each Donkeycar tub under the folder, by the name of the folder in it that holds the tub."""
    found = {}
    for repository in sorted(each for each in data.iterdir() if each.is_dir()):
        packed = repository / "donkeycar/tests/tub/tub.tar.gz"
        if packed.is_file():
            with tarfile.open(packed) as archive:
                archive.extractall(scratch / repository.name, filter="data")
            found[repository.name] = scratch / repository.name / "tub"
        for tub in (repository, repository / "data"):
            if (tub / "manifest.json").is_file():
                found[repository.name] = tub.resolve()
    return found or sys.exit(f"there is no Donkeycar tub in a folder of {data}; docs/benchmarks.md lists them")


def word_folders(data: Path, scratch: Path, is_tuning: bool) -> tuple[Path, Path]:
    """Return folders of Speech Commands' words to learn from and to test on, which share no speaker and no noise.

    Only speakers whose id is even are used.
    """
    root = next((each.parent for each in data.glob("*/*/*/_silence_")), None) or sys.exit(f"{data} has no words")
    learn, test = scratch / "learn", scratch / "test"
    folders = (learn, test, None) if is_tuning else (learn, learn, test)
    for clip in root.glob("*/*.wav"):
        speaker, is_word, _ = clip.name.partition("_nohash")
        number, is_odd = divmod(int(speaker[-8:], 16), 2) if is_word else (int(clip.stem), False)
        if not is_odd and (folder := folders[number % PARTS]):
            (folder / clip.parent.name).mkdir(parents=True, exist_ok=True)
            (folder / clip.parent.name / clip.name).symlink_to(clip.resolve())
    return learn, test


def timed(*command: object, **options: object) -> tuple[str, float, float]:
    """Return a command's output, its seconds, and its largest process's peak memory in GB."""
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):  # 1 is a finding
        sys.exit(f"{command} failed: {output}")
    return output, time.perf_counter() - began, usage.ru_maxrss / 1e6


def casl(program: str, *arguments: object) -> dict:
    """Return the result of `casl` or `casl-train`, with `wall_s` and `peak_gb`."""
    package = {"casl": "casl_runtime", "casl-train": "casl_training"}[program]
    output, seconds, gigabytes = timed(
        sys.executable, "-c", f"from {package}.cli import main; main()", *arguments, "--json"
    )
    return json.loads(output) | {"wall_s": round(seconds, 1), "peak_gb": round(gigabytes, 2)}
