"""`imitate` at its defaults. The first run on a machine downloads the models."""

import json
import os
import socket
import sys

import huggingface_hub
import numpy as np
import pytest
from test_imitation import ACTIONS, teleoperated

import footage
import kit
from casl_runtime.api import Agent, CaslError, Policy, Recording
from casl_runtime.sensors.image import ImageSensor
from casl_training import cli
from casl_training.checkpoint import Checkpoint
from casl_training.models.cues import GATE_CLASSES, NOTHING, blank_logits
from casl_training.pretrained import hub
from casl_training.pretrained.senses import DEFAULT_MODELS

ANGLES = np.sin(np.arange(400) / 9).round(3).tolist()


def train(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["casl-train", *map(str, arguments), "--json"])
    return cli._dispatch()


def forbid_the_hub(monkeypatch):
    monkeypatch.setattr(hub, "frozen_encoder", None)


def test_a_tub_needs_no_settings_and_its_run_goes_on_with_no_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tub = footage.write_tub(tmp_path / "tub", ANGLES, deleted=range(100, 120))
    result = train(monkeypatch, "imitate", tub, "--steps", 15_000)
    assert (result["policy"], result["ok"], result["found"]["steps"]) == ("runs/imitate/policy.onnx", True, 380)
    agent = Agent(Policy("runs/imitate"))
    steps = [step for reading in Recording(tub).readings(agent.policy.contract) for step in agent.feed(reading)]
    turns = [step.decision.action[1] for step in steps[-70:]]
    assert np.corrcoef(turns, ANGLES[-70:])[0, 1] < -0.95

    forbid_the_hub(monkeypatch)
    monkeypatch.setattr("casl_training.train.export", lambda *_: 0.0)
    cached = {path: path.stat().st_mtime_ns for path in (tmp_path / "runs/imitate/cache").iterdir()}
    assert train(monkeypatch, "imitate", tub, "--resume", "--steps", 16_000)["steps"] >= 16_000
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "runs/imitate/cache").iterdir()} == cached

    gentler = footage.write_tub(tmp_path / "gentler", [angle / 2 for angle in ANGLES[:60]])
    barely = ("--steps", 1, "--learner.learning-rate", 1e-9, "--out", "again")
    train(monkeypatch, "imitate", gentler, "--init", "runs/imitate/policy.onnx", *barely)
    first, second = (Checkpoint.read(tmp_path / name) for name in ("runs/imitate", "again"))
    assert first.interface.actions.high != second.interface.actions.high
    heads = "network/options.heads.weight"
    np.testing.assert_allclose(first.tensors[heads], second.tensors[heads], atol=1e-6)


def test_a_drive_with_talk_gives_one_file_that_obeys_and_is_recorded_verified_and_reported(tmp_path, monkeypatch):
    bag, run = tmp_path / "drive.mcap", tmp_path / "run"
    kit.casl("demonstrate", "track-1", bag, "--minutes", 10)
    monkeypatch.setattr("casl_training.imitation.features.MOST_VIEWS", 1)
    cues = train(monkeypatch, "imitate", bag, "--out", run)["found"]["cues"]
    assert sorted(cue["sounds_like"] for cue in cues.values()) == ["go", "left", "right", "stop"]
    assert (run / "policy.onnx").stat().st_size < 25e6

    # Sound that starts, or that comes back after a gap, is no word.
    detector = Checkpoint.read(run).senses.encoders["microphone"]
    hum = np.random.default_rng(0).normal(0, 0.001, 12_800).cumsum().astype(np.float32)[:, None]
    onsets = detector.encode_all(hum * (np.arange(12_800) >= start)[:, None] for start in range(0, 12_800, 800))
    assert ((onsets + blank_logits(2))[:, :GATE_CLASSES].argmax(axis=1) == NOTHING).all()

    played = kit.casl("run", run, "--sim", "track-1", "--fast", "--episodes", 4, "--record", tmp_path / "played")
    assert played["success_rate"] >= 0.75, played["endings"]
    verified = kit.casl("replay", run, tmp_path / "played", "--verify", "--report", tmp_path / "why.html")
    assert (verified["verdict"], verified["steps"]) == ("no step differs", played["steps"])
    deaf = kit.casl("run", run, "--sim", "track-1", "--fast", "--episodes", 1, "--mute", "microphone")
    assert deaf["endings"] == {"did not start": 1}

    forbid_the_hub(monkeypatch)
    monkeypatch.setattr("casl_training.train.export", lambda *_: 0.0)
    kit.casl("demonstrate", "track-1", tmp_path / "short.mcap", "--minutes", 0.5)
    more = train(
        monkeypatch, "imitate", tmp_path / "short.mcap", "--init", run, "--steps", 1, "--out", tmp_path / "more"
    )
    assert more["found"]["cues"] == "those of the earlier run are kept"
    tiny = ("--steps", 1, "--learner.worlds", 2, "--machine.workers", 0, "--out", tmp_path / "practised")
    train(monkeypatch, "track-1", "--init", run, *tiny)
    assert Checkpoint.read(tmp_path / "practised").senses.encoders == Checkpoint.read(run).senses.encoders


