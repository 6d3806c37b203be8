"""The message types that casl reads and writes, and their wire formats.

The layouts are known in advance, because Humble's sqlite3 bags carry none, and because nothing that a bag says
should be compiled into code.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from casl_runtime.errors import CaslError
from casl_runtime.util.times import SECOND

if TYPE_CHECKING:  # rosbags is slow to import, and a run that meets no message does without it
    from rosbags.typesys.store import Typestore

Wire = Literal["cdr", "ros1"]
Buffer = bytes | memoryview
Read = Callable[[int | None], Buffer]  # gives a message's first so many bytes, or all of them

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
JOINT_STATE = "sensor_msgs/msg/JointState"
ODOMETRY = "nav_msgs/msg/Odometry"
IMU = "sensor_msgs/msg/Imu"
TWIST = "geometry_msgs/msg/Twist"
TWIST_STAMPED = "geometry_msgs/msg/TwistStamped"
DIAGNOSTICS = "diagnostic_msgs/msg/DiagnosticArray"
STRING = "std_msgs/msg/String"
AUDIO_INFO = "audio_common_msgs/msg/AudioInfo"
RAW_AUDIO = "foxglove_msgs/msg/RawAudio"

# Two packages are called audio_common_msgs. Here the second is known by its author's name.
_DEFINITIONS = {
    "audio_common_msgs/msg/AudioData": "uint8[] data",
    "audio_common_msgs/msg/AudioDataStamped": "std_msgs/Header header; AudioData audio",
    AUDIO_INFO: "uint8 channels; uint32 sample_rate; string sample_format; uint32 bitrate; string coding_format",
    "mgonzs13/msg/AudioData": (
        "float32[] float32_data; int32[] int32_data; int16[] int16_data; int8[] int8_data; uint8[] uint8_data"
    ),
    "mgonzs13/msg/AudioInfo": "int32 format; int32 channels; int32 rate; int32 chunk",
    "mgonzs13/msg/Audio": "AudioData audio_data; AudioInfo info",
    "mgonzs13/msg/AudioStamped": "std_msgs/Header header; Audio audio",
    RAW_AUDIO: (
        "builtin_interfaces/Time timestamp; uint8[] data; string format; uint32 sample_rate; uint32 number_of_channels"
    ),
}
HEADER_BYTES = 128  # enough for a stamp and the start of a frame_id
_FRAME_ID_OFFSET = 16


def in_memory(data: Buffer) -> Read:
    return lambda size: memoryview(data)[:size]


def store(wire: Wire = "cdr") -> Typestore:
    return _core_store(wire)


@cache
def _core_store(wire: Wire) -> Typestore:
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS1_NOETIC if wire == "ros1" else Stores.ROS2_HUMBLE)


@cache
def _audio_store(wire: Wire) -> Typestore:
    from rosbags.typesys import get_types_from_msg

    definitions = {}
    for name, fields in _DEFINITIONS.items():
        definitions.update(get_types_from_msg(fields.replace("; ", "\n"), name))
    store(wire).register(definitions)
    return store(wire)


def deserialise(data: Buffer, type_name: str, wire: Wire) -> Any:
    """Return the message, with views of `data` as its arrays. Of two layouts with one name, the one that fits wins."""
    from rosbags.serde import SerdeError

    twin = type_name.replace("audio_common_msgs/", "mgonzs13/")
    names = [name for name in dict.fromkeys((type_name, twin)) if name in _DEFINITIONS]
    types = _audio_store(wire) if names else store(wire)
    read = types.deserialize_ros1 if wire == "ros1" else types.deserialize_cdr
    for name in names or [type_name]:
        try:
            return read(memoryview(data), name)
        except (SerdeError, ValueError, IndexError, OverflowError, MemoryError, AssertionError, struct.error):
            continue
    raise CaslError(f"a message is not a valid {type_name}")


def read_header(head: Buffer, wire: Wire) -> tuple[int, bytes]:
    """Return the stamp and frame_id in a stamped message's first HEADER_BYTES. The rest may never be read."""
    if len(head) < _FRAME_ID_OFFSET:
        raise CaslError("a message is too short to hold a header")
    # Four bytes come first in both: CDR's encapsulation, or ROS 1's sequence number.
    is_little_endian = wire == "ros1" or head[1]
    seconds, nanoseconds, length = struct.unpack_from("<iII" if is_little_endian else ">iII", head, 4)
    frame_id = bytes(head[_FRAME_ID_OFFSET : _FRAME_ID_OFFSET + length])
    return seconds * SECOND + nanoseconds, frame_id.rstrip(b"\0")


def stamp_ns(stamp: Any) -> int:
    return stamp.sec * SECOND + stamp.nanosec


def build(type_name: str, *fields: Any) -> Any:
    types = _audio_store("cdr") if type_name in _DEFINITIONS else store()
    return types.types[type_name](*fields)


def header(time_ns: int, frame_id: str = "") -> Any:
    return build("std_msgs/msg/Header", build("builtin_interfaces/msg/Time", *divmod(time_ns, SECOND)), frame_id)


def serialise(type_name: str, *fields: Any) -> bytes:
    return bytes(store().serialize_cdr(build(type_name, *fields), type_name))
