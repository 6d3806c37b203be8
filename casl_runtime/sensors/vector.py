"""The vector sensor: a few named numbers from a message, such as a pose, a gyro's rates or joint angles."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from casl_runtime.errors import CaslError
from casl_runtime.messages import layouts
from casl_runtime.sensors.base import Sensor, SensorSection
from casl_runtime.sensors.snapshot import SnapshotSensor
from casl_runtime.util.typed_yaml import Names

POSE_FIELDS = (*(f"pose.pose.position.{axis}" for axis in "xy"), *(f"pose.pose.orientation.{axis}" for axis in "xyzw"))
COVARIANCE_SIZE = 36


class VectorSensor(SnapshotSensor):
    """Its values and its input are a number for each field. It is never stuck: a robot at rest repeats itself."""

    message_types: ClassVar[tuple[str, ...]] = (
        layouts.JOINT_STATE,
        layouts.IMU,
        layouts.ODOMETRY,
        layouts.TWIST,
        layouts.TWIST_STAMPED,
    )

    kind: Literal["vector"] = "vector"
    fields: tuple[str, ...] = Field(min_length=1, max_length=4096)  # such as "linear_acceleration.x"

    @classmethod
    def numbered(cls, name: str, size: int) -> VectorSensor:
        return cls(name=name, fields=tuple(f"{name}_{index}" for index in range(size)))

    @classmethod
    def of_array(cls, name: str, shape: tuple[int, ...], dtype: np.dtype, rate_hz: float) -> Sensor | None:
        return POSE if name == POSE.name and shape == POSE.blank().shape else None

    def blank(self) -> np.ndarray:
        return np.zeros(len(self.fields), np.float32)

    @property
    def is_pose(self) -> bool:
        return self.fields == POSE_FIELDS

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(self.fields)})"

    def is_stamped(self, type_name: str) -> bool:
        return type_name != layouts.TWIST

    def can_read(self, load_first: Callable[[], Any]) -> bool:
        try:
            load_first()
        except CaslError:
            return False
        return True

    def read_message(self, message: Any, type_name: str) -> np.ndarray:
        if type_name == layouts.TWIST_STAMPED:
            message = message.twist
        return np.array([_field(message, field) for field in self.fields])

    def fit(self, value: Any) -> np.ndarray:
        if np.shape(value) != (len(self.fields),) or not np.isfinite(value).all():
            raise CaslError(f"the reading is not {len(self.fields)} finite numbers")
        return np.array(value, np.float32)

    @property
    def usual_type(self) -> str:
        return layouts.ODOMETRY if self.is_pose else layouts.JOINT_STATE

    def message_fields(self, value: Any) -> tuple[str, tuple[Any, ...]]:
        values = np.asarray(value, float)
        if self.is_pose:
            return layouts.ODOMETRY, _odometry_fields(*values.tolist())
        return layouts.JOINT_STATE, (list(self.fields), values, np.zeros(0), np.zeros(0))


POSE = VectorSensor(name="pose", fields=POSE_FIELDS)  # just these fields of a nav_msgs/Odometry


def _field(message: Any, field: str) -> float:
    """Follow a path such as "angular_velocity.z". In a JointState it is "position.elbow", or only "elbow"."""
    try:
        if not hasattr(message, "effort"):
            return float(reduce(getattr, field.split("."), message))
        quantity, _, joint = ("position", "", field) if field in message.name else field.partition(".")
        return float(getattr(message, quantity)[message.name.index(joint)])
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise CaslError(f"a {message.__msgtype__} message has no number called {field!r}") from error


def _odometry_fields(x: float, y: float, *quaternion: float) -> tuple[Any, ...]:
    def geometry(name: str, *fields: Any) -> Any:
        return layouts.build(f"geometry_msgs/msg/{name}", *fields)

    pose = geometry("Pose", geometry("Point", x, y, 0.0), geometry("Quaternion", *quaternion))
    zero = geometry("Vector3", 0.0, 0.0, 0.0)
    still = geometry("Twist", zero, zero)
    unknown = np.zeros(COVARIANCE_SIZE)
    return "", geometry("PoseWithCovariance", pose, unknown), geometry("TwistWithCovariance", still, unknown)


class VectorSection(SensorSection):
    kind: ClassVar[str] = "vector"
    key_hint: ClassVar[str] = "fields"

    fields: Names

    def sensor(self, name: str, rate_hz: float) -> Sensor:
        return VectorSensor(name=name, fields=self.fields)


class PoseSection(SensorSection):
    kind: ClassVar[str] = "pose"
    name_hints: ClassVar[tuple[str, ...]] = ("pose", "odom")

    def sensor(self, name: str, rate_hz: float) -> Sensor:
        return VectorSensor(name=name, fields=POSE_FIELDS)
