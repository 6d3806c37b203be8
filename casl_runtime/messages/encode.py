"""Readings and decisions as core ROS 2 messages, for topics and recordings alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from casl_runtime.agent import Step
from casl_runtime.contract import Contract, Sensor, VectorSensor, is_pose
from casl_runtime.frames import Picture
from casl_runtime.messages.layouts import (
    COMPRESSED_IMAGE,
    DIAGNOSTICS,
    IMAGE,
    JOINT_STATE,
    ODOMETRY,
    build,
    header,
    serialise,
)
from casl_runtime.policy import figure_names
from casl_runtime.readings import Snapshot
from casl_runtime.sound import Sound

EPISODE_START = "casl/episode_start"  # the frame_id of each sensor's first message in an episode
PCM = "audio/pcm"  # begins the format of a CompressedImage that carries sound
RUN_TOPIC, DECISION_TOPIC, SENSOR_PREFIX = "/casl/run", "/casl/decision", "/casl/sensors/"  # in a recording
OK, WARN, ERROR = range(3)

Status = tuple[str, int, str, Mapping[str, Any]]  # name, level, message, values


def reading(sensor: Sensor, value: Sound | Snapshot, stamp_ns: int, starts_episode: bool) -> tuple[str, bytes]:
    """The message's type and bytes."""
    head = header(stamp_ns, EPISODE_START if starts_episode else sensor.name)
    fields: tuple[Any, ...]
    if isinstance(value, Sound):
        samples = np.ascontiguousarray(value.samples, value.samples.dtype.newbyteorder("<"))
        layout = f"{PCM}; type={samples.dtype.name}; rate={value.rate_hz}; channels={samples.shape[1]}"
        type_name, fields = COMPRESSED_IMAGE, (layout, samples.reshape(-1).view(np.uint8))
    elif isinstance(value, Picture) and value.width is None:
        type_name, fields = COMPRESSED_IMAGE, (value.encoding, value.octets)
    elif isinstance(value, Picture):
        type_name, fields = (
            IMAGE,
            (value.height, value.width, value.encoding, value.is_bigendian, value.step, value.octets),
        )
    elif is_pose(sensor):
        x, y, *turn = value.tolist()
        pose = _geometry("Pose", _geometry("Point", x, y, 0.0), _geometry("Quaternion", *turn))
        still, unknown = _geometry("Twist", *[_geometry("Vector3", 0.0, 0.0, 0.0)] * 2), np.zeros(36)
        parts = _geometry("PoseWithCovariance", pose, unknown), _geometry("TwistWithCovariance", still, unknown)
        type_name, fields = ODOMETRY, ("", *parts)
    else:
        assert isinstance(sensor, VectorSensor)
        type_name, fields = JOINT_STATE, (list(sensor.fields), np.asarray(value, float), np.zeros(0), np.zeros(0))
    return type_name, serialise(type_name, head, *fields)


def usual_type(sensor: Sensor) -> str:
    """The type that `reading` gives this sensor's, unless they are compressed pictures."""
    return ODOMETRY if is_pose(sensor) else {"image": IMAGE, "audio": COMPRESSED_IMAGE}.get(sensor.kind, JOINT_STATE)


def _geometry(name: str, *fields: Any) -> Any:
    return build(f"geometry_msgs/msg/{name}", *fields)


def diagnostics(stamp_ns: int, statuses: Iterable[Status], hardware: str = "") -> bytes:
    built = []
    for name, level, message, values in statuses:
        pairs = [build("diagnostic_msgs/msg/KeyValue", key, str(value)) for key, value in values.items()]
        built.append(build("diagnostic_msgs/msg/DiagnosticStatus", level, name, message, hardware, pairs))
    return serialise(DIAGNOSTICS, header(stamp_ns), built)


def decision(step: Step, contract: Contract, stamp_ns: int, **more: Any) -> bytes:
    """A DiagnosticArray of one status, whose message is the action. Plotting tools can chart its values."""
    chosen = step.decision
    values = {
        "step": step.index,
        "action": step.action,
        "option": chosen.option,
        **dict(zip(figure_names(contract), chosen.figures(), strict=True)),
        "reset": int(step.reset),
        "faults": "; ".join(step.faults),
        "latency_ms": round(step.latency_ms, 3),
    }
    return diagnostics(stamp_ns, [("decision", WARN if step.faults else OK, step.action, values | more)])
