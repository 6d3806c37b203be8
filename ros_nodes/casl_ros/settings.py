"""The agent node's parameters, and the file that can hold them. Nothing here needs ROS."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field, ValidationError

from casl_runtime import typed
from casl_runtime.contract import Contract, Twist
from casl_runtime.errors import CaslError
from casl_runtime.policy import Provider
from casl_runtime.readings import SensorSettings, as_trained
from casl_runtime.safety import DriveSettings

NODE_NAME = "casl"
LIMITS = [name for name in DriveSettings.model_fields if name.startswith("max_")]
LIKE_A_LIMIT = re.compile(r"(?=.*(max|limit|top_))(?=.*(vel(?!l)|speed|acc))", re.IGNORECASE)
LIKE_OUR_NAME = re.compile(r"(casl|cals)[_-]?(agent|node|ros)?|agent", re.IGNORECASE)


class InputSettings(SensorSettings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    source: str = Field(
        "", description="The sensor's topic or device. If empty, the only topic that fits, or the default"
    )
    rate_hz: int = Field(0, ge=0, description="Of bare PCM that has no AudioInfo")
    channels: int = Field(0, ge=0, description="Of bare PCM that has no AudioInfo")


class NodeSettings(DriveSettings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    policy: str = Field("mining", description="A policy.onnx, or the name of a bundled policy")
    source: Literal["sim", "devices", "topics", "bag"] = Field("topics", description="sim, devices, topics or bag")
    camera: str = Field("", description="The topic or device of the policy's first camera")
    microphone: str = Field("", description="The topic or device of the policy's first microphone")
    mute: typed.Names = Field((), description="Sensors to feed blanks to")
    provider: Provider = Field("cpu", description="cpu, cuda, tensorrt or webgpu. It is an error if it cannot be used")
    choice: Literal["auto", "greedy", "sample"] = Field("auto", description="auto is greedy on real sensors")
    seed: int = Field(0, ge=0, lt=1 << 63, description="For sampling")
    command_type: Literal["auto", "twist", "twist_stamped"] = Field("auto", description="auto matches the subscriber")
    frame_id: str = Field("base_link", description="Of TwistStamped commands")
    record: str = Field("", description="A new bag in which to record sensors and decisions")
    trace: str = Field("", description="A CSV file in which to write each step")
    autostart: bool = Field(True, description="Configure and activate at once, with no lifecycle manager")
    use_sim_time: bool = Field(False, description="Take the time from /clock")
    sensors: dict[str, InputSettings] = Field(default_factory=dict)
    commands: dict[str, typed.Twist] = Field(default_factory=dict)

    def inputs(self, policy: Contract) -> dict[str, InputSettings]:
        """For each of the policy's sensors."""
        for name in self.mute:
            policy.sensor(name)
        inputs = as_trained(policy, self.sensors, InputSettings)
        for kind, source in (("image", self.camera), ("audio", self.microphone)):
            if source and self.source == "sim":
                raise CaslError(f"the simulator would ignore {source}; add source:=topics or source:=devices")
            if source:
                if not (names := [sensor.name for sensor in policy.sensors if sensor.kind == kind]):
                    raise CaslError(f"the policy has no {kind} sensor for {source}")
                inputs[names[0]] = inputs[names[0]].model_copy(update={"source": source})
        return inputs

    def command_table(self, policy: Contract) -> dict[str, Twist]:
        if unknown := sorted(set(self.commands) - set(policy.actions.names)):
            raise CaslError(
                f"commands.{unknown[0]} is not an action; the policy has: {', '.join(policy.actions.names)}"
            )
        return policy.actions.twists | self.commands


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
    """From dotted names. `places` says where each was written, for the error message."""

    def wrong(name: str, problem: str) -> CaslError:
        place = next((at for key, at in (places or {}).items() if f"{name}.".startswith(f"{key}.")), None)
        return CaslError(f"{f'{place}: ' if place else ''}{name}: {problem}")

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
            raise wrong(name, f"there is no such parameter{typed.suggestion(name.lower(), known)}")
    try:
        return NodeSettings.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{first['msg'].removeprefix('Value error, ')}, not {first['input']!r}"
        raise wrong(".".join(map(str, first["loc"])), problem) from error


