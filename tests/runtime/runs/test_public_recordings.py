"""Other people's files, as they came. Each behaviour is also tested on generated footage in test_replay.py."""

from dataclasses import replace

import numpy as np
import pytest

import kit
from casl_runtime.api import Agent, CaslError, Policy, Recording, Replay, Sound
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.util.times import SECOND

pytestmark = pytest.mark.optional
DEAF = {"muted": ["microphone"]}


@pytest.fixture(scope="module")
def policy():
    return Policy("mining")


def test_the_film_replays_whole_with_both_sensors(recordings, tmp_path):
    kit.casl(
        "replay",
        "mining",
        recordings / "bunny.webm",
        "--trace",
        tmp_path / "t.csv",
        "--dump-inputs",
        tmp_path / "i.npz",
    )
    rows, inputs = kit.rows(tmp_path / "t.csv"), np.load(tmp_path / "i.npz")
    assert len(rows) == 300
    assert float(rows[-1]["time_s"]) > 29.8
    assert inputs["camera"][150].std() > 10
    assert (inputs["microphone"][1:].std(axis=1) > 0).all()


def test_the_film_gives_the_same_steps_however_its_sound_is_chunked(recordings, policy):
    readings = list(Recording(recordings / "bunny.webm").readings(policy.contract, ["camera"]))
    samples = np.concatenate([reading.value.samples for reading in readings])
    start_ns = readings[0].received_ns - readings[0].value.duration_ns

    def rechunked(size):
        for at in range(0, len(samples), size):
            sound = Sound(samples[at : at + size], 44_100)
            yield replace(readings[0], value=sound, received_ns=start_ns + at * SECOND // 44_100 + sound.duration_ns)

    def outcome(readings):
        agent = Agent(policy, live=False, muted=["camera"])
        steps = [step for reading in readings for step in agent.feed(reading)] + agent.finish()
        return [(step.time_s, step.faults, step.decision.probabilities.tobytes()) for step in steps]

    assert outcome(readings) == outcome(rechunked(131)) == outcome(rechunked(50_000))


def test_spot(recordings, policy, tmp_path):
    with pytest.raises(CaslError, match=r"camera: \S+frontleft/image, \S+hand_color/image, \S+hand_mono/image; choose"):
        Replay(policy, recordings / "spot-raw.bag", **DEAF)
    colour = Policy(kit.toy_policy(tmp_path / "p.onnx", (ImageSensor(channels=3),)))
    for camera in ("frontleft", "hand_mono", "hand_color"):
        raw, packed = (
            next(iter(Replay(colour, recordings / bag, topics={"camera": f"/spot/camera/{camera}/image{suffix}"})))
            .moment.inputs["camera"]
            .astype(int)
            for bag, suffix in (("spot-raw.bag", ""), ("spot-compressed.bag", "/compressed"))
        )
        assert raw.std() > 5
        assert np.abs(raw - packed).mean() < 3
    assert np.abs(raw - packed).mean() < np.abs(raw - packed[..., ::-1]).mean()


def test_audio_with_no_audio_info(recordings, policy):
    def heard(name, **options):
        steps = list(Replay(policy, recordings / name, muted=["camera"], **options))
        assert not any(step.faults for step in steps[1:])
        return np.concatenate([step.moment.inputs["microphone"] for step in steps]).ravel()

    with pytest.raises(CaslError, match="--audio-rate"):
        heard("audio_300hz.bag")
    assert kit.pitch(heard("audio_300hz.bag", audio_rate_hz=16_000)) == pytest.approx(300, abs=2)
    applause = heard("applause.bag", audio_rate_hz=44_100, audio_channels=2)
    assert len(applause) / 16_000 == pytest.approx(16, abs=0.1)
    assert np.count_nonzero(applause[1600:] == 0) < 5


@pytest.mark.parametrize(("name", "steps"), [("old-stamps.bag", 4), ("folder.bag", 3)])
def test_odd_stamps_replay(recordings, policy, name, steps):
    assert len(list(Replay(policy, recordings / name, **DEAF))) == steps


@pytest.mark.parametrize(
    ("name", "messages", "refusal"),
    [
        ("turtle-bz2.bag", 8647, "has no camera"),
        ("split-mcap", 6074, "has no camera"),
        ("zstd-no-metadata", 775, "has no camera"),
        ("spot-compressed-depth.bag", 1, r"has no camera.*compressedDepth \(depth\)"),
        ("empty", 0, "is empty"),
    ],
)
def test_a_bag_with_no_camera_is_described_and_refused(recordings, policy, name, messages, refusal):
    described = Recording(recordings / name).describe()
    assert (described["messages"], described["lost"]) == (messages, [])
    assert described["duration_s"] == 0 if messages <= 1 else described["duration_s"] > 0
    with pytest.raises(CaslError, match=refusal):
        Replay(policy, recordings / name, **DEAF)


def test_json_is_refused_by_name(recordings):
    assert "encoded as json" in kit.refusal("inspect", recordings / "json-profile.mcap")
    assert "encoded as json" in kit.refusal("replay", "mining", recordings / "json-profile.mcap")
