import hashlib
import shutil
import sqlite3
import struct

import numpy as np
import pytest
import zstandard
from mcap.writer import CompressionType, Writer

import footage
import kit
from casl_runtime.api import CaslError, Policy, Recording, Replay
from kit import MS, SECOND, T0

KINDS = [
    "ros1",
    "ros1-bz2",
    "ros1-lz4",
    "sqlite3",
    "sqlite3-file",
    "sqlite3-message",
    "mcap",
    "mcap-storage",
    "mcap-file",
]


@pytest.fixture(scope="module")
def policy(toy):
    return Policy(toy)


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    return {kind: footage.write_bag(folder / kind, kind) for kind in KINDS}


@pytest.fixture(scope="module")
def expected(policy, tmp_path_factory):
    steps = trace(Replay(policy, footage.write_video(tmp_path_factory.mktemp("video") / "v.mkv")))
    assert len(steps) == 20
    assert {step[1] for step in steps} == {"stop", "go"}
    return steps


def trace(replay):
    return [(s.time_s, s.action, s.faults, s.reset, *(a.tobytes() for a in s.moment.inputs.values())) for s in replay]


def main_file(bag):
    return bag if bag.is_file() else max(bag.iterdir(), key=lambda path: path.stat().st_size)


def fingerprint(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", KINDS)
def test_every_container_gives_the_videos_trace_and_is_left_unchanged(policy, bags, expected, kind):
    before = fingerprint(bags[kind].parent)
    assert trace(replay := Replay(policy, bags[kind])) == expected
    assert replay.result() == {"topics": {"camera": "/camera", "microphone": "/audio/audio_stamped"}, "lost": []}
    assert replay.recording.describe()["messages"] == 151
    assert fingerprint(bags[kind].parent) == before


def test_lossless_frames_and_other_chunks_of_sound_give_the_same_trace(policy, expected, tmp_path):
    assert trace(Replay(policy, footage.write_bag(tmp_path / "png", "mcap", packing="png"))) == expected
    for block in (97, 30_000):
        assert trace(Replay(policy, footage.write_video(tmp_path / f"{block}.mkv", block=block))) == expected


@pytest.mark.parametrize("slowness", [3, 0.02, 0])
def test_a_bag_that_was_not_logged_in_real_time_keeps_to_its_stamps(policy, expected, tmp_path, slowness):
    def entries(messages):
        for index, (time_ns, topic, message) in enumerate(footage.entries(messages)):
            yield T0 + 10**17 + round((time_ns - T0) * slowness) + index, topic, message

    assert trace(Replay(policy, footage.write_bag(tmp_path / "bag", "mcap", entries))) == expected


def write_mcap(path, entries, **options):
    messages, channels = footage.Messages(), {}
    with path.open("wb") as file:
        writer = Writer(file, **options)
        writer.start("ros2")
        for time_ns, topic, message in entries:
            if topic not in channels:
                channels[topic] = writer.register_channel(
                    topic, "cdr", writer.register_schema(message.__msgtype__, "ros2msg", b"")
                )
            writer.add_message(channels[topic], time_ns, bytes(messages.serialise(message)), time_ns)
        writer.finish()
    return path


@pytest.mark.parametrize(
    "options",
    [
        {"use_chunking": False},
        {"use_statistics": False},
        {"repeat_channels": False},
        {"repeat_schemas": False},
        {"compression": CompressionType.LZ4},
    ],
    ids=str,
)
def test_mcap_of_any_layout_written_topic_by_topic(policy, expected, tmp_path, options):
    entries = sorted(footage.entries(footage.Messages()), key=lambda entry: entry[1])
    assert trace(Replay(policy, write_mcap(tmp_path / "a.mcap", entries, chunk_size=50_000, **options))) == expected


def test_a_split_bag_needs_no_metadata_and_says_if_a_part_is_gone(policy, expected, tmp_path):
    entries = footage.entries(footage.Messages())
    for part in range(12):
        write_mcap(tmp_path / f"run_{part}.mcap", entries[13 * part : 13 * part + 13])
    assert trace(Replay(policy, tmp_path)) == expected
    (tmp_path / "metadata.yaml").write_text(
        "rosbag2_bagfile_information:\n  relative_file_paths: [run_0.mcap, run_12.mcap]"
    )
    assert Recording(tmp_path).losses == ["run_12.mcap: metadata.yaml lists it, but it is missing"]
    write_mcap(tmp_path / "another.mcap", entries)
    (tmp_path / "metadata.yaml").unlink()
    with pytest.raises(CaslError, match="several recordings"):
        Recording(tmp_path)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "mcap-storage"])
