import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kit
from casl_runtime.errors import CaslError
from casl_runtime.media.sound import Sound
from casl_runtime.messages.layouts import in_memory
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.settings import FormatHint
from casl_runtime.sensors.vector import VectorSensor
from casl_runtime.util.times import SECOND
from footage import OTHER_AUDIO_TYPES, Messages
from kit import T0

ROS2, ROS1, OTHER = Messages(), Messages(is_ros1=True), Messages(audio_types=OTHER_AUDIO_TYPES)
TONE = kit.tone(700, 1.0, 44_100, channels=2)
MP3 = kit.mp3(TONE, 44_100)
chunk_sizes = st.lists(st.integers(1, 9000), min_size=1, max_size=5).filter(lambda sizes: np.mean(sizes) > 200)


def cut(values, sizes):
    edges = np.cumsum(np.resize(sizes, len(values)))
    return np.split(values, edges[edges < len(values)])


def hear(messages, sent, info=None, **given):
    """What a 16 kHz policy hears of these messages."""
    decoder = AudioSensor().decoder(sent[0].__msgtype__, "ros1" if messages.is_ros1 else "cdr", FormatHint(**given))
    if info:
        decoder.take_info(info)
    track, time_ns = AudioSensor().track(), T0
    for message in sent:
        if reading := decoder.decode(in_memory(messages.serialise(message)), time_ns):
            if isinstance(reading.value, CaslError):
                raise reading.value
            if len(reading.value.samples):
                track.add(reading.value, time_ns)
            time_ns += reading.value.duration_ns
    return track.read(4000, 12_000)


def assert_is_the_tone(heard):
    assert kit.pitch(heard) == 700
    assert heard.std() == pytest.approx(10_000 / 32768 / 2**0.5, rel=0.08)
    power = np.abs(np.fft.rfft(heard.ravel())) ** 2
    assert power.max() > 0.98 * power.sum()  # a lost or doubled sample would smear it


@settings(max_examples=8)
@given(chunk_sizes)
@pytest.mark.parametrize("messages", [ROS1, ROS2])
@pytest.mark.parametrize("is_stamped", [False, True])
@pytest.mark.parametrize("coding", ["mp3", "mp3 with info", "mp3 joined late", "wave", "wave with info"])
def test_audio_capture_in_any_chunking(messages, is_stamped, coding, sizes):
    payload = MP3[333 * ("late" in coding) :] if "mp3" in coding else TONE.tobytes()
    sent = [messages.make("AudioData", chunk) for chunk in cut(np.frombuffer(payload, np.uint8), sizes)]
    if is_stamped:
        sent = [messages.make("AudioDataStamped", messages.header(0), data) for data in sent]
    info = messages.make("AudioInfo", 2, 44_100, "S16LE", 128, coding.split()[0]) if "info" in coding else None
    assert_is_the_tone(hear(messages, sent, info, **({"rate_hz": 44_100, "channels": 2} if coding == "wave" else {})))


