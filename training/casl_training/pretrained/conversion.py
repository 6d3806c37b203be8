"""From a model's published weights to a frozen encoder, which is kept only if it agrees with PyTorch."""

from __future__ import annotations

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic
from safetensors import SafetensorError

from casl_runtime.errors import CaslError, explain
from casl_runtime.sensors.base import Sensor
from casl_training.pretrained.frozen import FrozenEncoder
from casl_training.pretrained.resnet import Eyes
from casl_training.pretrained.whisper import Ears
from casl_training.system.tracing import IR_VERSION, traced

FAMILIES: dict[str, tuple[str, Any]] = {"image": ("resnet", Eyes), "audio": ("whisper", Ears)}  # by kind of sensor
NARROWEST_QUANTISED = 256  # a narrower matrix is the spectrogram's, whose range 8 bits cannot hold
UNQUANTISED = 2  # of the wide matrices: the first, which would add as much error as all the others
MOST_ERROR = {False: 1e-3, True: 0.3}  # of the features' size, without quantising and with


def convert(folder: Path, sensor: Sensor) -> FrozenEncoder:
    module = _load(folder, sensor)
    reading = sensor.noise(np.random.default_rng(0), sensor.blank()).copy()
    example = torch.from_numpy(reading[None])
    model = traced(module, (example,), ["reading"], ["features"])
    encoder = FrozenEncoder((_quantised(model) if module.quantised else model).SerializeToString())
    with torch.no_grad():
        expected = module(example)[0].numpy()
    error = np.linalg.norm(encoder.encode(reading) - expected) / np.linalg.norm(expected)
    if not error <= MOST_ERROR[module.quantised]:
        raise CaslError(f"the model in {folder} differs from PyTorch by {error:.2g} once it is converted; use another")
    # A muted sensor then has features of zero, as it has readings of zero.
    return encoder.followed_by(None, -encoder.encode(sensor.blank()))


def _load(folder: Path, sensor: Sensor) -> Any:
    family, module = FAMILIES[sensor.kind]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        found = json.loads((folder / "config.json").read_bytes()).get("model_type")
        if found != family:
            raise CaslError(f"{sensor.name} needs a {family} model, and the one in {folder} is {found or 'of no type'}")
        return module(folder, sensor).eval().requires_grad_(False)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise CaslError(
            f"{folder} does not hold a model's config.json and model.safetensors, whole ({explain(error)})"
        ) from error


def _quantised(model: onnx.ModelProto) -> onnx.ModelProto:
    wide = {each.name for each in model.graph.initializer if min(each.dims, default=0) >= NARROWEST_QUANTISED}
    nodes = [node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in wide]
    logging.disable(logging.WARNING)  # its advice to optimise first, which the exporter has done
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            # With weights of 7 bits, no processor's sums overflow, so all give the same result.
            options = {"per_channel": True, "reduce_range": True, "weight_type": QuantType.QInt8}
            quantize_dynamic(model, path, nodes_to_quantize=nodes[UNQUANTISED:], **options)
            quantised = onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)
    quantised.ir_version = IR_VERSION
    return quantised
