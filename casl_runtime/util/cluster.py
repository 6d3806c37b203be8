"""Work on a Ray cluster. casl joins one that is running and never starts one. Nothing else loads Ray."""

from __future__ import annotations

import importlib.util
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TypeVar

from casl_runtime.errors import CaslError, explain

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def joined(address: str) -> Iterator[Any]:
    """Join the cluster, and yield the ray module."""
    if not importlib.util.find_spec("ray"):
        raise CaslError('--cluster needs Ray; in casl\'s folder, run: pip install ".[cluster]"')
    if address == "local":  # which would start one, open to the network
        raise CaslError("--cluster takes a running cluster's HOST:PORT, or auto; start one with: ray start --head")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    with redirect_stdout(sys.stderr):  # Ray prints its workers' news, and standard output is for the result
        try:
            ray.init(address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise CaslError(f"the Ray cluster at {address} cannot be joined ({explain(error)})") from error
        try:
            yield ray
        finally:
            ray.shutdown()


def spread(
    function: Callable[[Item], Result], items: Iterable[Item], address: str, cpus: int = 1, gpus: int = 0
) -> list[Result | CaslError]:
    """Return each item's result, or what went wrong with it. One whose process dies is tried once more."""
    with joined(address) as ray:
        check_room(ray, 1, cpus, gpus)
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=1)(_call_in_folder)
        results: list[Result | CaslError] = []
        for pending in [task.remote(os.getcwd(), function, item) for item in items]:
            try:
                results.append(ray.get(pending))
            except ray.exceptions.RayError as error:
                results.append(CaslError(explain(getattr(error, "cause", None) or error)))
        return results


def check_room(ray: Any, workers: int, cpus: int, gpus: int) -> None:
    """Refuse work that the cluster is too small for, since Ray would wait for ever."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    room = sum(min(node.get("CPU", 0) // cpus, node.get("GPU", 0) if gpus else workers) for node in nodes)
    if room < workers:
        each = f"{cpus} CPU and a GPU" if gpus else f"{cpus} CPU"
        raise CaslError(
            f"the cluster has room for {room:g} workers of {each}, not {workers}; add machines or ask for less"
        )


def _call_in_folder(folder: str, function: Callable[[Item], Result], item: Item) -> Result:
    os.chdir(folder)  # so that paths and module:Class mean what they did where they were typed
    return function(item)
