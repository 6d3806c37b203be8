"""A frozen encoder: an ONNX graph from one reading to a vector. Importing this does not load torch."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import joblib
import numpy as np
import onnx
from onnx import helper, numpy_helper

from casl_runtime.policy.providers import open_session


@dataclass(frozen=True)
class FrozenEncoder:
    """The graph has one input and one output, each a batch of one."""

    graph: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenEncoder, (self.graph,)  # a session cannot be sent to a worker

    def model(self) -> onnx.ModelProto:
        return onnx.load_model_from_string(self.graph)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.graph).hexdigest()

    @cached_property
    def width(self) -> int:
        return self.model().graph.output[0].type.tensor_type.shape.dim[1].dim_value

    def encode(self, reading: np.ndarray) -> np.ndarray:
        return self._session.run(None, {self._input: reading[None]})[0][0]

    def encode_all(self, readings: Iterable[np.ndarray]) -> np.ndarray:
        """Return [reading, feature], worked out on every core."""
        self._session  # noqa: B018, so that the threads do not each open one
        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            return np.array(list(pool.map(self.encode, readings)), np.float32).reshape(-1, self.width)

    def followed_by(self, weight: np.ndarray | None, bias: np.ndarray) -> FrozenEncoder:
        """Return the encoder whose vector is this one's, times `weight` if there is one, plus `bias`."""
        model = self.model()
        graph = model.graph
        last = graph.output.pop().name
        for operator, operand in (("MatMul", weight), ("Add", bias)):
            if operand is not None:
                result = f"{last}.{operator}"
                graph.initializer.append(numpy_helper.from_array(operand.astype(np.float32), f"{result}.operand"))
                graph.node.append(helper.make_node(operator, [last, f"{result}.operand"], [result]))
                last = result
        graph.output.append(helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, [1, len(bias)]))
        return FrozenEncoder(model.SerializeToString())

    def last_weights(self) -> np.ndarray:
        """Return the weight of the last `followed_by`."""
        return numpy_helper.to_array(self.model().graph.initializer[-2])

    def without_last_layer(self) -> FrozenEncoder:
        """Undo a `followed_by` that had a weight."""
        model = self.model()
        graph = model.graph
        last, width = graph.node[-2].input[0], graph.initializer[-2].dims[0]
        del graph.node[-2:], graph.initializer[-2:], graph.output[:]
        graph.output.append(helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, [1, width]))
        return FrozenEncoder(model.SerializeToString())

    def placed_before(self, policy: onnx.ModelProto, input_name: str) -> None:
        """Put this encoder into a policy, so that the input of that name takes a reading in place of the vector."""
        ours = onnx.compose.add_prefix(self.model(), f"{input_name}/").graph
        graph = policy.graph
        for node in graph.node:
            node.input[:] = [ours.output[0].name if name == input_name else name for name in node.input]
        entry = next(each for each in graph.input if each.name == input_name)
        entry.type.CopyFrom(ours.input[0].type)
        nodes = [helper.make_node("Identity", [input_name], [ours.input[0].name]), *ours.node, *graph.node]
        graph.ClearField("node")
        graph.node.extend(nodes)
        graph.initializer.extend(ours.initializer)

    @cached_property
    def _session(self) -> Any:
        return open_session(self.model(), "cpu")

    @cached_property
    def _input(self) -> str:
        return self._session.get_inputs()[0].name
