"""Finds a policy file, reads it, and refuses one that reaches outside itself."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from casl_runtime.errors import CaslError
from casl_runtime.policy.contract import METADATA_KEY, Contract

BUNDLED = Path(__file__).with_name("bundled")
MAX_FILE_BYTES = 1 << 30


@dataclass(frozen=True)
class PolicyFile:
    """A policy that has been read and checked, but not loaded into onnxruntime."""

    path: Path
    sha256: str
    contract: Contract
    model: onnx.ModelProto

    @classmethod
    def read(cls, name: str | os.PathLike[str]) -> PolicyFile:
        """Read it from a bundled name, a file, or a training run's folder."""
        path = find(name)
        if path.stat().st_size > MAX_FILE_BYTES:
            raise CaslError(f"{path} is not a casl policy: it is past the limit of {MAX_FILE_BYTES >> 20} MiB")
        content = path.read_bytes()
        try:
            model = onnx.load_model_from_string(content)
        except DecodeError as error:
            raise CaslError(f"{path} is not a casl policy (it is not ONNX); casl-train writes policy.onnx") from error
        description = next((entry.value for entry in model.metadata_props if entry.key == METADATA_KEY), None)
        if description is None:
            raise CaslError(f"{path} is not a casl policy (it has no casl metadata); casl-train writes policy.onnx")
        contract = Contract.parse(description, str(path))
        if any(map(_reaches_outside, _parts(model))):
            raise CaslError(f"{path} refers to other files or to custom operators; a casl policy is self-contained")
        return cls(path, hashlib.sha256(content).hexdigest(), contract, model)


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.onnx"))


def find(name: str | os.PathLike[str]) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if name in bundled_names():
        return BUNDLED / f"{name}.onnx"
    if (path / "policy.onnx").is_file():
        return path / "policy.onnx"
    raise CaslError(f"there is no policy at {str(name)!r}; give a file, or one of: {', '.join(bundled_names())}")


def _parts(message: Message) -> Iterator[Message]:
    yield message
    if not isinstance(message, onnx.TensorProto | onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type:
                for child in [value] if isinstance(value, Message) else value:
                    yield from _parts(child)


def _reaches_outside(part: Message) -> bool:
    if isinstance(part, onnx.TensorProto):
        return part.data_location == onnx.TensorProto.EXTERNAL or bool(part.external_data)
    return isinstance(part, onnx.NodeProto) and part.domain not in ("", "ai.onnx")


def keep_only(graph: onnx.GraphProto, outputs: list[str]) -> None:
    """Take out the nodes that serve only other outputs, since onnxruntime runs every node."""
    needed = set(outputs)
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            nodes = (part for part in _parts(graph.node[index]) if isinstance(part, onnx.NodeProto))
            needed.update(name for node in nodes for name in node.input)
    for entries in (graph.output, graph.initializer):
        for index in reversed(range(len(entries))):
            if entries[index].name not in needed:
                del entries[index]
