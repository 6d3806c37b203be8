"""A trained network as one self-describing ONNX file, kept only if it agrees with PyTorch."""

from __future__ import annotations

import copy
import logging
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from casl_runtime.contract import METADATA_KEY, Contract, StateTensor
from casl_runtime.errors import CaslError
from casl_runtime.files import replacing
from casl_runtime.policy import CONTROLS, GATE_OUTPUTS, OUTPUTS, Policy
from casl_runtime.sim.base import Simulator
from casl_training.network import Network
from casl_training.rollout import tensors

OPSET, IR_VERSION = 18, 10  # old enough for the onnxruntime that Python 3.10 and Jetsons get
TOLERANCE = 1e-3


class Graph(nn.Module):
    """The network's step on raw readings, with flat inputs and outputs."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.sensors, self.state = list(network.interface.by_name), list(network.blank_state(1))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        *tensors, reset, noise, greedy, forced_option = inputs
        state = dict(zip(self.state, tensors[len(self.sensors) :], strict=True))
        senses = self.network.encode(self.network.prepare(dict(zip(self.sensors, tensors, strict=False))))
        step = self.network(senses, state, reset, noise, greedy, forced_option)
        return (
            *(step.choice.action, step.choice.probabilities, step.choice.option, step.attention),
            *(step.state[name].clone() for name in self.state),
            *self.network.explain(senses, step.attention, state, reset),
        )


def export(network: Network, path: Path, origin: dict[str, Any], world: Simulator) -> float:
    """Write the policy, after checking it on steps of `world`. Returns the largest difference seen."""
    network = copy.deepcopy(network).cpu().eval()
    network.is_mixed_precision = False
    with replacing(path) as draft:
        draft.write_bytes(_to_onnx(network, origin).SerializeToString())
        difference = disagreement(network, Policy(draft), world)
        if not difference <= TOLERANCE:
            raise CaslError(
                f"the export differs from PyTorch by {difference:.2g} (the limit is {TOLERANCE}), so {path} was not"
                " written; the checkpoint is intact"
            )
    return difference


@torch.no_grad()
def disagreement(network: Network, policy: Policy, world: Simulator, steps: int = 1000) -> float:
    """The largest difference in any output, with each side carrying its own state through resets."""
    random, graph = np.random.default_rng(0), Graph(network)
    ours, theirs = list(network.blank_state(1).values()), policy.blank_state()
    reset, differences, other_choices = True, [], 0
    for index in range(steps):
        raw, noise, greedy = tensors(world.observe()), random.random(3, np.float32), index % 2 == 0
        inputs = {name: tensor[0].numpy() for name, tensor in raw.items() if name in graph.sensors}
        decision, theirs = policy.step(inputs, theirs, reset, noise, greedy)
        for forced_option in (-1, decision.option):
            controls = (torch.from_numpy(np.array([value])) for value in (reset, noise, greedy, forced_option))
            action, probabilities, option, attention, *rest = graph(*map(raw.get, graph.sensors), *ours, *controls)
            other_choices += (action.item(), option.item()) != (decision.action, decision.option)
            if option.item() == decision.option:
                break
        ours = rest[: len(ours)]
        pairs = zip(
            (probabilities, attention, *ours),
            (decision.probabilities, decision.attention, *theirs.values()),
            strict=True,
        )
        differences.append(_largest(np.abs(a.numpy() - b) / np.maximum(1, np.abs(b)) for a, b in pairs))
        outcome = world.advance(np.array([decision.action]))
        if reset := bool(outcome.terminated[0] or outcome.truncated[0]):
            world.restart(np.arange(1))
    # Rounding can tip a choice that was a dead heat, but only once in a long while.
    return _largest(differences) if other_choices <= steps // 200 else float("inf")


def _largest(arrays: Iterable[np.ndarray | float]) -> float:
    return float(np.max([np.max(array) for array in arrays]))  # unlike max(), this keeps a NaN


def _to_onnx(network: Network, origin: dict[str, Any]) -> onnx.ModelProto:
    graph, interface, state = Graph(network).eval(), network.interface, network.blank_state(1)
    example = (
        *(torch.from_numpy(sensor.blank()[None]) for sensor in interface.sensors),
        *state.values(),
        *(torch.tensor([True]), torch.zeros(1, 3), torch.tensor([True]), torch.tensor([-1])),
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            graph,
            example,
            input_names=[*(f"sensor.{name}" for name in graph.sensors), *(f"state.{n}" for n in state), *CONTROLS],
            output_names=[*OUTPUTS, *(f"next.{name}" for name in state), *(GATE_OUTPUTS * network.is_recurrent)],
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version = IR_VERSION
    # The exporter's notes hold stack traces, and with them the paths of the machine that trained.
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        part.ClearField("metadata_props")
    contract = Contract(
        **dict(interface),
        options=network.options.count,
        state=tuple(
            StateTensor.model_validate({"name": name, "shape": tensor.shape[1:], "dtype": tensor.numpy().dtype.name})
            for name, tensor in state.items()
        ),
        origin=origin,
    )
    onnx.helper.set_model_props(model, {METADATA_KEY: contract.model_dump_json()})
    return model
