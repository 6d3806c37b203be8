"""Processes that work for the trainer. Their death is an error and never a hang, and none outlives it."""

from __future__ import annotations

import ctypes
import math
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from casl_runtime.errors import CaslError

ALIGNMENT = 64  # bytes, as PyTorch's own tensors have. MKL rounds differently without it
POLL_S = 0.25
GRACE_S = 5.0  # in which a child closes its simulators, some of which are processes too


class WorkerError(CaslError):
    pass


class SharedArray:
    """Memory that a child can be given as it starts. It has no name, so even a killed run leaves nothing behind."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self._memory = multiprocessing.RawArray("B", math.prod(shape) * self.dtype.itemsize + ALIGNMENT)

    def view(self) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, memoryview(self._memory), -ctypes.addressof(self._memory) % ALIGNMENT)


class WorkerThread:
    """A worker on a thread. Two processes would take turns on a GPU, where two threads can share it."""

    def __init__(self, _name: str, job: Callable[..., Generator[Any]], *arguments: Any) -> None:
        self._thread = ThreadPoolExecutor(1, "casl-worker")
        self._answers = job(*arguments)
        self.ask()

    def ask(self) -> None:
        self._next = self._thread.submit(next, self._answers)

    def answer(self, _patience_s: float) -> Any:
        return self._next.result()

    def close(self) -> None:
        with self._thread:
            self._thread.submit(self._answers.close).result()


class WorkerProcess:
    """Runs `job(*arguments)`, a generator, in another process. It goes on to its next yield each time it is asked."""

    def __init__(self, name: str, job: Callable[..., Generator[Any]], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._name = name
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, job, arguments))
        self._process.start()
        theirs.close()

    def ask(self) -> None:
        with suppress(OSError):  # waiting for the answer says what happened
            self._pipe.send_bytes(b"")

    def answer(self, patience_s: float) -> Any:
        try:
            # In short polls, so that a night under Ctrl-Z uses up only one.
            if not any(self._pipe.poll(POLL_S) for _ in range(math.ceil(patience_s / POLL_S))):
                raise WorkerError(f"{self._name} gave no answer for {patience_s:g} s")
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(1)
            raise WorkerError(f"{self._name} died (exit code {self._process.exitcode})") from None
        if isinstance(answer, CaslError):
            raise answer
        return answer

    def dismiss(self) -> None:
        """Ask it to end, without waiting."""
        self._pipe.close()

    def close(self) -> None:
        self.dismiss()
        self._process.join(GRACE_S)
        self._process.kill()  # its own children see their pipes close, and end
        self._process.join()


def _serve(pipe: Connection, job: Callable[..., Generator[Any]], arguments: tuple[Any, ...]) -> None:
    # These reach the whole process group, and the trainer still needs its children while it finishes.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError), closing(job(*arguments)) as answers:  # the trainer has gone
        try:
            for answer in answers:
                pipe.send(answer)
                pipe.recv_bytes()
        except CaslError as error:
            pipe.send(error)
    sys.stdout.flush()
    os._exit(0)  # unloading PyTorch would keep the trainer waiting for most of a second
