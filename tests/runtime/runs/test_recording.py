import json
import os
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader

import footage
import kit
from casl_runtime.api import Agent, CaslError, Policy, Reading, Recorder, Verification
from casl_runtime.runs import recorder
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor
from kit import BRIGHT, MS, T0
from tamper import rewrite, with_changed_frame

MESSAGES = footage.Messages()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    arguments = ("--episodes", 8, "--seed", 5, "--record", folder / "bag", "--trace", folder / "live.csv")
    kit.casl("run", "mining", "--sim", "mining", "--fast", *arguments)
    return folder / "bag"


def verified(policy, bag, **options):
    verification = Verification(Policy(policy), bag, **options)
    return {"steps": len(list(verification))} | verification.result()


def test_other_readers_open_it_and_find_everything(recorded):
    steps = len(kit.rows(recorded.parent / "live.csv"))
    with AnyReader([recorded]) as reader:
        found = [(c.topic, reader.deserialize(data, c.msgtype)) for c, _, data in reader.messages()]
    with (recorded / "bag_0.mcap").open("rb") as file:
        assert len(list(make_reader(file, validate_crcs=True).iter_messages())) == len(found) == 3 * steps + 1
    run = json.loads(found[0][1].data)
    assert (run["seed"], run["policy_sha256"]) == (5, Policy("mining").sha256)
    assert [topic for topic, _ in found[1:4]] == ["/casl/sensors/microphone", "/casl/sensors/camera", "/casl/decision"]
    values = {pair.key: pair.value for pair in found[3][1].status[0].values}
    assert (values["reset"], values["first_sample.microphone"], values["end_sample.microphone"]) == ("1", "0", "1600")


def test_verifying_and_plain_replay_both_give_the_live_trace(recorded, tmp_path):
    live = kit.rows(recorded.parent / "live.csv")
    assert (
        kit.casl("replay", "mining", recorded, "--verify", "--trace", tmp_path / "v.csv")["verdict"]
        == "no step differs"
    )
    assert kit.rows(tmp_path / "v.csv") == live
    kit.casl("replay", "mining", recorded, "--choice", "sample", "--seed", 5, "--trace", tmp_path / "r.csv")
    assert [row | {"time_s": 0} for row in kit.rows(tmp_path / "r.csv")] == [row | {"time_s": 0} for row in live]


def test_one_changed_pixel_is_found_at_its_step(recorded, tmp_path):
    result = kit.casl("replay", "mining", with_changed_frame(recorded, tmp_path / "a.mcap", 11), "--verify", code=1)
    assert result["first_difference"]["step"] == 11
    assert "camera reading is not the one that was recorded" in result["verdict"]


def test_changed_sound_is_found_at_its_step(recorded, tmp_path):
    def silence(topic, index, data):
        return data[:-3200] + bytes(3200) if (topic, index) == ("/casl/sensors/microphone", 6) else data

    assert verified("mining", rewrite(recorded, tmp_path / "a.mcap", silence))["first_difference"]["step"] == 6


def test_from_another_platform_it_allows_rounding_and_follows_the_option(recorded, tmp_path):
    def elsewhere(nudge):
        def change(topic, index, data):
            if topic == "/casl/run":
                return data.replace(b"CPUExecutionProvider", b"GPUExecutionProvider")
            if topic != "/casl/decision":
                return data
            message = (store := MESSAGES.store).deserialize_cdr(data, "diagnostic_msgs/msg/DiagnosticArray")
            for pair in message.status[0].values:
                if pair.key == "probability.up":
                    pair.value = str(float(pair.value) + nudge * (index >= 3))
            return bytes(store.serialize_cdr(message, message.__msgtype__))

        return verified("mining", rewrite(recorded, tmp_path / f"{nudge}.mcap", change))

    assert (elsewhere(0.005)["ok"], elsewhere(0.005)["followed_recorded_option"]) == (True, True)
    assert elsewhere(0.1)["first_difference"]["step"] == 3


def test_another_policy_is_shown_where_it_disagrees(toy, tmp_path):
    bag = tmp_path / "run.mcap"
    kit.casl("replay", toy, footage.write_video(tmp_path / "v.mkv"), "--record", bag)
    assert verified(toy, bag)["ok"]
    sensors = (ImageSensor(width=32, height=20, channels=3), AudioSensor(rate_hz=8000, samples=2000))
    result = verified(kit.toy_policy(tmp_path / "timid.onnx", sensors, threshold=0.9), bag)
    assert (result["same_policy"], result["differing_ranges"]) == (False, [[5, 9], [15, 19]])
    assert result["first_difference"]["reason"] == "the action is stop, and was go"


def test_a_bag_is_never_overwritten_and_only_ours_can_be_verified(recorded, tmp_path):
    assert "never overwrites" in kit.refusal("run", "mining", "--sim", "mining", "--record", recorded)
    with pytest.raises(CaslError, match="make one with --record"):
        verified("mining", footage.write_bag(tmp_path / "bag", "mcap"))
    newer = rewrite(
        recorded, tmp_path / "a.mcap", lambda topic, index, data: data.replace(b'{"format":1', b'{"format":2', 1)
    )
    with pytest.raises(CaslError, match="from a newer casl"):
        verified("mining", newer)


def test_a_killed_recorder_loses_under_a_second(tmp_path):
    command = [
        "run",
        "mining",
        "--sim",
        "mining",
        "--episodes",
        "99",
        "--record",
        tmp_path / "bag",
        "--trace",
        tmp_path / "t.csv",
    ]
    with subprocess.Popen([Path(sys.executable).with_name("casl"), *command]) as process:
        kit.wait_until(lambda: (tmp_path / "t.csv").exists() and len(kit.rows(tmp_path / "t.csv")) >= 24)
        process.kill()
    result = verified("mining", tmp_path / "bag")
    assert result["ok"]
    assert result["steps"] >= len(kit.rows(tmp_path / "t.csv")) - 10
    assert "cut short" in result["lost"][0]


def test_a_full_disk_is_told_at_once_and_the_run_goes_on(tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    arguments = (
        "run",
        "mining",
        "--sim",
        "mining",
        "--fast",
        "--episodes",
        200,
        "--record",
        tmp_path / "bag",
        "--json",
    )
    done = kit.command("casl", *arguments, code=1, preexec_fn=small_disk)
    assert "the recording has stopped early" in done.stderr
    assert json.loads(done.stdout)["episodes"] == 200
    assert verified("mining", tmp_path / "bag")["steps"] > 10


def test_a_stalled_disk_never_stalls_a_step_and_says_what_it_lost(toy, tmp_path, monkeypatch):
    is_stalled, disk_is_back, complaints, fsync = threading.Event(), threading.Event(), [], os.fsync
    monkeypatch.setattr(recorder, "BACKLOG_BYTES", 400_000)
    monkeypatch.setattr(os, "fsync", lambda file: (is_stalled.set(), disk_is_back.wait(), fsync(file)))
    agent = Agent(Policy(toy), muted=["microphone"])
    agent.observers.append(recording := Recorder(tmp_path / "bag", agent, complaints.append))
    assert is_stalled.wait(5)
    for index in range(30):
        assert agent.feed(Reading("camera", kit.picture(BRIGHT, index), T0 + index * 100 * MS))
    disk_is_back.set()
    time.sleep(0.1)
    recording.close()
    assert (len(complaints), recording.frames_lost) == (1, 21)  # nine frames and their decisions fit
    assert "too slow" in complaints[0]
    assert verified(toy, tmp_path / "bag")["verdict"].startswith(
        "step 9 is the first that differs: its camera reading is missing"
    )
