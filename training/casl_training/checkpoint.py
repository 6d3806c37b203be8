"""A run's whole progress in one safetensors file: tensors and JSON, so that loading one runs no code."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from casl_runtime.errors import CaslError, explain
from casl_runtime.policy.contract import METADATA_KEY, Interface
from casl_runtime.util.files import replacing
from casl_training.algorithms.base import Learner
from casl_training.models.network import Network
from casl_training.pretrained.frozen import FrozenEncoder
from casl_training.pretrained.senses import Senses
from casl_training.progress import FORMAT_VERSION, MOVED_TASKS, Progress

FILE_NAME = "checkpoint.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    progress: Progress
    interface: Interface
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, folder: Path) -> Checkpoint:
        """Read it from a run's folder, or from beside its policy."""
        path = (folder.parent if folder.is_file() else folder) / FILE_NAME
        if not path.is_file():
            raise CaslError(f"there is no checkpoint in {folder}; name the folder that casl-train wrote")
        try:
            with safetensors.safe_open(path, "pt") as file:
                fields = json.loads(file.metadata()[METADATA_KEY])
                if fields["format"] > FORMAT_VERSION:
                    raise CaslError(f"{path} is a checkpoint of format {fields['format']}, from a newer casl; upgrade")
                interface = Interface.model_validate(fields.pop("interface"))
                task = fields["settings"]["task"]
                fields["settings"]["task"] = MOVED_TASKS.get(task, task)
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
                return cls(path, Progress.model_validate(fields), interface, tensors)
        except (safetensors.SafetensorError, ValueError, TypeError, KeyError) as error:
            raise CaslError(f"{path} is not a casl checkpoint, or is damaged ({explain(error)})") from error

    @cached_property
    def senses(self) -> Senses:
        """Its pretrained encoders, which are stored whole, so that it opens with no network."""
        graphs = self._under("pretrained/")
        return Senses(self.interface, {name: FrozenEncoder(each.numpy().tobytes()) for name, each in graphs.items()})

    def network(self) -> Network:
        network = Network(self.senses.perceived, self.progress.settings.network)
        self.lend_weights(network)
        return network

    def restore(self, learner: Learner) -> None:
        if learner.network.interface != self.senses.perceived:
            raise CaslError(f"the task's sensors or actions have changed since {self.path}; begin anew with --init")
        self.lend_weights(learner.network)
        names = {weight: name for name, weight in learner.network.named_parameters()}
        for optimiser in learner.optimisers:
            moments = (self._under(f"optimiser/{names[weight]}/") for weight in optimiser.param_groups[0]["params"])
            optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(enumerate(moments))})

    def lend_weights(self, network: Network) -> None:
        """Load the weights into that network. With actions of other names, it keeps the heads that it has."""
        theirs, ours = self.senses.perceived, network.interface
        weights = self._under("network/")
        if not self.senses.encoders:
            self.require_sensors(ours)
        is_alike = (theirs.actions.kind, theirs.actions.names) == (ours.actions.kind, ours.actions.names)
        has_other_cues = self.progress.settings.network.found_cues != (network.latch and network.latch.cues)
        if not is_alike or has_other_cues:
            weights |= network.options.state_dict(prefix="options.")
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise CaslError(
                f"the network in {self.path} does not fit this task and these settings ({explain(error)})"
            ) from error

    def require_sensors(self, interface: Interface) -> None:
        if self.interface.sensors != interface.sensors:
            had, has = (", ".join(map(str, each.sensors)) for each in (self.interface, interface))
            raise CaslError(f"the network in {self.path} does not fit: its sensors are {had}, and these are {has}")

    def _under(self, prefix: str) -> dict[str, Tensor]:
        return {key.removeprefix(prefix): tensor for key, tensor in self.tensors.items() if key.startswith(prefix)}


def save(folder: Path, progress: Progress, learner: Learner, senses: Senses | None = None) -> None:
    senses = senses or Senses(learner.network.interface)
    tensors = {f"network/{name}": tensor for name, tensor in learner.network.state_dict().items()}
    for (name, weight), optimiser in itertools.product(learner.network.named_parameters(), learner.optimisers):
        tensors |= {f"optimiser/{name}/{key}": value for key, value in optimiser.state.get(weight, {}).items()}
    for name, encoder in senses.encoders.items():
        tensors[f"pretrained/{name}"] = torch.frombuffer(bytearray(encoder.graph), dtype=torch.uint8)
    packed = {key: tensor.contiguous() for key, tensor in tensors.items()}
    fields = progress.model_dump(mode="json") | {"interface": senses.interface.model_dump(mode="json")}
    with replacing(folder / FILE_NAME) as draft:
        draft.write_bytes(safetensors.torch.save(packed, {METADATA_KEY: json.dumps(fields)}))
