"""The wheels actuator: a base that takes a Twist, and stops on zero."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from casl_runtime.actuators.base import Actuator, Command, Limits
from casl_runtime.messages import layouts
from casl_runtime.util.typed_yaml import as_list

Twist = tuple[float, float, float]  # forward m/s, left m/s, anticlockwise rad/s
STOP: Twist = (0.0, 0.0, 0.0)
AXES = ("forward", "left", "turn")
TWIST_FIELDS = ("linear.x", "linear.y", "angular.z")  # where each axis is in a message


class WheelLimits(Limits):
    max_linear_speed: float = Field(0.5, ge=0, description="The fastest that the base is told to move, in m/s")
    max_angular_speed: float = Field(1.5, ge=0, description="The fastest that the base is told to turn, in rad/s")
    max_linear_acceleration: float = Field(1.0, gt=0, description="In m/s^2. A stop ignores it")
    max_angular_acceleration: float = Field(4.0, gt=0, description="In rad/s^2. A stop ignores it")

    def clip(self, command: Command) -> Command:
        """Slow the command as a whole, so that an arc keeps its radius."""
        forward, left, turn = command
        linear = _allowed_share(math.hypot(forward, left), self.max_linear_speed)
        angular = _allowed_share(abs(turn), self.max_angular_speed)
        scale = min(linear, angular)
        return (forward * scale, left * scale, turn * scale)

    def approach(self, sent: Command | None, target: Command, elapsed_s: float) -> Command:
        forward, left, turn = (to - at for to, at in zip(target, sent or STOP, strict=True))
        # Of each change, the share that must be left for later.
        linear = 1 - _allowed_share(math.hypot(forward, left), self.max_linear_acceleration * elapsed_s)
        angular = 1 - _allowed_share(abs(turn), self.max_angular_acceleration * elapsed_s)
        return (target[0] - forward * linear, target[1] - left * linear, target[2] - turn * angular)


def _allowed_share(wanted: float, allowed: float) -> float:
    return allowed / wanted if wanted > allowed else 1.0


class Wheels(Actuator):
    topic: ClassVar[str] = "cmd_vel"
    message_types: ClassVar[dict[str, str]] = {"twist": layouts.TWIST, "twist_stamped": layouts.TWIST_STAMPED}
    limits_type: ClassVar[type[Limits]] = WheelLimits

    kind: Literal["wheels"] = "wheels"

    @property
    def axes(self) -> tuple[str, ...]:
        return AXES

    def safe_command(self, last: Command | None) -> Command:
        return STOP

    def fill(self, message: Any, command: Command) -> None:
        twist = getattr(message, "twist", message)
        twist.linear.x, twist.linear.y, twist.angular.z = command

    def read(self, message: Any) -> Command:
        twist = getattr(message, "twist", message)
        return (twist.linear.x, twist.linear.y, twist.angular.z)

    def overridden(self, commands: Mapping[str, Command]) -> Actuator:
        return Wheels(commands={**self.commands, **commands})

    def how_to_command(self, action: str) -> str:
        return f"set commands.{action} to [m/s, rad/s]"

    def as_fields(self) -> dict[str, Any]:
        return {"twists": self.commands}


def _typed_twist(typed: Any) -> Any:
    values = as_list(typed)
    is_list = isinstance(values, list | tuple) and len(values) in (2, 3)
    if not is_list or any(isinstance(value, bool) for value in values):
        raise ValueError("write [forward m/s, turn rad/s], or [forward, left, turn]")
    if len(values) == 2:
        return (values[0], 0.0, values[1])
    for index in getattr(values, "glued", ()):
        whole, fraction = values[index : index + 2]
        if int(values[1]) or int(fraction):  # otherwise it means the same either way
            raise ValueError(
                f"{whole},{fraction} may have a decimal comma; write {whole}.{fraction} for one number,"
                " or put a space after the comma for two"
            )
    return values


TypedTwist = Annotated[Twist, BeforeValidator(_typed_twist)]  # as a person writes one in YAML
