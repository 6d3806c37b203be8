"""Finds the kinds of a sensor, an actuator or an encoder, so that no list of them is kept."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache
from typing import Any, ClassVar, TypeVar

from casl_runtime.util.records import Record

Base = TypeVar("Base")


def subclasses(base: type[Base], package: str) -> list[type[Base]]:
    """Return every subclass of `base` that is in one of the package's modules, or that the program has defined."""
    _import_modules(package)
    children = base.__subclasses__()
    return [each for child in children for each in (child, *subclasses(child, package))]


@cache
def _import_modules(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


Entry = TypeVar("Entry", bound="KindedRecord")


class KindedRecord(Record):
    """An entry of a policy's description whose `kind` says which subclass reads it."""

    package: ClassVar[str]  # whose modules define the kinds
    kind: str

    @classmethod
    def kind_name(cls) -> str:
        """Return the subclass's `kind`, which is empty for a base."""
        field = cls.model_fields["kind"]
        return "" if field.is_required() else field.default

    @classmethod
    def kinds(cls: type[Entry]) -> dict[str, type[Entry]]:
        found = {each.kind_name(): each for each in subclasses(cls, cls.package)}
        return {name: found[name] for name in sorted(found) if name}

    @classmethod
    def parse(cls: type[Entry], entry: Any) -> Entry:
        if isinstance(entry, cls):
            return entry
        kinds = cls.kinds()
        name = entry.get("kind") if isinstance(entry, dict) else None
        if not isinstance(name, str) or name not in kinds:
            raise ValueError(f"the kind {name!r} is not one of: {', '.join(kinds)}")
        return kinds[name].model_validate(entry)

    def dump(self) -> dict[str, Any]:
        return self.model_dump()
