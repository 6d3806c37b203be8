"""A run's whole progress in one safetensors file: tensors and JSON, so that loading one runs no code."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from torch import Tensor

from casl_runtime.contract import METADATA_KEY, Interface, Record
from casl_runtime.errors import CaslError, explain
from casl_runtime.files import replacing
from casl_training.learner import Learner
from casl_training.network import Network
from casl_training.settings import Settings

FORMAT_VERSION = 1
FILE_NAME = "checkpoint.safetensors"


class Point(Record):
    """One point of the learning curve, over the episodes that ended since the last."""

    steps: int
    seconds: float
    mean_return: float
    success_rate: float | None


class Progress(Record):
    format: int = FORMAT_VERSION
    settings: Settings
    command: str
    steps: int = 0
    seconds: float = 0.0
    curve: tuple[Point, ...] = ()


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    progress: Progress
    interface: Interface
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, folder: Path) -> Checkpoint:
        path = folder / FILE_NAME
        if not path.is_file():
            raise CaslError(f"there is no checkpoint in {folder}; name the folder that casl-train wrote")
        try:
            with safetensors.safe_open(path, "pt") as file:
                fields = json.loads(file.metadata()[METADATA_KEY])
                if fields["format"] > FORMAT_VERSION:
                    raise CaslError(f"{path} is a checkpoint of format {fields['format']}, from a newer casl; upgrade")
                interface = Interface.model_validate(fields.pop("interface"))
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
                return cls(path, Progress.model_validate(fields), interface, tensors)
        except (safetensors.SafetensorError, ValueError, TypeError, KeyError) as error:
            raise CaslError(f"{path} is not a casl checkpoint, or is damaged ({explain(error)})") from error

    def network(self) -> Network:
        self.lend_weights(network := Network(self.interface, self.progress.settings.network))
        return network

    def restore(self, learner: Learner) -> None:
        if learner.network.interface != self.interface:
            raise CaslError(f"the task's sensors or actions have changed since {self.path}; begin anew with --init")
        self.lend_weights(learner.network)
        names = {weight: name for name, weight in learner.network.named_parameters()}
        for optimiser in learner.optimisers:
            moments = (self._under(f"optimiser/{names[weight]}/") for weight in optimiser.param_groups[0]["params"])
            optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(enumerate(moments))})

    def lend_weights(self, network: Network) -> None:
        """With other actions, the network keeps the heads that it has."""
        theirs, ours, weights = self.interface, network.interface, self._under("network/")
        if theirs.sensors != ours.sensors:
            had, has = (", ".join(map(str, each.sensors)) for each in (theirs, ours))
            raise CaslError(f"the network in {self.path} does not fit: its sensors are {had}, and these are {has}")
        if theirs.actions != ours.actions:
            weights |= network.options.state_dict(prefix="options.")
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise CaslError(
                f"the network in {self.path} does not fit this task and these settings ({explain(error)})"
            ) from error

    def _under(self, prefix: str) -> dict[str, Tensor]:
        return {key.removeprefix(prefix): tensor for key, tensor in self.tensors.items() if key.startswith(prefix)}


def save(folder: Path, progress: Progress, learner: Learner) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in learner.network.state_dict().items()}
    for (name, weight), optimiser in itertools.product(learner.network.named_parameters(), learner.optimisers):
        tensors |= {f"optimiser/{name}/{key}": value for key, value in optimiser.state.get(weight, {}).items()}
    packed = {key: tensor.contiguous() for key, tensor in tensors.items()}
    fields = progress.model_dump(mode="json") | {"interface": learner.network.interface.model_dump(mode="json")}
    with replacing(folder / FILE_NAME) as draft:
        draft.write_bytes(safetensors.torch.save(packed, {METADATA_KEY: json.dumps(fields)}))
