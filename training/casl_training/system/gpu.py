"""What keeps a GPU busy without keeping a core busy. On a CPU, all of it does nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

Result = TypeVar("Result")


def plain(function: Callable[..., Result], device: torch.device) -> Callable[..., Result]:
    """Return the function, with its arguments moved to the device."""
    if device.type != "cuda":
        return function
    return lambda *arguments: function(*tree_map_only(Tensor, lambda tensor: tensor.to(device), arguments))


def replayed(function: Callable[..., Result], device: torch.device) -> Callable[..., Result]:
    """Return the function as a CUDA graph, in which thousands of small kernels cost one launch.

    Its arguments are trees of tensors, on any device, that never change their shapes.
    """
    if device.type != "cuda":
        return function
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream(device)
    inputs: list[Tensor] = []
    outputs: list[Result] = []

    def call(*arguments: Any) -> Result:
        if outputs:
            for kept, given in zip(inputs, tree_leaves(arguments), strict=True):
                kept.copy_(given, non_blocking=True)
            graph.replay()
            return tree_map_only(Tensor, Tensor.clone, outputs[0])
        # Up to PyTorch 2.10, a first capture in inference mode makes the generator's state an inference tensor, and
        # any later capture outside that mode fails (pytorch/pytorch#166792).
        wants_gradients = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(wants_gradients):
            return capture(*arguments)

    def capture(*arguments: Any) -> Result:
        arguments = tree_map_only(Tensor, lambda tensor: tensor.to(device, copy=True), arguments)
        inputs.extend(tree_leaves(arguments))
        wait(device)
        with torch.cuda.stream(stream):
            # The first call is made plainly, since libraries and optimisers set themselves up in it.
            result = tree_map_only(Tensor, Tensor.clone, function(*arguments))
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs.append(function(*arguments))
        return result

    return call


def wait(device: torch.device) -> None:
    """Wait for this thread's work. Reading a tensor would wait too, but by spinning."""
    if device.type == "cuda":
        done = torch.cuda.Event(blocking=True)
        done.record()
        done.synchronize()


@contextmanager
def own_stream(device: torch.device) -> Iterator[None]:
    """Have this thread work on that GPU, ahead of the learner. A new thread would otherwise take the first GPU."""
    if device.type != "cuda":
        yield
        return
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device, priority=-1)):
        yield
