"""A PyTorch module as an ONNX model that an old onnxruntime can load."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

OPSET, IR_VERSION = 18, 10  # old enough for the onnxruntime that Python 3.10 and Jetsons get


def traced(
    module: nn.Module, example: tuple[Tensor, ...], inputs: Sequence[str], outputs: Sequence[str]
) -> onnx.ModelProto:
    for name in ("torch.onnx", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module.eval(), example, input_names=inputs, output_names=outputs, opset_version=OPSET, verbose=False
        )
    assert program is not None
    model = program.model_proto
    model.ir_version = IR_VERSION
    # The exporter's notes hold stack traces, and with them the paths of the machine that trained.
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        part.ClearField("metadata_props")
    return model
