"""How casl's commands report: one result, or one message that names the cause."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tyro
from pydantic import ValidationError

from casl_runtime.errors import CaslError, explain

Flag = tyro.conf.FlagCreatePairsOff[bool]


def main(program: str, command: Callable[[], dict[str, Any]]) -> None:
    """Run a command and print its result. A result with `ok: false` exits with 1, and a mistake with 2."""
    as_json = "--json" in sys.argv[1:]
    try:
        result = command()
    except (CaslError, OSError, ValidationError) as error:
        message = printable(explain(error))
        print(f"{program}: {message}", file=sys.stderr)
        if as_json:
            print(json.dumps({"error": message}))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    print(json.dumps(result) if as_json else "\n".join(map(printable, _lines(result))))
    sys.exit(0 if result.get("ok", True) else 1)


def printable(text: str) -> str:
    """Names come from other people's files, and must not steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _lines(result: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in result.items():
        if isinstance(value, dict) and len(_text(value)) > 80:
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list) and len(_text(value)) > 80:
            yield f"{indent}{key}:"
            yield from (f"{indent}  - {_text(item)}" for item in value)
        elif value not in (None, [], {}):
            yield f"{indent}{key}: {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
