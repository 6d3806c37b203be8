"""YAML as people type it. Each value comes with its line, so that a message can name it."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import yaml
from pydantic import BeforeValidator

from casl_runtime import contract
from casl_runtime.errors import CaslError, explain

MAX_FILE_BYTES, MAX_VALUES = 1 << 20, 20_000


class Items(list[str]):
    """A typed list. `glued` has each index at which a comma stands, with no space, between two whole numbers."""

    glued: tuple[int, ...] = ()


def _twist(value: Any) -> Any:
    if isinstance(value, str):  # as a launch argument gives it
        with suppress(yaml.YAMLError):
            if isinstance(node := yaml.compose(value, yaml.SafeLoader), yaml.SequenceNode):
                value = _items(node)
    if not isinstance(value, list | tuple) or len(value) not in (2, 3) or any(isinstance(v, bool) for v in value):
        raise ValueError("write [forward m/s, turn rad/s], or [forward, left, turn]")
    if len(value) == 2:
        return (value[0], 0.0, value[1])
    for index in getattr(value, "glued", ()):
        if int(value[1]) or int(value[index + 1]):  # otherwise it means the same either way
            raise ValueError(
                f"{value[index]},{value[index + 1]} may have a decimal comma; write {value[index]}.{value[index + 1]}"
                " for one number, or put a space after the comma for two"
            )
    return value


def _names(value: Any) -> Any:
    return re.findall(r"[^\s,\[\]]+", value) if isinstance(value, str) else value


Twist = Annotated[contract.Twist, BeforeValidator(_twist)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]


class Leaf(NamedTuple):
    keys: tuple[str, ...]
    value: str | list[str] | None  # the text that was typed, for each setting to read as its own type
    place: str


def leaves(path: Path) -> list[Leaf]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise CaslError(f"{path} is past the limit of {MAX_FILE_BYTES >> 20} MiB for a file of settings")
    found: list[Leaf] = []
    try:
        with path.open("rb") as file:
            root = yaml.compose(file, yaml.SafeLoader)
        for leaf in _leaves(root, (), path) if isinstance(root, yaml.MappingNode) else ():
            found.append(leaf)
            if len(found) > MAX_VALUES:
                raise CaslError(f"{path} is past the limit of {MAX_VALUES:,} settings")
    except (yaml.YAMLError, RecursionError) as error:
        pasted = "; it holds no-break spaces, as text pasted from a page can" * ("\xa0".encode() in path.read_bytes())
        raise CaslError(f"{path} is not valid YAML: {explain(error)}{pasted}") from error
    return found


def suggestion(name: str, known: Iterable[str]) -> str:
    return "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(name, list(known), n=1))


def _items(node: yaml.SequenceNode) -> Items:
    items = Items(item.value if isinstance(item.value, str) else "..." for item in node.value)
    items.glued = tuple(
        index
        for index, (before, after) in enumerate(itertools.pairwise(node.value))
        if after.start_mark.index == before.end_mark.index + 1
        and re.fullmatch(r"[-+]?\d+,\d+", f"{items[index]},{items[index + 1]}")
    )
    return items


def _leaves(node: yaml.MappingNode, keys: tuple[str, ...], path: Path) -> Iterator[Leaf]:
    seen = set()
    for key, value in node.value:
        name, place = str(key.value), f"{path}, line {key.start_mark.line + 1}"
        if name in seen:
            raise CaslError(f"{place}: {name} is set twice; keep one")
        seen.add(name)
        if node.flow_style and name.isdecimal() and value.tag.endswith(":null"):
            raise CaslError(f"{place}: the comma before {name} splits a number in two; write it with a decimal point")
        if isinstance(value, yaml.MappingNode):
            yield from _leaves(value, keys if name == "<<" else (*keys, name), path)
        elif isinstance(value, yaml.SequenceNode):
            yield Leaf((*keys, name), _items(value), place)
        else:
            yield Leaf((*keys, name), None if value.tag.endswith(":null") else value.value, place)
