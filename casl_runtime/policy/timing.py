"""The timing that a policy was trained with, as the default of each sensor's settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from casl_runtime.errors import CaslError, explain
from casl_runtime.policy.contract import Contract
from casl_runtime.sensors.settings import TIMING, SensorSettings

AnySettings = TypeVar("AnySettings", bound=SensorSettings)


def as_trained(policy: Contract, given: Mapping[str, AnySettings], model: type[AnySettings]) -> dict[str, AnySettings]:
    """Return each sensor's settings: those given, over the timing that the policy was trained with."""
    try:
        trained = {
            name: SensorSettings.model_validate(fields).model_dump(include=TIMING)
            for name, fields in policy.origin.get("timing", {}).items()
        }
    except (ValueError, AttributeError) as error:
        raise CaslError(f"the policy's origin.timing is damaged ({explain(error)}); export it again") from error
    stated = {}
    for name, settings in given.items():
        policy.sensor(name)
        stated[name] = settings.model_dump(include=set(model.model_fields), exclude_unset=True)
    return {name: model(**trained.get(name, {}) | stated.get(name, {})) for name in policy.by_name}
