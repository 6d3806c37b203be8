"""The `casl` command. Each subcommand is a module with a `main`, which is imported once the arguments have parsed."""

from __future__ import annotations

import importlib
from typing import Annotated, Any

import tyro
from tyro.conf import DisallowNone, subcommand

from casl_runtime.cli import console
from casl_runtime.cli.arguments import (
    DemonstrateArguments,
    DoctorArguments,
    InspectArguments,
    ReplayArguments,
    RunArguments,
)

AnyArguments = (
    Annotated[RunArguments, subcommand("run")]
    | Annotated[ReplayArguments, subcommand("replay")]
    | Annotated[InspectArguments, subcommand("inspect")]
    | Annotated[DoctorArguments, subcommand("doctor")]
    | Annotated[DemonstrateArguments, subcommand("demonstrate")]
)
MODULES = {
    RunArguments: "run",
    ReplayArguments: "replay",
    InspectArguments: "inspect",
    DoctorArguments: "doctor",
    DemonstrateArguments: "demonstrate",
}


def main() -> None:
    console.main("casl", _dispatch)


def _dispatch() -> dict[str, Any]:
    description = "Run, replay and explain casl policies."
    arguments = tyro.cli(AnyArguments, prog="casl", description=description, config=(DisallowNone,))
    return importlib.import_module(f"{__name__}.{MODULES[type(arguments)]}").main(arguments)
