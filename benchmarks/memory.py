"""Each memory at Goal-Search's sizes: a training step, by itself, and an inference step, in the whole exported policy.

The literal map is the paper's equations as one would batch them in PyTorch: a new map at each step, by a one-hot mask.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

import common
from casl_runtime import sim
from casl_runtime.api import Policy
from casl_training import export, presets
from casl_training.memory import cleared
from casl_training.models.network import Network
from casl_training.system import hardware

NAMES = ("lstm", "mqn", "dnc", "map", "map-plain", "map-lstm", "map-ego")


class LiteralCells:
    def __init__(self, memory, cells, cell):
        self.memory, self.cells = memory, cells
        self.mask = torch.nn.functional.one_hot(cell, cells.shape[1])[..., None].to(cells)

    def features(self):
        return self.memory.filtered(self.cells)[-1].relu()

    def look_up(self, query):
        return ((query @ self.cells.mT).softmax(dim=2) @ self.cells)[:, 0]

    def here(self):
        return (self.mask.mT @ self.cells)[:, 0]

    def write(self, written, _here):
        self.cells = torch.lerp(self.cells, written[:, None], self.mask)


def literal(memory, feed, state, resets, places):
    hiddens = []
    for t, reset in enumerate(resets):
        state = cleared(state, reset)
        cells = LiteralCells(memory, state["map"], memory.cell_at(places[t]))
        state = memory.read_and_write(feed(t, None), cells, state) | {"map": cells.cells}
        hiddens.append(state["hidden"])
    return torch.stack(hiddens)


def training(memory, unroll, settings):
    """Forward and back through one minibatch: the figures for each step of each world, and the outputs."""
    torch.manual_seed(0)
    steps, worlds = settings.learner.rollout_steps, settings.learner.worlds // settings.learner.minibatches
    inputs = torch.randn(steps, worlds, settings.network.fused_width, requires_grad=True)
    moves, resets = torch.randint(-1, 2, (steps, worlds, 2)), torch.rand(steps, worlds) < 0.02
    state = {name: torch.rand(worlds, *shape) / 100 for name, shape in memory.shapes.items()}

    def forward():
        each = inputs.unbind()
        return unroll(memory, lambda t, _: each[t], state, resets, torch.cat([7 + moves.cumsum(0), moves], dim=2))

    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        outputs = forward()
    seconds = common.median_seconds(lambda: forward().square().sum().backward(), 1.0)
    return {"train_us": 1e6 * seconds / resets.numel(), "kept_kib": sum(kept.values()) / resets.numel() / 1024}, outputs


def inference(network, world):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "policy.onnx")).write_bytes(export.to_onnx(network, {}).SerializeToString())
        policy = Policy(path)
    inputs, state = {name: each[0] for name, each in world.observe().items()}, policy.blank_state()
    return 1e6 * common.median_seconds(lambda: policy.step(inputs, state, False, np.zeros(3), True))


def main():
    given, world, figures, ratios = common.arguments(__doc__), sim.make("goal-search", practice=True), {}, {}
    with hardware.set_up():
        for name in NAMES:
            settings = presets.applied(presets.defaults("goal-search"), name)
            memory = (network := Network(world.interface, settings.network)).memory
            ours, outputs = training(memory, type(memory).unroll, settings)
            figures[name] = ours | {"infer_us": inference(network, world)}
            if name in ("map", "map-plain", "map-lstm"):
                figures[f"{name}, literal"], expected = training(memory, literal, settings)
                torch.testing.assert_close(outputs, expected, atol=1e-3, rtol=0)
                ratios[name] = figures[f"{name}, literal"]["train_us"] / ours["train_us"]
    common.report(given.json, ratios=ratios, figures=figures)


if __name__ == "__main__":
    main()
