"""ROBOT.yaml: a robot's sensors, its rate, its command topic and its actions. docs/imitation.md lists the keys."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from casl_runtime.actuators.wheels import TypedTwist
from casl_runtime.errors import CaslError, explain
from casl_runtime.policy.actions import DiscreteActions
from casl_runtime.sensors.base import Sensor, SensorSection
from casl_runtime.sensors.settings import TIMING
from casl_runtime.util import typed_yaml
from casl_runtime.util.records import Name, Record
from casl_training.pretrained.senses import WORD_S, widened
from casl_training.settings import NetworkSettings

CONTINUOUS = "continuous"
Model = TypeVar("Model", bound=Record)


class CommandsSection(Record):
    topic: str = ""
    timeout_s: float | None = Field(None, ge=0, le=3600)


class Robot(Record):
    rate_hz: float = Field(10.0, ge=0.5, le=100)
    sensors: dict[Name, SensorSection]
    commands: CommandsSection = CommandsSection()
    actions: dict[str, TypedTwist] | Literal["continuous"] = "continuous"

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Robot:
        kinds = SensorSection.kinds()
        sensors = {name: kinds[kind].model_validate(fields) for name, (kind, fields) in tree["sensors"].items()}
        return cls.model_validate(tree | {"sensors": sensors})

    def as_tree(self) -> dict[str, Any]:
        """Return it as JSON can hold it."""
        sensors = {name: (each.kind, each.model_dump(mode="json")) for name, each in self.sensors.items()}
        return self.model_dump(mode="json", exclude={"sensors"}) | {"sensors": sensors}

    @property
    def policy_sensors(self) -> tuple[Sensor, ...]:
        return tuple(source.sensor(name, self.rate_hz) for name, source in self.sensors.items())

    def widened_for(self, network: NetworkSettings) -> Robot:
        """Return the robot with the windows of sound that the network's encoders need."""
        sensors = dict(self.sensors)
        for sensor in set(widened(self.policy_sensors, network)) - set(self.policy_sensors):
            sensors[sensor.name] = sensors[sensor.name].model_copy(update={"window_s": WORD_S})
        return self.model_copy(update={"sensors": sensors})

    @property
    def timing(self) -> dict[str, dict[str, Any]]:
        """What must travel in the policy, for the node to perceive as training did."""
        stated = {name: each.model_dump(include=TIMING, exclude_defaults=True) for name, each in self.sensors.items()}
        return {name: fields for name, fields in stated.items() if fields}

    @property
    def discrete_actions(self) -> DiscreteActions | None:
        return None if self.actions == "continuous" else DiscreteActions(names=tuple(self.actions), twists=self.actions)


class _File:
    """A YAML file as a tree, which can name the line of any key."""

    def __init__(self, path: Path) -> None:
        self.tree: dict[str, Any] = {}
        self._places: dict[tuple[str, ...], str] = {(): str(path)}
        for keys, value, place in typed_yaml.leaves(path):
            branch = self.tree
            for depth, key in enumerate(keys[:-1], 1):
                branch = branch.setdefault(key, {})
                self._places.setdefault(keys[:depth], place)
            branch[keys[-1]], self._places[keys] = value, place

    def wrong(self, keys: tuple[str, ...], problem: str) -> CaslError:
        place = next(self._places[keys[:n]] for n in range(len(keys), -1, -1) if keys[:n] in self._places)
        return CaslError(f"{place}: {'.'.join(keys)}: {problem}" if keys else f"{place}: {problem}")

    def section(self, keys: tuple[str, ...], given: Any) -> dict[str, Any]:
        """Return a section's fields. A topic can stand for the whole of one."""
        if isinstance(given, list):
            raise self.wrong(keys, "write 'key: value' lines under it, with no dashes or brackets")
        if isinstance(given, str) and len(given.split()) + given.count(":") > 1:
            raise self.wrong(keys, f"{given!r} is not a topic; put each key on a line, with a space after its colon")
        return dict(given) if isinstance(given, dict) else {"topic": given or ""}

    def check_keys(self, keys: tuple[str, ...], given: dict[str, Any], known: list[str]) -> None:
        for key in given:
            if key not in known:
                hint = typed_yaml.suggestion(key.lower(), known) or f"; use some of: {', '.join(known)}"
                raise self.wrong((*keys, key), f"there is no such key{hint}")

    def parsed(self, keys: tuple[str, ...], model: type[Model], given: dict[str, Any]) -> Model:
        self.check_keys(keys, given, list(model.model_fields))
        try:
            return model.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            where = (*keys, *(str(key) for key in first["loc"] if "[" not in str(key)))
            problem = f"{first['msg'].removeprefix('Value error, ')}, not {first['input']!r}"
            if first["type"] == "missing" or first["input"] is None:
                problem = "it needs a value"
            elif first["type"] == "string_pattern_mismatch":
                problem = "a sensor's name is letters, digits and underscores; give its topic under it"
            raise self.wrong(where, problem) from error


