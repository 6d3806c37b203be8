"""Flags that are given once for each sensor, as SENSOR=VALUE."""

from __future__ import annotations

from casl_runtime.cli.arguments import DeviceArguments
from casl_runtime.errors import CaslError
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.base import kind_in_role


def pairs(flag: str, given: list[str]) -> dict[str, str]:
    if malformed := [text for text in given if "=" not in text]:
        raise CaslError(
            f"{flag} {malformed[0]} does not say which sensor; write, for example, {flag} camera={malformed[0]}"
        )
    return dict(text.split("=", 1) for text in given)


def device_names(arguments: DeviceArguments, policy: Interface) -> dict[str, str]:
    """Return each sensor's device. One that names no sensor goes to the next that its flag can feed."""
    names = {}
    for role, given in (("camera", arguments.camera), ("microphone", arguments.microphone)):
        free = [sensor.name for sensor in policy.sensors if sensor.role == role]
        named_first = sorted(given, key=lambda text: text.partition("=")[0] not in free)
        for text in named_first:
            if not free:
                raise CaslError(f"the policy has no {kind_in_role(role)} sensor left for {text}")
            sensor, _, device = text.partition("=")
            if sensor not in free:
                sensor, device = free[0], text
            names[sensor] = device
            free.remove(sensor)
    return names
