"""Closed loop on the track, from one bag with real words: new starts, new light, and speakers it never heard."""

import os
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common
import real_data
from real_data import casl

FIRST_TRACK, FIRST_TUNING_TRACK = 101, 1  # each seed has a track of its own
EPISODES_IN_A_JOB = 25
CURVE_MINUTES = (2, 5, 30)


def main() -> None:
    given = common.arguments(__doc__, data="", seeds=3, episodes=300, curve=False, alone=False, tuning=False, keep="")
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(os.cpu_count()) as pool:
        scratch = Path(given.keep or temporary)
        learn, test = real_data.word_folders(Path(given.data), scratch, given.tuning)
        first_track = FIRST_TUNING_TRACK if given.tuning else FIRST_TRACK

        def trained(minutes: int, seed: int, presets: tuple[str, ...]) -> dict:
            task, bag = f"track-{first_track + seed}", scratch / f"{minutes}-{seed}.mcap"
            casl("casl", "demonstrate", task, bag, "--minutes", minutes, "--words", learn, "--seed", seed)
            runs = {}
            for preset in presets:
                out = scratch / f"{minutes}-{seed}-{preset}"
                found = casl("casl-train", "imitate", bag, "--seed", seed, "--preset", preset, "--out", out)["found"]
                play = ("casl", "run", out, "--sim", task, "--fast", "--words", test, "--episodes", EPISODES_IN_A_JOB)
                jobs = [
                    pool.submit(casl, *play, "--seed", 1000 + job) for job in range(given.episodes // EPISODES_IN_A_JOB)
                ]
                runs[f"{minutes} minutes, {preset or 'pretrained'}"] = (found.get("cues"), jobs)
            return runs

        lengths = (10, *CURVE_MINUTES * given.curve)
        presets = {minutes: ("", "from-scratch") if minutes == 10 and not given.alone else ("",) for minutes in lengths}
        seeds = {minutes: range(given.seeds if minutes == 10 else 1) for minutes in lengths}
        started = [pool.submit(trained, each, seed, presets[each]) for each in lengths for seed in seeds[each]]
        figures: dict[str, list] = {}
        for name, (cues, jobs) in (run for each in started for run in each.result().items()):
            endings = sum((Counter(job.result()["endings"]) for job in jobs), Counter())
            successes = sum(count for ending, count in endings.items() if ending.startswith("success"))
            figures.setdefault(name, []).append(
                {"success_rate": round(successes / endings.total(), 3), "endings": dict(endings), "cues": cues}
            )
    common.report(given.json, **figures)


if __name__ == "__main__":
    main()
