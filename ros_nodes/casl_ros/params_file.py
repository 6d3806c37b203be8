"""Reads the agent's parameters from a ROS parameter file, in which a limit must never be lost."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from casl_ros.settings import NODE_NAME, NodeSettings, parse
from casl_runtime.control.settings import LIMIT_FIELDS
from casl_runtime.errors import CaslError
from casl_runtime.util import typed_yaml

LIKE_A_LIMIT = re.compile(r"(?=.*(max|limit|top_))(?=.*(vel(?!l)|speed|acc))", re.IGNORECASE)
LIKE_OUR_NAME = re.compile(r"(casl|cals)[_-]?(agent|node|ros)?|agent", re.IGNORECASE)
NEAR_SPELLING = 0.85


def load(overrides: Mapping[str, Any], namespace: str) -> NodeSettings:
    """Read the settings from the file that `params_file` names, if any, with the other overrides on top."""
    given = dict(overrides)
    if not (path := given.pop("params_file", "")):
        return parse(given)
    values, places = _read_file(Path(path).expanduser(), namespace)
    if "source" in given and values.get("source", given["source"]) != given["source"]:
        raise CaslError(f"{places['source']} sets source to {values['source']}; launch with source:={values['source']}")
    return parse(values | given, {name: place for name, place in places.items() if name not in given})


def _read_file(path: Path, namespace: str) -> tuple[dict[str, Any], dict[str, str]]:
    """Return its values and their places. ROS would pass over a `casl:` section in a namespace, limits and all."""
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
    for keys, value, place in typed_yaml.leaves(path):
        is_heading = keys[-1] in ("sensors", "commands", "ros__parameters") or keys[-2:-1] == ("sensors",)
        if is_heading and value is None:
            continue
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
    """Say whether a parameter in a section for every node is casl's. One that is like a limit is an error."""
    first = name.lower().split(".")[0]
    last = name.lower().split(".")[-1]
    if difflib.get_close_matches(first, NodeSettings.model_fields, cutoff=NEAR_SPELLING) or last in LIMIT_FIELDS:
        return True
    if LIKE_A_LIMIT.match(first):
        raise CaslError(
            f"{place}: {name} is not one of casl's limits ({', '.join(LIMIT_FIELDS)}); use one of those, or if it is"
            " another node's, move it under that node's name"
        )
    return False


def _check_other(section: str, parameters: Section, full_name: str, is_named: bool) -> None:
    """Refuse a section that names no node like ours, and yet was probably written for this one."""
    node = section.rpartition("/")[2]
    name, (_, place) = next(iter(parameters.items()))
    if node == NODE_NAME:
        is_mistaken = not is_named  # otherwise it is another robot's
    else:
        groups = {each.split(".")[0] for each in parameters}
        has_only_ours = groups <= set(NodeSettings.model_fields) and groups & {*LIMIT_FIELDS, "policy"}
        is_mistaken = bool(LIKE_OUR_NAME.fullmatch(node) or has_only_ours)
    if is_mistaken:
        raise CaslError(
            f"{place}: {name} is under '{section}:', which this node (/{full_name}) would pass over;"
            f" put this node's parameters under '{NODE_NAME}:'"
        )
