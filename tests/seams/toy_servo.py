"""A toy kind of actuator: a servo that is told an angle. To stop it is to hold it still, and zero would be a lunge."""

from typing import ClassVar, Literal

import numpy as np

from casl_runtime.actuators.base import Actuator, Limits


class ServoLimits(Limits):
    max_servo_angle: float = 0.8
    max_servo_speed: float = 1.0

    def clip(self, command):
        return (float(np.clip(command[0], -self.max_servo_angle, self.max_servo_angle)),)

    def approach(self, sent, target, elapsed_s):
        (angle,), most = sent or (0.0,), self.max_servo_speed * elapsed_s
        return (angle + float(np.clip(target[0] - angle, -most, most)),)


class Servo(Actuator):
    topic: ClassVar[str] = "servo"
    message_types: ClassVar[dict[str, str]] = {"angle": "std_msgs/msg/Float64"}
    limits_type: ClassVar[type[Limits]] = ServoLimits

    kind: Literal["servo"] = "servo"

    @property
    def axes(self):
        return ("angle",)

    def safe_command(self, last):
        return last

    def fill(self, message, command):
        (message.data,) = command

    def read(self, message):
        return (message.data,)
