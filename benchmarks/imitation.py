"""casl beside Donkeycar, each at its defaults, on real drives: the steering error on the last fifth, and the wait."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import common
import real_data
from casl_runtime.api import Agent, Policy, Recording
from casl_runtime.sources.tub import MANIFEST, Tub
from casl_training import presets
from casl_training.imitation.usual_robot import usual_robot
from casl_training.pretrained.hub import frozen_encoder
from casl_training.pretrained.senses import models_of

PEER = Path(__file__).parents[1] / ".venv-donkeycar"
# Donkeycar's `pc` extra, without its window toolkit.
PEER_PACKAGES = ("donkeycar==5.3.0", "tensorflow==2.15.*", "matplotlib", "albumentations")
PEER_STEERING = """
import json, sys
import donkeycar
from donkeycar.utils import get_model_by_type, load_image
config = donkeycar.load_config("config.py")
pilot = get_model_by_type(config.DEFAULT_MODEL_TYPE, config)
pilot.load(sys.argv[1])
angles = [float(pilot.run(load_image(file, config))[0]) for file in json.load(sys.stdin)]
json.dump(angles, open("angles.json", "w"))
"""


def install_peer() -> None:
    if not (PEER / "bin/donkey").exists():
        subprocess.run([os.environ.get("DONKEYCAR_PYTHON", "python3.11"), "-m", "venv", PEER], check=True)
        subprocess.run([PEER / "bin/pip", "install", "--quiet", *PEER_PACKAGES], check=True, stdout=sys.stderr)


def part_of(tub: Path, folder: Path, start: float, stop: float) -> Path:
    """Write a tub of that share of the records. Donkeycar stops at a corrupt line, so those are left out for both."""
    *head, listing = (tub / MANIFEST).read_text().strip().splitlines()
    pictures = {frame.file.name for frame in Tub(tub).frames}
    records = []
    for name in json.loads(listing)["paths"]:
        for line in (tub / name).read_bytes().splitlines():
            with suppress(ValueError):
                records.append(json.loads(line))
    records = [record for record in records if record["cam/image_array"] in pictures]
    lines = [json.dumps(each) + "\n" for each in records[round(start * len(records)) : round(stop * len(records))]]
    folder.mkdir()
    (folder / "images").symlink_to(tub / "images")
    (folder / "catalog_0.catalog").write_text("".join(lines))
    lengths = {"path": "catalog_0.catalog_manifest", "start_index": 0, "line_lengths": list(map(len, lines))}
    (folder / "catalog_0.catalog_manifest").write_text(json.dumps(lengths) + "\n")
    listing = {
        "paths": ["catalog_0.catalog"],
        "current_index": len(lines),
        "max_len": len(lines),
        "deleted_indexes": [],
    }
    (folder / MANIFEST).write_text("\n".join([*head, json.dumps(listing), ""]))
    return folder


def errors(angles: np.ndarray, last: Path) -> dict:
    """Donkeycar's own actuator clips its angle, so that is done for it."""
    driven = np.array([-frame.twist[2] for frame in Tub(last).frames])
    misses = np.clip(angles, -1, 1) - driven
    figures = {
        "rms_error": np.sqrt(np.mean(misses**2)),
        "mean_error": abs(misses).mean(),
        "r2": 1 - np.mean(misses**2) / driven.var(),
    }
    return {name: round(float(figure), 4) for name, figure in figures.items()}


def with_casl(first: Path, last: Path, out: Path, seed: int) -> dict:
    """Every frame is scored, by the command that is in force once the exported policy has been given it."""
    result = real_data.casl("casl-train", "imitate", first, "--hold-out", last, "--out", out, "--seed", seed)
    agent = Agent(Policy(out))
    turn, angles = agent.policy.contract.actions.names.index("turn"), [0.0]
    for reading in Recording(last).readings(agent.policy.contract):
        steps = agent.feed(reading)
        angles.append(-steps[-1].decision.action[turn] if steps else angles[-1])
    return errors(np.array(angles[1:]), last) | {"wall_s": result["wall_s"]}


def with_donkeycar(first: Path, last: Path, car: Path) -> dict:
    quiet = {"stderr": subprocess.DEVNULL, "env": os.environ | {"MPLBACKEND": "agg"}}
    real_data.timed(PEER / "bin/donkey", "createcar", "--path", car, **quiet)
    train = (PEER / "bin/donkey", "train", "--tub", first, "--model", "models/pilot.h5")
    output, seconds, _ = real_data.timed(*train, cwd=car, **quiet)
    files = json.dumps([str(frame.file) for frame in Tub(last).frames])
    steer = [PEER / "bin/python", "-c", PEER_STEERING, "models/pilot.h5"]
    subprocess.run(steer, input=files, text=True, cwd=car, check=True, stdout=subprocess.DEVNULL, **quiet)
    angles = np.array(json.loads((car / "angles.json").read_text()))
    return errors(angles, last) | {"wall_s": round(seconds, 1), "epochs": output.count(" val_loss: ")}


def fetch_models(tub: Path) -> None:
    """Like installing either program, this is done once, and is not timed."""
    (camera,) = usual_robot([tub]).policy_sensors
    frozen_encoder(models_of((camera,), presets.defaults(presets.IMITATE).network)[camera.name], camera)


def main() -> None:
    given = common.arguments(__doc__, data="", seed=0, quarter=False, alone=False)
    if not given.alone:
        install_peer()
    drives, ratios = {}, {}
    with tempfile.TemporaryDirectory() as temporary:
        for name, tub in real_data.tubs(Path(given.data), Path(temporary)).items():
            fetch_models(tub)
            scratch = Path(tempfile.mkdtemp(dir=temporary))
            first, last = part_of(tub, scratch / "first", 0, 0.8), part_of(tub, scratch / "last", 0.8, 1)
            drives[name] = figures = {"casl": with_casl(first, last, scratch / "run", given.seed)}
            if given.quarter:
                quarter = part_of(tub, scratch / "quarter", 0.6, 0.8)
                figures["casl_from_a_quarter"] = with_casl(quarter, last, scratch / "quarter-run", given.seed)
            if not given.alone:
                figures["donkeycar"] = with_donkeycar(first, last, scratch / "car")
                for measure in ("rms_error", "mean_error", "wall_s"):
                    ratios[f"{name}.{measure}"] = round(figures["donkeycar"][measure] / figures["casl"][measure], 2)
            print(name, figures, file=sys.stderr, flush=True)
            shutil.rmtree(scratch)
    common.report(given.json, drives=drives, ratios=ratios)


if __name__ == "__main__":
    main()
