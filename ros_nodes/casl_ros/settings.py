"""The agent node's parameters. Nothing here needs ROS."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict, Field, ValidationError

from casl_runtime.actuators.base import Actuator
from casl_runtime.actuators.wheels import TypedTwist
from casl_runtime.control.settings import DriveSettings
from casl_runtime.errors import CaslError
from casl_runtime.policy.contract import Contract
from casl_runtime.policy.providers import Provider
from casl_runtime.policy.timing import as_trained
from casl_runtime.sensors.base import kind_in_role
from casl_runtime.sensors.settings import FormatHint, SensorSettings
from casl_runtime.util.typed_yaml import Names, suggestion

NODE_NAME = "casl"
COMMAND_TYPES = ("auto", *(name for kind in Actuator.kinds().values() for name in kind.message_types))
if TYPE_CHECKING:
    CommandType = str
else:
    CommandType = Literal[COMMAND_TYPES]


class InputSettings(SensorSettings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    source: str = Field(
        "", description="The sensor's topic or device. If empty, the only topic that fits, or the default"
    )
    rate_hz: int = Field(0, ge=0, description="Of bare PCM that has no AudioInfo")
    channels: int = Field(0, ge=0, description="Of bare PCM that has no AudioInfo")

    @property
    def format_hint(self) -> FormatHint:
        return FormatHint(self.rate_hz, self.channels)


class NodeSettings(DriveSettings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    policy: str = Field("mining", description="A policy.onnx, or the name of a bundled policy")
    source: Literal["sim", "devices", "topics", "bag"] = Field("topics", description="sim, devices, topics or bag")
    camera: str = Field("", description="The topic or device of the policy's first camera")
    microphone: str = Field("", description="The topic or device of the policy's first microphone")
    mute: Names = Field((), description="Sensors to feed blanks to")
    provider: Provider = Field("cpu", description="cpu, cuda, tensorrt or webgpu. It is an error if it cannot be used")
    choice: Literal["auto", "greedy", "sample"] = Field("auto", description="auto is greedy on real sensors")
    seed: int = Field(0, ge=0, lt=1 << 63, description="For sampling")
    command_type: CommandType = Field("auto", description="auto matches the subscriber")
    frame_id: str = Field("base_link", description="Of stamped commands")
    record: str = Field("", description="A new bag in which to record sensors and decisions")
    trace: str = Field("", description="A CSV file in which to write each step")
    autostart: bool = Field(True, description="Configure and activate at once, with no lifecycle manager")
    use_sim_time: bool = Field(False, description="Take the time from /clock")
    sensors: dict[str, InputSettings] = Field(default_factory=dict)
    commands: dict[str, TypedTwist] = Field(default_factory=dict)

    def inputs(self, policy: Contract) -> dict[str, InputSettings]:
        """Return the settings of each of the policy's sensors."""
        for name in self.mute:
            policy.sensor(name)
        inputs = as_trained(policy, self.sensors, InputSettings)
        for role, source in (("camera", self.camera), ("microphone", self.microphone)):
            if source and self.source == "sim":
                raise CaslError(f"the simulator would ignore {source}; add source:=topics or source:=devices")
            if source:
                names = [sensor.name for sensor in policy.sensors if sensor.role == role]
                if not names:
                    raise CaslError(f"the policy has no {kind_in_role(role)} sensor for {source}")
                inputs[names[0]] = inputs[names[0]].model_copy(update={"source": source})
        return inputs

    def actuator(self, policy: Contract) -> Actuator:
        """Return the policy's actuator, with any commands that were set in place of its own."""
        if unknown := sorted(set(self.commands) - set(policy.actions.names)):
            raise CaslError(
                f"commands.{unknown[0]} is not an action; the policy has: {', '.join(policy.actions.names)}"
            )
        return policy.actions.actuator.overridden(self.commands)

    def command_type_name(self, actuator: Actuator) -> str:
        """Return the type in which commands are sent at first."""
        types = actuator.message_types
        if self.command_type == "auto":
            return next(iter(types.values()))
        if self.command_type not in types:
            raise CaslError(f"command_type {self.command_type} does not fit the policy; use one of: {', '.join(types)}")
        return types[self.command_type]


def describe(name: str) -> str:
    if name.startswith("commands."):
        return "This action's [forward m/s, turn rad/s], or [forward, left, turn]. If it is continuous, for each unit"
    fields = InputSettings.model_fields if name.startswith("sensors.") else NodeSettings.model_fields
    return fields[name.rpartition(".")[2]].description or ""


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def parse(flat: Mapping[str, Any], places: Mapping[str, str] | None = None) -> NodeSettings:
    """Read the settings from dotted names. `places` says where each was written, for the error message."""

    def wrong(name: str, problem: str) -> CaslError:
        place = next((at for key, at in (places or {}).items() if f"{name}.".startswith(f"{key}.")), None)
        return CaslError(f"{place}: {name}: {problem}" if place else f"{name}: {problem}")

    plain = [name for name in NodeSettings.model_fields if name not in ("sensors", "commands")]
    nested: dict[str, Any] = {"sensors": {}, "commands": {}}
    for name, value in flat.items():
        group, _, rest = name.partition(".")
        sensor, _, key = rest.partition(".")
        if name in plain:
            nested[name] = value
        elif group == "commands" and rest:
            nested["commands"][rest] = value
        elif group == "sensors" and key in InputSettings.model_fields:
            nested["sensors"].setdefault(sensor, {})[key] = value
        else:
            known = [*plain, f"commands.{rest or 'ACTION'}"]
            known += [f"sensors.{sensor or 'camera'}.{key}" for key in InputSettings.model_fields]
            raise wrong(name, f"there is no such parameter{suggestion(name.lower(), known)}")
    try:
        return NodeSettings.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{first['msg'].removeprefix('Value error, ')}, not {first['input']!r}"
        raise wrong(".".join(map(str, first["loc"])), problem) from error