def test_a_microphone_that_tells_nothing_is_ignored_and_the_policy_sets_off(tmp_path, monkeypatch):
    bag = teleoperated(tmp_path / "bag", seconds=8, spell=25)
    (tmp_path / "robot.yaml").write_text(f"sensors:\n  camera:\n  microphone:\n{ACTIONS}")
    result = train(monkeypatch, "imitate", bag, "--config", tmp_path / "robot.yaml", "--steps", 8000, "--out", tmp_path)
    assert "ignores the microphone" in result["found"]["cues"]
    assert result["held_out"]["score"] > 0.85
    assert result["held_out"]["loss_from_muting"]["microphone"] == {"forward": 0, "turn": 0}


def test_a_simulator_is_learned_through_pretrained_senses(tmp_path, monkeypatch):
    result = train(monkeypatch, "track", "--steps", 1, "--learner.worlds", 2, "--out", tmp_path, "--machine.workers", 1)
    assert result["export_difference"] < 1e-3
    assert Policy(tmp_path).contract.sensor("microphone").samples == 12_800


def test_a_folder_gives_the_encoder_that_its_name_does_and_a_wrong_one_is_named(tmp_path, monkeypatch):
    camera = ImageSensor(width=64, height=48, channels=3)
    by_name = hub.frozen_encoder(DEFAULT_MODELS["image"], camera)
    folder = huggingface_hub.snapshot_download(DEFAULT_MODELS["image"], allow_patterns=hub.FILES)
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda _: tmp_path)
    picture = camera.noise(np.random.default_rng(0), camera.blank())
    np.testing.assert_allclose(hub.frozen_encoder(folder, camera).encode(picture), by_name.encode(picture), atol=1e-5)
    assert not by_name.encode(camera.blank()).any()

    (tmp_path / "model").mkdir()
    with pytest.raises(CaslError, match="does not hold a model's config"):
        hub.frozen_encoder(str(tmp_path / "model"), camera)
    (tmp_path / "model/config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(CaslError, match=r"camera needs a resnet model, and the one in .* is bert"):
        hub.frozen_encoder(str(tmp_path / "model"), camera)


def test_with_no_network_there_is_one_clear_message(tmp_path):
    tub = footage.write_tub(tmp_path / "tub", ANGLES[:40])
    with socket.socket() as closed:  # it is bound and does not listen, so a connection is refused
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        environment = os.environ | {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        done = kit.command("casl-train", "imitate", tub, "--out", tmp_path / "run", code=2, env=environment)
    *found, message = done.stderr.splitlines()
    assert all(line.startswith(("found:", "  ")) for line in found)
    assert message.startswith("casl-train: microsoft/resnet-18 cannot be downloaded")
    assert "--network.models camera=FOLDER" in message
