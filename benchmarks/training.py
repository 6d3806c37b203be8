"""Training speed on mining, beside Sample Factory and sb3-contrib's RecurrentPPO, each in its own environment.

All three train the same network (no attention and one option, which is all that the peers have) with Adam in float32,
on the same batches for the same epochs. --tune tries every way that we know to run each peer, not just the best found.
--reach R times each one to a mean return of R instead. --atari GAME compares casl with the bare emulators instead.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import venv
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path

import cv2
import joblib
import numpy as np
import torch

import common
from casl_runtime import sim
from casl_training import presets
from casl_training.collection.vector_env import LocalVectorEnv
from casl_training.collection.workers import WorkerProcess
from casl_training.settings import MachineSettings
from casl_training.train import start
from training_clock import Clock

ROOT, CORES = Path(__file__).resolve().parents[1], joblib.cpu_count()
PEERS = {"sample-factory": ["sample-factory==2.1.1"], "sb3-contrib": ["sb3-contrib", "opencv-python-headless"]}
CASL_NEEDS = ["pydantic", "pyyaml", "soxr", "threadpoolctl", "tyro"]  # for the parts of casl that the peers are lent
PLAIN = {
    "network": {"attention": False, "options": 1},
    "learner": {"optimiser": "adam", "learning_rate": 2e-3},
}

SERIAL = {"serial_mode": True, "async_rl": False}
ASYNC = {"serial_mode": False, "async_rl": True}
TUNINGS = {
    "sample-factory": {
        "serial": {"threads": CORES, "options": SERIAL},
        "serial, one thread": {"threads": 1, "options": SERIAL},
        "async": {"threads": 1, "options": ASYNC},
        "async, double-buffered": {"threads": 1, "options": ASYNC | {"num_envs_per_worker": 2, "worker_num_splits": 2}},
        "async, all threads": {"threads": CORES, "options": ASYNC},
    },
    "sb3-contrib": {"all threads": {"threads": CORES}, "one thread": {"threads": 1}},
}
BEST = {
    "light": {"sample-factory": ["serial", "async"], "sb3-contrib": ["all threads", "one thread"]},
    "paper": {"sample-factory": ["serial", "async, all threads"], "sb3-contrib": ["all threads"]},
}


def python_of(peer: str) -> Path:
    folder = ROOT / ".venv-peers" / peer
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        packages = [f"torch=={version('torch').split('+')[0]}", *CASL_NEEDS, *PEERS[peer]]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True, stdout=sys.stderr)
        (folder / "installed").touch()
    return python


def theirs(peer: str, settings, limits: dict, tuning: dict) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        case = {"settings": settings.model_dump(), "limits": limits, "result": str(result)}
        command = [python_of(peer), ROOT / "benchmarks/training_peers.py", peer, json.dumps(case), json.dumps(tuning)]
        paths = {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "training")))}
        ended = subprocess.run(command, env=os.environ | paths, capture_output=True, text=True)
        if not result.exists():
            sys.exit(f"{peer} failed:\n{ended.stderr[-3000:]}")
        print(peer, settings.network.encoder, tuning, result.read_text(), file=sys.stderr)
        return json.loads(result.read_text())


def ours(settings, limits: dict, **machine) -> dict:
    clock, returns = Clock(**limits), []
    with start(settings, MachineSettings(**machine)) as run:
        while not clock.mark(run.steps, returns):
            returns += [total for total, _ in run.advance()[0]]
    return clock.result | run.machine.model_dump(exclude={"checkpoint_every_s"})


def throughput(seconds: float, tune: bool) -> dict:
    figures, ratios, limits = {}, {}, {"seconds": seconds}
    for encoder, best in BEST.items():
        full = presets.changed(presets.defaults("mining"), {"network": {"encoder": encoder}})
        plain = presets.changed(full, PLAIN)
        speeds = {
            f"{peer} ({name})": theirs(peer, plain, limits, TUNINGS[peer][name])["steps_per_s"]
            for peer in PEERS
            for name in (TUNINGS if tune else best)[peer]
        }
        fastest = max(speeds.values())
        speeds["casl"] = ours(plain, limits, device="cpu")["steps_per_s"]
        speeds["casl with attention, options and Muon"] = ours(full, limits, device="cpu")["steps_per_s"]
        if tune:
            lent = TUNINGS["sample-factory"]["serial"] | {"casl_encoders": True}
            speeds["sample-factory, lent casl's encoders"] = theirs("sample-factory", plain, limits, lent)[
                "steps_per_s"
            ]
        figures[encoder], ratios[f"{encoder} encoders"] = speeds, speeds["casl"] / fastest
    return {"ratios": ratios, "steps_per_s": figures}


def time_to_return(goal: float) -> dict:
    """casl at its defaults, against the faster peer. A peer that never gets there makes the ratio a lower bound."""
    full = presets.defaults("mining")
    limits = {"goal": goal, "steps": full.steps}
    peer = theirs("sample-factory", presets.changed(full, PLAIN), limits, TUNINGS["sample-factory"]["serial"])
    casl = ours(full, limits, device="cpu")
    ratios = {f"seconds to {goal:g}": peer["seconds"] / casl["seconds"]} if casl["reached"] else {}
    return {"ratios": ratios, "casl": casl, "sample-factory": peer}


def emulate(task: str, worlds: int, seed: int, seconds: float):
    """One core's emulators, with random actions, no network and no one to wait for."""
    cv2.setNumThreads(1)
    games, random, clock = (
        LocalVectorEnv(sim.make(task, worlds, seed)),
        np.random.default_rng(seed),
        Clock(seconds=seconds),
    )
    yield
    for steps in itertools.count(0, worlds):
        if clock.mark(steps, []):
            yield clock.result["steps_per_s"]
        games.step(random.integers(len(games.task.interface.actions.names), size=worlds))


def against_emulators(game: str, seconds: float) -> dict:
    """On a GPU, if there is one."""
    task, each = f"atari:{game}", 16
    with ExitStack() as stack:
        crew = [
            stack.enter_context(closing(WorkerProcess(task, emulate, task, each, seed, seconds)))
            for seed in range(CORES)
        ]
        for worker in crew:
            worker.answer(120)
        for worker in crew:
            worker.ask()
        ceiling = sum(worker.answer(120) for worker in crew)
    settings = presets.applied(presets.defaults(task), "gpu" if torch.cuda.is_available() else "")
    casl = ours(presets.changed(settings, {"learner": {"worlds": each * CORES}}), {"seconds": seconds})
    return {"ratios": {}, "share_of_ceiling": casl["steps_per_s"] / ceiling, "emulators": ceiling, "casl": casl}


if __name__ == "__main__":
    given = common.arguments(__doc__, seconds=8.0, tune=False, reach=0.0, atari="")
    if given.atari:
        common.report(given.json, **against_emulators(given.atari, given.seconds))
    else:
        common.report(
            given.json, **time_to_return(given.reach) if given.reach else throughput(given.seconds, given.tune)
        )