def load(overrides: Mapping[str, Any], namespace: str) -> NodeSettings:
    """From the file that `params_file` names, if any, with the other overrides on top."""
    given = dict(overrides)
    if not (path := given.pop("params_file", "")):
        return parse(given)
    values, places = _read_file(Path(path).expanduser(), namespace)
    if "source" in given and values.get("source", given["source"]) != given["source"]:
        raise CaslError(f"{places['source']} sets source to {values['source']}; launch with source:={values['source']}")
    return parse(values | given, {name: place for name, place in places.items() if name not in given})


def _read_file(path: Path, namespace: str) -> tuple[dict[str, Any], dict[str, str]]:
    """casl reads the file itself, because ROS would pass over a `casl:` section in a namespace, limits and all."""
    full_name = f"{namespace}/{NODE_NAME}".strip("/")
    sections = _sections(path)
    ours = [section for section in sections if section == NODE_NAME or _matches(section, full_name)]
    # The more exactly a section names this node, the later it comes, and a later one overrides an earlier.
    ours.sort(key=lambda section: (section.endswith(NODE_NAME), "*" not in section, len(section)))
    values, places = {}, {}
    for section in ours:
        for name, (value, place) in sections[section].items():
            if section.endswith(NODE_NAME) or _is_meant_for_us(name, place):
                if value is None:
                    raise CaslError(f"{place}: {name} has no value; give it one, or remove the line")
                values[name], places[name] = value, place
    if not values:
        raise CaslError(
            f"{path} has no parameters for {NODE_NAME}; put them under '{NODE_NAME}:' and 'ros__parameters:'"
        )
    is_named = any(section.endswith(NODE_NAME) for section in ours)
    for section in (section for section in sections if section not in ours):
        _check_other(section, sections[section], full_name, is_named)
    return values, places


Section = dict[str, tuple[Any, str]]  # each parameter's value and place


def _sections(path: Path) -> dict[str, Section]:
    sections: dict[str, Section] = {}
    for keys, value, place in typed.leaves(path):
        if value is None and ({keys[-1]} & {"sensors", "commands", "ros__parameters"} or keys[-2:-1] == ("sensors",)):
            continue  # a heading with nothing under it
        split = keys.index("ros__parameters") if "ros__parameters" in keys else 0
        if not split:
            raise CaslError(f"{place}: {keys[-1]} is not indented under '{NODE_NAME}:' and then 'ros__parameters:'")
        if name := ".".join(keys[split + 1 :]):
            sections.setdefault("/".join(key.strip("/") for key in keys[:split]), {})[name] = (value, place)
    return sections


def _matches(section: str, full_name: str) -> bool:
    """As in ROS, * stands for one part of a name, and ** for any number."""
    wildcards = {"*": r"/\w+", "**": r"(/\w+)*"}
    pattern = "".join(wildcards.get(part, f"/{re.escape(part)}") for part in section.split("/"))
    return re.fullmatch(pattern, f"/{full_name}") is not None


def _is_meant_for_us(name: str, place: str) -> bool:
    """A section for every node can hold what only other nodes know. A limit must never be lost among those."""
    first, last = name.lower().split(".")[0], name.lower().split(".")[-1]
    if difflib.get_close_matches(first, NodeSettings.model_fields, cutoff=0.85) or last in LIMITS:
        return True
    if LIKE_A_LIMIT.match(first):
        raise CaslError(
            f"{place}: {name} is not one of casl's limits ({', '.join(LIMITS)}); use one of those, or if it is"
            " another node's, move it under that node's name"
        )
    return False


def _check_other(section: str, parameters: Section, full_name: str, is_named: bool) -> None:
    """Refuse a section that names no node like ours, and yet was probably written for this one."""
    node, (name, (_, place)) = section.rpartition("/")[2], next(iter(parameters.items()))
    if node == NODE_NAME:
        is_mistaken = not is_named  # otherwise it is another robot's
    else:
        groups = {each.split(".")[0] for each in parameters}
        has_only_ours = groups <= set(NodeSettings.model_fields) and groups & {*LIMITS, "policy"}
        is_mistaken = bool(LIKE_OUR_NAME.fullmatch(node) or has_only_ours)
    if is_mistaken:
        raise CaslError(
            f"{place}: {name} is under '{section}:', which this node (/{full_name}) would pass over;"
            f" put this node's parameters under '{NODE_NAME}:'"
        )
