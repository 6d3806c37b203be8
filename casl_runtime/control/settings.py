"""How the pilot drives: its own settings, and the limits of every kind of actuator."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import Field, create_model

from casl_runtime.actuators.base import Actuator
from casl_runtime.util.records import Record

LIMIT_FIELDS: dict[str, Any] = {
    name: (field.annotation, field)
    for kind in Actuator.kinds().values()
    for name, field in kind.limits_type.model_fields.items()
}
if TYPE_CHECKING:
    AllLimits = Record
else:
    AllLimits = create_model("AllLimits", __base__=Record, **LIMIT_FIELDS)


class DriveSettings(AllLimits):
    auto_resume: bool = Field(False, description="Arm again, unasked, once a sensor's fault has been gone for a second")
    require_watchdog: bool = Field(True, description="Drive only while a watchdog answers")
