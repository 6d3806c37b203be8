"""The CPU's fast recurrence, against the step function that defines it."""

import pytest
import torch

from casl_runtime.contract import DiscreteActions, Interface, VectorSensor
from casl_training import recurrence
from casl_training.memory import cleared
from casl_training.network import Network
from casl_training.settings import NetworkSettings

SENSORS = tuple(
    VectorSensor(name=name, fields=tuple("xyzw"[:count])) for name, count in {"a": 2, "b": 4, "c": 3}.items()
)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fusion": "sum"},
        {"attention": False},
        {"attention": False, "fusion": "sum"},
        {"width": 0},
        {"sensors": ("b",)},
    ],
    ids=str,
)
def test_it_matches_the_step_function_in_outputs_and_gradients(settings):
    torch.manual_seed(0)
    interface = Interface(sensors=SENSORS, actions=DiscreteActions(names=("go",)))
    network = Network(interface, NetworkSettings(**{"width": 5, "memory_width": 6} | settings)).double()
    weights = [*network.attention.parameters(), *network.memory.parameters()]
    for weight in weights:
        torch.nn.init.normal_(weight, std=0.7)
    senses = torch.randn(9, 4, network.attention.spans.shape[1], dtype=torch.float64, requires_grad=True)
    resets, first = torch.rand(9, 4) < 0.25, {name: torch.randn(4, 6).double() for name in ("hidden", "cell")}

    state, steps = first, []
    for sense, reset in zip(senses, resets, strict=True):
        state = cleared(state, reset)
        fused, attention = network.fuse(sense, state["hidden"])
        state = network.memory(fused, state)
        steps.append(torch.cat([state["hidden"], attention], dim=1))
    plain = torch.stack(steps)
    fast = torch.cat(recurrence.unroll(network.attention, network.memory, senses, first, resets), dim=2)

    torch.testing.assert_close(fast, plain)
    pull = torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(each, [senses, *weights], pull) for each in (fast, plain)))
