"""How casl's commands report: one result, or one message that names the cause."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tyro
from pydantic import ValidationError

from casl_runtime.errors import CaslError, explain

LINE_WIDTH = 80  # a longer value is set out on several lines

Flag = tyro.conf.FlagCreatePairsOff[bool]


def main(program: str, command: Callable[[], dict[str, Any]]) -> None:
    """Run a command and print its result. A result with `ok: false` exits with 1, and a mistake with 2."""
    try:
        code = _report(program, command)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough. Python would flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 128 + signal.SIGPIPE
    sys.exit(code)


def _report(program: str, command: Callable[[], dict[str, Any]]) -> int:
    as_json = "--json" in sys.argv[1:]
    try:
        result = command()
    except BrokenPipeError:
        raise
    except (CaslError, OSError, ValidationError) as error:
        message = printable(explain(error))
        print(f"{program}: {message}", file=sys.stderr)
        if as_json:
            print(json.dumps({"error": message}))
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    print(json.dumps(result) if as_json else as_text(result))
    return 0 if result.get("ok", True) else 1


def as_text(result: dict[str, Any]) -> str:
    return "\n".join(map(printable, _lines(result)))


def printable(text: str) -> str:
    """Escape what could steer the terminal, since names come from other people's files."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _lines(result: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in result.items():
        if isinstance(value, dict) and len(_text(value)) > LINE_WIDTH:
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list) and len(_text(value)) > LINE_WIDTH:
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
