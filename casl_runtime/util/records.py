"""The base of every setting and description that casl checks."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

# Sensor names become topic, parameter, column and array names, so they are identifiers.
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]


class Record(BaseModel):
    """A checked, unchanging value. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _no_truth_for_a_number(cls, given: Any) -> Any:
        """Turn a boolean into text, which is refused by name. pydantic would take true for 1."""
        if not isinstance(given, dict):
            return given
        numbers = {name for name, field in cls.model_fields.items() if field.annotation in (int, float)}
        return given | {name: str(given[name]).lower() for name in numbers if isinstance(given.get(name), bool)}