SAMPLES = {
    "F32LE": (TONE / 32768).astype("<f4"),
    "S32LE": TONE.astype("<i4") << 16,
    "S16LE": TONE,
    "S8": (TONE >> 8).astype("i1"),
    "U8": ((TONE >> 8) + 128).astype("u1"),
    "S16BE": TONE.astype(">i2"),
    "S24LE": (TONE.astype("<i4") << 8).view("u1").reshape(-1, 4)[:, :3].copy(),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_format_that_audio_info_names(name):
    sent = [ROS2.make("AudioData", chunk) for chunk in cut(SAMPLES[name].view(np.uint8).ravel(), [1001])]
    assert_is_the_tone(hear(ROS2, sent, ROS2.make("AudioInfo", 2, 44_100, name, 0, "wave")))


@settings(max_examples=5)
@given(chunk_sizes)
@pytest.mark.parametrize(("field", "code"), list(enumerate([1, 2, 8, 16, 32])))
def test_the_other_audio_common_in_each_format(field, code, sizes):
    def data(block):
        arrays = [np.zeros(0, dtype) for dtype in ("f4", "i4", "i2", "i1", "u1")]
        arrays[field] = block.ravel()
        return OTHER.make("AudioData", *arrays)

    blocks, info = cut(list(SAMPLES.values())[field], sizes), OTHER.make("AudioInfo", code, 2, 44_100, 0)
    stamped = [OTHER.make("AudioStamped", OTHER.header(T0), OTHER.make("Audio", data(b), info)) for b in blocks]
    assert_is_the_tone(hear(OTHER, stamped))
    assert_is_the_tone(hear(OTHER, [data(block) for block in blocks], info))  # the name that both packages use


@settings(max_examples=8)
@given(chunk_sizes)
def test_foxglove_raw_audio(sizes):
    chunks = cut(TONE.view(np.uint8).ravel(), sizes)
    assert_is_the_tone(hear(ROS2, [ROS2.make("RawAudio", ROS2.time(T0), c, "pcm-s16", 44_100, 2) for c in chunks]))


def test_bare_pcm_is_never_guessed_at():
    with pytest.raises(CaslError, match="no AudioInfo gives its sample rate"):
        hear(ROS2, [ROS2.make("AudioData", chunk) for chunk in cut(TONE.view(np.uint8).ravel(), [1000])])


@pytest.mark.parametrize("level", [1, 5, 1500, 30_000])
def test_noise_is_not_taken_for_mp3(level):
    noise = np.random.default_rng(level).integers(-level, level, 20_000).astype("<i2")
    sent = [ROS2.make("AudioData", chunk) for chunk in cut(noise.view(np.uint8), [320])]
    assert np.array_equal(hear(ROS2, sent, rate_hz=16_000).ravel() * 32768, noise[4000:12_000])


@given(chunk_sizes)
def test_resampling_does_not_depend_on_chunking(sizes):
    def resampled(blocks):
        track, taken = AudioSensor().track(), 0
        for block in blocks:
            track.add(Sound(block, 44_100), T0 + taken * SECOND // 44_100)
            taken += len(block)
        return track.read(0, track.window_end(T0 + SECOND * 8 // 10))

    assert np.array_equal(resampled(cut(TONE, sizes)), resampled([TONE]))


def test_our_own_sound_message_is_exact():
    type_name, data = AudioSensor().encode(Sound(TONE, 44_100), T0, starts_episode=True)
    reading = AudioSensor().decoder(type_name).decode(in_memory(data), 0)
    assert (reading.stamp_ns, reading.starts_episode, reading.value.rate_hz) == (T0, True, 44_100)
    assert np.array_equal(reading.value.samples, TONE)


def test_vectors_are_picked_by_name():
    def picked(message, *fields):
        decoder = VectorSensor(name="body", fields=fields).decoder(message.__msgtype__)
        return decoder.decode(in_memory(ROS2.serialise(message)), T0).value().tolist()

    make, header, none = ROS2.make, ROS2.header(T0), np.zeros(36)
    joints = make("JointState", header, ["hip", "knee"], np.array([1.0, 2]), np.array([3.0, 4]), np.zeros(0))
    turn, push, level = (
        make("Vector3", 1.0, 2.0, 3.0),
        make("Vector3", 4.0, 5.0, 6.0),
        make("Quaternion", 0.0, 0.0, 0.0, 1.0),
    )
    imu = make("Imu", header, level, none[:9], turn, none[:9], push, none[:9])
    pose = make("PoseWithCovariance", make("Pose", make("Point", 7.0, 8.0, 9.0), level), none)
    odometry = make("Odometry", header, "base", pose, make("TwistWithCovariance", make("Twist", push, turn), none))
    assert picked(joints, "position.knee", "velocity.hip") == [2, 3]
    assert picked(imu, "angular_velocity.z", "linear_acceleration.x") == [3, 4]
    assert picked(odometry, "pose.pose.position.y", "twist.twist.linear.x") == [8, 4]
    with pytest.raises(CaslError, match=r"no number called 'effort\.hip'"):
        picked(joints, "effort.hip")
