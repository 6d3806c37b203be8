"""The first message of a casl recording, which says what made it."""

from __future__ import annotations

import json
import platform
from pathlib import Path

import cv2
import soxr

from casl_runtime.errors import CaslError, explain
from casl_runtime.messages import layouts
from casl_runtime.messages.topics import RUN_TOPIC
from casl_runtime.policy.contract import Contract
from casl_runtime.policy.inference import Policy
from casl_runtime.util.records import Record

FORMAT_VERSION = 1


class RunHeader(Record):
    """All that is needed, besides the policy and the readings, to make the same decisions again."""

    format: int = FORMAT_VERSION
    policy_sha256: str
    contract: Contract
    seed: int
    greedy: bool
    muted: tuple[str, ...]
    platform: str


def platform_of(policy: Policy) -> str:
    """Name all that can change the last digits of a decision."""
    import onnxruntime

    libraries = f"onnxruntime {onnxruntime.__version__}, OpenCV {cv2.__version__}, soxr {soxr.__version__}"
    return f"{platform.machine()}, {policy.provider}, {libraries}"


def read_header(data: layouts.Buffer, source: Path) -> RunHeader:
    try:
        fields = json.loads(layouts.deserialise(data, layouts.STRING, "cdr").data)
        if fields["format"] > FORMAT_VERSION:
            raise CaslError(f"{source} is a recording of format {fields['format']}, from a newer casl; upgrade")
        return RunHeader.model_validate(fields)
    except (ValueError, TypeError, KeyError) as error:
        raise CaslError(f"{source} has a damaged {RUN_TOPIC} message ({explain(error)})") from error
