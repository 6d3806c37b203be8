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

from casl_runtime.errors import CaslError, explain

MAX_FILE_BYTES, MAX_VALUES = 1 << 20, 20_000


class TypedList(list[str]):
    """A list as it was typed. `glued` has each index at which a bare comma stands between two whole numbers."""

    glued: tuple[int, ...] = ()


def as_list(value: Any) -> Any:
    """Read a list that came as text, as a launch argument's does. Anything else is returned as it is."""
    if isinstance(value, str):
        with suppress(yaml.YAMLError):
            node = yaml.compose(value, yaml.SafeLoader)
            if isinstance(node, yaml.SequenceNode):
                return _items(node)
    return value


def _names(value: Any) -> Any:
    return re.findall(r"[^\s,\[\]]+", value) if isinstance(value, str) else value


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
        message = f"{path} is not valid YAML: {explain(error)}"
        if "\xa0".encode() in path.read_bytes():
            message += "; it holds no-break spaces, as text pasted from a page can"
        raise CaslError(message) from error
    return found


def suggestion(name: str, known: Iterable[str]) -> str:
    return "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(name, list(known), n=1))


def _items(node: yaml.SequenceNode) -> TypedList:
    items = TypedList(item.value if isinstance(item.value, str) else "..." for item in node.value)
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
        name = str(key.value)
        place = f"{path}, line {key.start_mark.line + 1}"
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