def test_after_a_power_cut_what_is_intact_replays_and_the_loss_is_told(policy, bags, expected, tmp_path, kind):
    file = main_file(bags[kind])
    (tmp_path / file.name).write_bytes(file.read_bytes()[: file.stat().st_size * 6 // 10])
    steps = trace(replay := Replay(policy, tmp_path))
    assert 9 <= len(steps) < 20
    assert steps[:8] == expected[:8]
    assert "cut short" in replay.result()["lost"][0]


def test_messages_that_are_only_in_sqlites_log_are_found(policy, bags, expected, tmp_path):
    live = sqlite3.connect(tmp_path / "live.db3", isolation_level=None)
    live.executescript(f"""
        PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; ATTACH '{main_file(bags["sqlite3"])}' AS whole;
        CREATE TABLE topics AS SELECT * FROM whole.topics;
        CREATE TABLE messages (id INTEGER PRIMARY KEY, topic_id, timestamp, data);
        INSERT INTO messages SELECT * FROM whole.messages""")
    (cut := tmp_path / "cut").mkdir()
    for name in ("live.db3", "live.db3-wal"):
        shutil.copy(tmp_path / name, cut)
    live.close()
    before = fingerprint(cut)
    assert trace(Replay(policy, cut)) == expected
    assert fingerprint(cut) == before


@pytest.mark.parametrize("kind", [*KINDS, "video"])
def test_random_cuts_and_corruption_give_steps_or_a_clear_error(policy, bags, tmp_path, kind):
    file = footage.write_video(tmp_path / "v.mkv", 1) if kind == "video" else main_file(bags[kind])
    whole, random, outcomes = file.read_bytes(), np.random.default_rng(7), set()
    for trial in range(12 if kind == "ros1-bz2" else 45):
        data = bytearray(whole)
        # Most bytes are pixels, so aim at the two ends as well, where the structure is.
        low, high = [(0, len(data)), (0, 6000), (len(data) - 3000, len(data))][trial % 3]
        if trial % 5 == 0:
            del data[random.integers(low, high) :]
        for at in random.integers(low, high, 0 if trial % 5 == 0 else 3 ** (trial % 4)):
            data[at : at + 4] = [bytes(4), b"\xff" * 4, random.bytes(4)][random.integers(3)]
        (damaged := tmp_path / f"damaged{''.join(file.suffixes)}").write_bytes(data)
        try:
            Recording(damaged).describe()
            outcomes.add(len(list(Replay(policy, damaged))) > 0)
        except CaslError:
            outcomes.add("refused")
    assert True in outcomes


def test_sizes_past_the_limits_are_refused_without_being_unpacked(policy, tmp_path):
    compressor = zstandard.ZstdCompressor(level=1).compressobj(size=600 << 20)
    bomb = b"".join(compressor.compress(bytes(1 << 20)) for _ in range(600)) + compressor.flush()
    with (tmp_path / "message.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros2")
        writer.add_message(
            writer.register_channel("/camera", "cdr", writer.register_schema("sensor_msgs/msg/Image", "", b"")),
            T0,
            bomb,
            T0,
        )
        writer.finish()
    with pytest.raises(CaslError, match="past the limit of 512 MiB"):
        list(Replay(policy, tmp_path / "message.mcap", muted=["microphone"]))

    chunk = struct.pack("<QQQII4sQ", T0, T0, 600 << 20, 0, 4, b"zstd", len(bomb)) + bomb
    (tmp_path / "chunk.mcap").write_bytes(b"\x89MCAP0\r\n" + struct.pack("<BQ", 6, len(chunk)) + chunk)
    (tmp_path / "file.db3.zstd").write_bytes(bomb)
    for name, message in (("chunk.mcap", "past the limit of 512 MiB"), ("file.db3.zstd", "over 1,000 times its size")):
        with pytest.raises(CaslError, match=message):
            Recording(tmp_path / name)


@pytest.mark.parametrize("kind", ["ros1", "sqlite3", "mcap"])
def test_start_and_end_count_from_the_start_of_the_recording(policy, tmp_path, kind):
    steps = list(Replay(policy, footage.write_bag(tmp_path / "bag", kind, seconds=4), start_s=2.02, end_s=3.0))
    assert len(steps) == 10
    assert 2.0 < steps[0].time_s < steps[-1].time_s < 3.0
    assert steps[0].moment.inputs["microphone"][:100].any()


def test_topics_are_chosen_only_when_one_fits(policy, tmp_path):
    def entries(messages):
        for index, name in enumerate(["/front", "/front/compressed", "/rear"]):
            yield T0 + index * MS, name, messages.image(T0, kit.picture(60 + 60 * index, 0), "png" * (index == 1))
        yield (
            T0 + 3 * MS,
            "/depth",
            messages.make("Image", messages.header(T0), 1, 1, "16UC1", 0, 2, np.zeros(2, np.uint8)),
        )

    bag = footage.write_bag(tmp_path / "bag", "mcap", entries)
    for topics, message in [
        ({}, "camera: /front, /rear; choose with --topic camera=TOPIC$"),
        ({"camera": "/depth"}, "/depth holds depth, not pictures"),
        ({"camera": "/side"}, "no messages on /side; the topics that can feed camera are: /front"),
        ({"camera": "/rear"}, "has no microphone.*--mute microphone"),
    ]:
        with pytest.raises(CaslError, match=message):
            Replay(policy, bag, topics=topics)
    (step,) = Replay(policy, bag, topics={"camera": "rear"}, muted=["microphone"])
    assert step.action == "go"


def test_bare_pcm_asks_for_its_rate_and_notices_a_second_channel(policy, tmp_path):
    def entries(messages):
        for index, block in enumerate(kit.tone(300, 3, 16_000, channels=2).reshape(-1, 640)):
            yield T0 + index * 20 * MS, "/audio", messages.make("AudioData", block.view(np.uint8))

    def heard(**options):
        return [step.moment.inputs["microphone"] for step in Replay(policy, bag, muted=["camera"], **options)]

    bag = footage.write_bag(tmp_path / "bag", "ros1", entries)
    for options, message in (({}, "add --audio-rate"), ({"audio_rate_hz": 16_000}, "add --audio-channels")):
        with pytest.raises(CaslError, match=message):
            heard(**options)
    assert kit.pitch(heard(audio_rate_hz=16_000, audio_channels=2)[2:22]) == 300


def test_a_pause_of_years_is_skipped(policy, tmp_path):
    def entries(messages):
        for time_ns in (T0, T0 + 10**8 * SECOND):
            data = kit.tone(300, 1, 16_000).view(np.uint8).ravel()
            yield (
                time_ns + SECOND,
                "/audio",
                messages.make("RawAudio", messages.time(time_ns), data, "pcm-s16", 16_000, 1),
            )

    assert 10 <= len(list(Replay(policy, footage.write_bag(tmp_path / "bag", "mcap", entries), muted=["camera"]))) <= 25


def test_a_video_whose_tags_are_not_utf_8_replays(policy, tmp_path):
    video = footage.write_video(tmp_path / "v.mkv")
    steps, content = len(list(Replay(policy, video))), video.read_bytes()
    assert b"Lavf" in content
    video.write_bytes(content.replace(b"Lavf", "Café".encode("latin-1")))
    assert len(list(Replay(policy, video))) == steps > 0
