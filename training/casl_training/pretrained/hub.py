"""Finds a pretrained model, on Hugging Face or in a folder, and keeps what it is converted to."""

from __future__ import annotations

import hashlib
import json
import sys
from contextlib import suppress
from pathlib import Path

import huggingface_hub
from google.protobuf.message import DecodeError

from casl_runtime.errors import CaslError
from casl_runtime.sensors.base import Sensor
from casl_runtime.util.files import replacing
from casl_training.pretrained.frozen import FrozenEncoder

CONVERSION_VERSION = 3  # raise it when the same weights would give another graph
FILES = ["config.json", "model.safetensors"]


def frozen_encoder(model: str, sensor: Sensor) -> FrozenEncoder:
    """Return the model as that sensor's encoder. Only the first call for each needs the network."""
    folder = Path(model).expanduser()
    source: object = model
    if folder.is_dir():
        source = [(str(file.resolve()), file.stat().st_mtime_ns) for file in sorted(folder.iterdir())]
    identity = json.dumps([CONVERSION_VERSION, source, sensor.model_dump(exclude={"name"})])
    kept = huggingface_hub.cached_assets_path("casl") / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.onnx"
    with suppress(OSError, DecodeError, IndexError):
        if (encoder := FrozenEncoder(kept.read_bytes())).width:
            return encoder

    if not folder.is_dir():
        folder = _download(model, sensor)
    print(f"preparing {model} for {sensor}, which is done once", file=sys.stderr)
    from casl_training.pretrained.conversion import convert

    encoder = convert(folder, sensor)
    with replacing(kept) as draft:
        draft.write_bytes(encoder.graph)
    return encoder


def _download(model: str, sensor: Sensor) -> Path:
    fix = f"give a folder that holds its {' and '.join(FILES)}, as --network.models {sensor.name}=FOLDER"
    try:
        return Path(huggingface_hub.snapshot_download(model, allow_patterns=FILES))
    except ValueError as error:
        raise CaslError(f"{model!r} is neither a folder nor the name of a model on Hugging Face; {fix}") from error
    except OSError as error:
        raise CaslError(
            f"{model} cannot be downloaded from Hugging Face: there is no network, or no such model. Connect once, or"
            f" {fix}. --preset from-scratch needs no download"
        ) from error
