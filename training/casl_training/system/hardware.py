"""Fits a run to the machine that it finds."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import joblib
import threadpoolctl
import torch

from casl_runtime.errors import CaslError
from casl_runtime.util.process import keep_freed_memory
from casl_training.settings import HEAVY_ENCODERS, PRETRAINED, MachineSettings, Settings


def settle(asked: MachineSettings, settings: Settings, is_slow_task: bool) -> MachineSettings:
    """Choose whatever was left open."""
    if asked.device == "cuda" and not torch.cuda.is_available():
        raise CaslError("PyTorch finds no CUDA device; install its CUDA build, or leave out --machine.device")
    # The light network, and what follows pretrained encoders, are too small to repay a GPU's start.
    is_small = settings.network.encoder in ("light", PRETRAINED)
    device = asked.device or ("cuda" if not is_small and torch.cuda.is_available() else "cpu")
    cores = joblib.cpu_count()  # which heeds a container's quota
    on_gpu = device == "cuda"
    # Large convolutions share out well among threads. Small networks would only queue for the interpreter.
    wants_threads = not on_gpu and settings.network.encoder in HEAVY_ENCODERS
    # On a GPU the workers form two teams, of which one steps while the network answers the other.
    teams = 2 if on_gpu else 1
    workers = cores * teams if is_slow_task else 1
    if cores == 1:
        workers = 0
    chosen = {
        "device": device,
        "threads": min(torch.get_num_threads(), cores) if wants_threads else 1,
        "precision": "bfloat16" if on_gpu and torch.cuda.is_bf16_supported(including_emulation=False) else "float32",
    }
    workers = min(workers if asked.workers is None else asked.workers, settings.learner.worlds)
    settled = chosen | asked.model_dump(exclude_none=True) | {"workers": workers}
    if on_gpu:  # another thread's work would be on another stream, and outside any CUDA graph
        settled["threads"] = 1
    else:
        settled["cuda_graphs"] = False
    return asked.model_copy(update=settled)


@contextmanager
def set_up(threads: int = 1) -> Iterator[None]:
    """Make this process fast at training."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    threadpoolctl.ThreadpoolController().select(internal_api="openblas").limit(limits=1)  # NumPy's would fight those
    cv2.setNumThreads(1)
    torch.set_flush_denormal(True)  # momenta of unused weights decay into numbers that cost a hundred cycles each
    keep_freed_memory()
    gc.freeze()  # or each full collection walks through all of PyTorch
    try:
        yield
    finally:
        gc.unfreeze()
        torch.set_num_threads(before)
        torch.set_flush_denormal(False)