def read(path: Path) -> Robot:
    if not path.is_file():
        raise CaslError(f"there is no file at {path}; docs/imitation.md shows a ROBOT.yaml")
    file = _File(path)
    tree = file.tree
    file.check_keys((), tree, list(Robot.model_fields))
    if not isinstance(sensors := tree.get("sensors"), dict):
        raise file.wrong(("sensors",), "name each on an indented line with no dash, such as 'camera: /image_raw'")
    tree["sensors"] = {name: _sensor_section(file, name, given) for name, given in sensors.items()}
    tree["commands"] = file.parsed(("commands",), CommandsSection, file.section(("commands",), tree.get("commands")))
    if isinstance(actions := tree.get("actions", CONTINUOUS), str) and actions.lower() == CONTINUOUS:
        tree["actions"] = CONTINUOUS
    elif not isinstance(actions, dict) or len(actions) < 2:
        raise file.wrong(("actions",), f"write '{CONTINUOUS}', or two or more lines such as 'left: [0, 0.9]' under it")
    robot = file.parsed((), Robot, tree)
    for name, source in robot.sensors.items():
        try:
            source.sensor(name, robot.rate_hz)
        except ValidationError as error:
            raise file.wrong(("sensors", name, str(error.errors()[0]["loc"][0])), explain(error)) from error
    if isinstance(robot.actions, dict):
        names = {twist: name for name, twist in reversed(robot.actions.items())}
        for name, twist in robot.actions.items():
            if names[twist] != name:
                raise file.wrong(("actions", name), f"it is the same command as {names[twist]}")
        if not any(not any(twist) for twist in names):
            raise file.wrong(("actions",), "none of them stands still, so the robot never could; add 'stop: [0, 0]'")
    return robot


def _sensor_section(file: _File, name: str, given: Any) -> SensorSection:
    keys = ("sensors", name)
    fields = file.section(keys, given)
    kinds = SensorSection.kinds()
    kind = str(fields.pop("kind", _likely_kind(name, fields))).lower()
    kind = next((each.kind for each in kinds.values() if kind and each.alias == kind), kind)
    if kind not in kinds:
        any_kinds_keys = dict.fromkeys(key for each in kinds.values() for key in each.model_fields)
        file.check_keys(keys, fields, ["kind", *any_kinds_keys])
        raise file.wrong((*keys, "kind"), f"give one of: {', '.join(kinds)}{typed_yaml.suggestion(kind, kinds)}")
    file.check_keys(keys, fields, ["kind", *kinds[kind].model_fields])
    return file.parsed(keys, kinds[kind], fields)


def _likely_kind(name: str, fields: dict[str, Any]) -> str:
    """Return the kind that a key gives away, or else the only one that the name hints at, or else nothing."""
    sections = SensorSection.kinds().values()
    by_key = [each.kind for each in sections if each.key_hint and each.key_hint in fields]
    by_name = [each.kind for each in sections if any(hint in name.lower() for hint in each.name_hints)]
    likely = by_key or by_name
    return likely[0] if len(likely) == 1 else ""
