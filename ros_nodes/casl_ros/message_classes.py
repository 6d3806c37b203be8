"""Finds rclpy's class for a message type."""

from __future__ import annotations

import importlib
from typing import Any

from casl_runtime.errors import CaslError


def message_class(type_name: str) -> Any:
    package, _, name = type_name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError) as error:
        raise CaslError(f"{type_name} is not installed here; source the workspace that has {package}") from error
