"""A trained network as one self-describing ONNX file, kept only if it agrees with PyTorch."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from casl_runtime.errors import CaslError
from casl_runtime.policy.contract import METADATA_KEY, Contract, StateTensor
from casl_runtime.policy.inference import CONTROLS, OUTPUTS, Policy
from casl_runtime.sim.base import Simulator, as_inputs
from casl_runtime.util.files import replacing
from casl_training.collection.rollout import tensors
from casl_training.models.network import Network
from casl_training.models.options import pick
from casl_training.pretrained.senses import Senses
from casl_training.system.tracing import traced

TOLERANCE = 1e-3
CHECKED_STEPS, PRETRAINED_CHECKED_STEPS = 1000, 200  # each of the second takes ten times as long


class Graph(nn.Module):
    """The network's step on raw readings, with flat inputs and outputs."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.sensors = list(network.interface.by_name)
        self.state = list(network.blank_state(1))

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        *tensors, reset, noise, greedy, forced_option = inputs
        network = self.network
        state = dict(zip(self.state, tensors[len(self.sensors) :], strict=True))
        step = network(dict(zip(self.sensors, tensors, strict=False)), state, reset, noise, greedy, forced_option)
        choice = step.choice
        chances = pick(choice.probabilities, choice.action) if network.options.is_continuous else choice.probabilities
        return (
            dict(zip(OUTPUTS, (step.action, chances, choice.option, step.shown_attention), strict=True))
            | {f"next.{name}": step.state[name].clone() for name in self.state}
            | network.explain(step, state, reset)
        )


def export(
    network: Network, path: Path, origin: dict[str, Any], world: Simulator, senses: Senses | None = None
) -> float:
    """Write the policy, after checking it on steps of `world`. Returns the largest difference seen."""
    with replacing(path) as draft:
        draft.write_bytes(to_onnx(network, origin, senses).SerializeToString())
        steps = PRETRAINED_CHECKED_STEPS if senses and senses.encoders else CHECKED_STEPS
        difference = disagreement(network, Policy(draft), world, steps, senses)
        if not difference <= TOLERANCE:
            raise CaslError(
                f"the export differs from PyTorch by {difference:.2g} (the limit is {TOLERANCE}), so {path} was not"
                " written; the checkpoint is intact"
            )
    return difference


@torch.no_grad()
def disagreement(
    network: Network, policy: Policy, world: Simulator, steps: int = CHECKED_STEPS, senses: Senses | None = None
) -> float:
    """Return the largest difference in any output, with each side carrying its own state through resets."""
    random = np.random.default_rng(0)
    graph = Graph(network)
    ours, theirs = network.blank_state(1), policy.blank_state()
    reset = True
    differences = []
    tipped = 0
    for index in range(steps):
        observed = as_inputs(world.observe())
        raw = tensors(senses.perceive(observed) if senses else observed)
        noise = random.random(network.interface.noise_size, np.float32)
        inputs = {name: observed[name][0] for name in graph.sensors}
        before = {name: torch.from_numpy(array) for name, array in theirs.items()}
        greedy = index % 2 == 0
        decision, theirs = policy.step(inputs, theirs, reset, noise, greedy)
        expected = {name: getattr(decision, name) for name in OUTPUTS} | {f"next.{n}": a for n, a in theirs.items()}
        # Rounding can tip a dead heat: between two options, two cells of a map or two slots of a memory. That step is
        # then taken again, from the same state and under the same option.
        for state, forced_option in ((ours, -1), (before, decision.option)):
            controls = (torch.from_numpy(np.array([value])) for value in (reset, noise, greedy, forced_option))
            outputs = graph(*map(raw.get, graph.sensors), *state.values(), *controls)
            gaps = {name: abs(outputs[name].numpy() - b) / np.maximum(1, np.abs(b)) for name, b in expected.items()}
            if _largest(gaps.values()) <= TOLERANCE:
                break
            tipped += 1
        else:
            del gaps["action"]  # two can tie
            if network.options.is_continuous:
                del gaps["probabilities"]  # which are of the levels chosen
        ours = {name: outputs[f"next.{name}"] for name in ours}
        differences.append(_largest(gaps.values()))
        outcome = world.advance(np.array([decision.action]))
        if reset := bool(outcome.terminated[0] or outcome.truncated[0]):
            world.restart(np.arange(1))
    return _largest(differences) if tipped <= steps // 100 else float("inf")


def _largest(arrays: Iterable[np.ndarray | float]) -> float:
    return float(np.max([np.max(array) for array in arrays]))  # unlike max(), this keeps a NaN


def to_onnx(network: Network, origin: dict[str, Any], senses: Senses | None = None) -> onnx.ModelProto:
    graph = Graph(network).eval()
    interface = network.interface
    state = network.blank_state(1)
    example = (
        *(torch.from_numpy(sensor.blank()[None]) for sensor in interface.sensors),
        *state.values(),
        *(torch.tensor([True]), torch.zeros(1, interface.noise_size), torch.tensor([True]), torch.tensor([-1])),
    )
    inputs = [*(f"sensor.{name}" for name in graph.sensors), *(f"state.{name}" for name in state), *CONTROLS]
    model = traced(graph, example, inputs, list(graph(*example)))
    senses = senses or Senses(interface)
    for name, encoder in senses.encoders.items():
        encoder.placed_before(model, f"sensor.{name}")
    contract = Contract(
        **dict(senses.interface),
        options=network.options.count,
        state=tuple(
            StateTensor.model_validate({"name": name, "shape": tensor.shape[1:], "dtype": tensor.numpy().dtype.name})
            for name, tensor in state.items()
        ),
        origin=origin,
    )
    onnx.helper.set_model_props(model, {METADATA_KEY: contract.model_dump_json()})
    return model
