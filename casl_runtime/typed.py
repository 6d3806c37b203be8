"""YAML as people type it. Each value comes with its line, so that a message can name it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import yaml
from pydantic import BeforeValidator

from casl_runtime import contract
from casl_runtime.errors import CaslError, explain

MAX_FILE_BYTES, MAX_VALUES = 1 << 20, 20_000


def _twist(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) not in (2, 3):
        raise ValueError("write [forward m/s, turn rad/s], or [forward, left, turn]")
    return (value[0], 0.0, value[1]) if len(value) == 2 else value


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


def _leaves(node: yaml.MappingNode, keys: tuple[str, ...], path: Path) -> Iterator[Leaf]:
    seen = set()
    for key, value in node.value:
        name, place = str(key.value), f"{path}, line {key.start_mark.line + 1}"
        if name in seen:
            raise CaslError(f"{place}: {name} is set twice; keep one")
        seen.add(name)
        if isinstance(value, yaml.MappingNode):
            yield from _leaves(value, keys if name == "<<" else (*keys, name), path)
        elif isinstance(value, yaml.SequenceNode):
            yield Leaf(
                (*keys, name), [item.value if isinstance(item.value, str) else "..." for item in value.value], place
            )
        else:
            yield Leaf((*keys, name), None if value.tag.endswith(":null") else value.value, place)
