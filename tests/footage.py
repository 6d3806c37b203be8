"""The same made-up footage in every container, written by libraries other than casl."""

import json
from fractions import Fraction

import av
import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from kit import BRIGHT, DARK, MS, SECOND, T0, picture, tone

RATE_HZ, FPS, BLOCK = 48_000, 25, 960
AUDIO_TYPES = {
    "audio_common_msgs/msg/AudioData": "uint8[] data",
    "audio_common_msgs/msg/AudioDataStamped": "std_msgs/Header header\nAudioData audio",
    "audio_common_msgs/msg/AudioInfo": (
        "uint8 channels\nuint32 sample_rate\nstring sample_format\nuint32 bitrate\nstring coding_format"
    ),
    "foxglove_msgs/msg/RawAudio": (
        "builtin_interfaces/Time timestamp\nuint8[] data\nstring format\nuint32 sample_rate\nuint32 number_of_channels"
    ),
}
OTHER_AUDIO_TYPES = {
    "audio_common_msgs/msg/AudioData": (
        "float32[] float32_data\nint32[] int32_data\nint16[] int16_data\nint8[] int8_data\nuint8[] uint8_data"
    ),
    "audio_common_msgs/msg/AudioInfo": "int32 format\nint32 channels\nint32 rate\nint32 chunk",
    "audio_common_msgs/msg/Audio": "AudioData audio_data\nAudioInfo info",
    "audio_common_msgs/msg/AudioStamped": "std_msgs/Header header\nAudio audio",
}


class Messages:
    def __init__(self, is_ros1=False, audio_types=AUDIO_TYPES):
        self.is_ros1 = is_ros1
        self.store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
        for name, text in audio_types.items():
            self.store.register(get_types_from_msg(text, name))

    def make(self, name, *fields):
        (full_name,) = (key for key in self.store.types if key.endswith(f"/msg/{name}"))
        return self.store.types[full_name](*fields)

    def time(self, stamp_ns):
        return self.store.types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, SECOND))

    def header(self, stamp_ns):
        return self.make("Header", *[0] * self.is_ros1, self.time(stamp_ns), "sensor")

    def image(self, stamp_ns, pixels, packing=None):
        if packing:
            data = cv2.imencode(f".{packing}", pixels[..., ::-1])[1].ravel()
            return self.make("CompressedImage", self.header(stamp_ns), f"rgb8; {packing} compressed bgr8", data)
        height, width, _ = pixels.shape
        return self.make("Image", self.header(stamp_ns), height, width, "rgb8", 0, 3 * width, pixels.ravel())

    def serialise(self, message):
        return (self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr)(message, message.__msgtype__)


def frames(seconds, size=(96, 128), spell=12):
    return (picture(BRIGHT if index // spell % 2 else DARK, index, size) for index in range(seconds * FPS))


def sound(seconds):
    return (tone(440, seconds, RATE_HZ, 2) * np.linspace(0.2, 1, seconds * RATE_HZ)[:, None]).astype(np.int16)


def entries(messages, seconds=2, packing=None, stamp_offset_ns=0, spell=12):
    """(log time, topic, message). Each arrives a little after it was captured."""
    found = [(T0 + 30 * MS, "/audio/audio_info", messages.make("AudioInfo", 2, RATE_HZ, "S16LE", 0, "wave"))]
    for index, pixels in enumerate(frames(seconds, spell=spell)):
        time_ns = T0 + index * SECOND // FPS
        found.append(
            (time_ns + (4 + index % 3) * MS, "/camera", messages.image(time_ns + stamp_offset_ns, pixels, packing))
        )
    for index, block in enumerate(sound(seconds).reshape(-1, 2 * BLOCK)):
        time_ns, data = T0 + index * 20 * MS, messages.make("AudioData", block.view(np.uint8))
        found.append(
            (
                time_ns + 23 * MS,
                "/audio/audio_stamped",
                messages.make("AudioDataStamped", messages.header(time_ns), data),
            )
        )
    return sorted(found, key=lambda entry: entry[0])


def write_bag(path, kind, make_entries=entries, messages=None, **options):
    """`kind` is ros1, sqlite3 or mcap, and then perhaps a dash and a compression."""
    container, _, compression = kind.partition("-")
    messages = messages or Messages(is_ros1=container == "ros1")
    if messages.is_ros1:
        writer = rosbag1.Writer(path := path.with_suffix(".bag"))
        writer.chunk_threshold = 100_000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression.upper()])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[container.upper()])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression.upper()], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for time_ns, topic, message in make_entries(messages, **options):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=messages.store)
            writer.write(connections[topic], time_ns, messages.serialise(message))
    return path


def write_tub(folder, angles, period_ms=50, deleted=(), size=(120, 160)):
    """A Donkeycar tub, whose pictures have a bright bar on the side that the driver steers to."""
    (folder / "images").mkdir(parents=True)
    random, lines = np.random.default_rng(0), []
    for index, angle in enumerate(angles):
        pixels = random.integers(40, 80, (*size, 3), np.uint8)
        column = round(size[1] * (0.5 + 0.4 * angle))
        pixels[:, column - 8 : column + 8] = 220
        cv2.imwrite(str(folder / "images" / (name := f"{index}_cam_image_array_.jpg")), pixels)
        record = {"_index": index, "_timestamp_ms": 1_600_000_000_000 + period_ms * index, "cam/image_array": name}
        lines.append(json.dumps(record | {"user/angle": angle, "user/mode": "user", "user/throttle": 0.4}) + "\n")
    (folder / "catalog_0.catalog").write_text("".join(lines))
    inputs = ["cam/image_array", "user/angle", "user/throttle", "user/mode"]
    listing = {"paths": ["catalog_0.catalog"], "current_index": len(lines), "deleted_indexes": list(deleted)}
    manifest = (inputs, ["image_array", "float", "float", "str"], {}, {"created_at": 0}, listing)
    (folder / "manifest.json").write_text("".join(json.dumps(line) + "\n" for line in manifest))
    return folder


def write_video(path, seconds=2, block=BLOCK):
    with av.open(str(path), "w") as container:
        video = container.add_stream("ffv1", FPS)
        video.codec_context.width, video.codec_context.height, video.codec_context.pix_fmt = 128, 96, "bgr0"
        audio = container.add_stream("pcm_s16le", RATE_HZ, layout="stereo")
        for pixels in frames(seconds):
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        samples = sound(seconds)
        for start in range(0, len(samples), block):
            frame = av.AudioFrame.from_ndarray(samples[start : start + block].reshape(1, -1), "s16", "stereo")
            frame.sample_rate, frame.pts, frame.time_base = RATE_HZ, start, Fraction(1, RATE_HZ)
            container.mux(audio.encode(frame))
        container.mux([*video.encode(None), *audio.encode(None)])
    return path
