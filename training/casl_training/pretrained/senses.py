"""A policy's pretrained encoders. The network that learns is given their vectors, in place of those sensors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from casl_runtime.errors import CaslError
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.base import Sensor
from casl_runtime.sensors.vector import VectorSensor
from casl_runtime.sim.base import Observation
from casl_training.pretrained.frozen import FrozenEncoder
from casl_training.settings import FROM_SCRATCH, PRETRAINED, NetworkSettings

DEFAULT_MODELS = {"image": "microsoft/resnet-18", "audio": "openai/whisper-tiny"}  # by kind of sensor
WORD_S = 0.8  # the window of pretrained ears, unless a longer one is asked for


@dataclass(frozen=True)
class Senses:
    interface: Interface  # as the robot has it
    encoders: Mapping[str, FrozenEncoder] = field(default_factory=dict)  # by sensor

    @classmethod
    def pretrained(cls, interface: Interface, settings: NetworkSettings) -> Senses:
        """Fetch the models that the settings ask for."""
        sensors = widened(interface.sensors, settings)
        models = models_of(sensors, settings)
        if not models:
            return cls(interface)
        from casl_training.pretrained.hub import frozen_encoder

        encoders = {each.name: frozen_encoder(models[each.name], each) for each in sensors if each.name in models}
        return cls(interface.model_copy(update={"sensors": sensors}), encoders)

    @property
    def perceived(self) -> Interface:
        """The interface as the network has it."""
        sensors = tuple(
            VectorSensor.numbered(name, self.encoders[name].width) if name in self.encoders else sensor
            for name, sensor in self.interface.by_name.items()
        )
        return self.interface.model_copy(update={"sensors": sensors})

    def perceive(self, inputs: Observation) -> Observation:
        """Return a batch of inputs, with each pretrained sensor's encoded."""
        return inputs | {
            name: np.stack([encoder.encode(each) for each in inputs[name]]) for name, encoder in self.encoders.items()
        }

    def used_by(self, network: Interface) -> Senses:
        """Return those of the sensors that a network is given."""
        interface = self.interface.model_copy(update={"sensors": self.interface.some(list(network.by_name))})
        return Senses(interface, {name: each for name, each in self.encoders.items() if name in network.by_name})


def models_of(sensors: tuple[Sensor, ...], settings: NetworkSettings) -> dict[str, str]:
    """Return the model of each sensor that has a pretrained one."""
    by_name = {sensor.name: sensor for sensor in sensors}
    models = {}
    if settings.encoder == PRETRAINED:
        # Pretrained ears hear one channel, and whoever asks for more wants to know where a sound is.
        usual = (each for each in sensors if not (isinstance(each, AudioSensor) and each.channels > 1))
        models = {each.name: DEFAULT_MODELS[each.kind] for each in usual if each.kind in DEFAULT_MODELS}
    for choice in settings.models:
        name, _, model = choice.partition("=")
        if not model or name not in by_name or by_name[name].kind not in DEFAULT_MODELS:
            fitting = ", ".join(each.name for each in sensors if each.kind in DEFAULT_MODELS)
            raise CaslError(f"--network.models takes SENSOR=MODEL, not {choice!r}; the sensors are: {fitting}")
        models[name] = model
    used = settings.sensors or by_name
    return {name: model for name, model in models.items() if model != FROM_SCRATCH and name in used}


def widened(sensors: tuple[Sensor, ...], settings: NetworkSettings) -> tuple[Sensor, ...]:
    """Return the sensors, with a window for pretrained ears that a whole word fits in."""
    models = models_of(sensors, settings)

    def fitted(sensor: Sensor) -> Sensor:
        if sensor.name not in models or not isinstance(sensor, AudioSensor):
            return sensor
        return sensor.model_copy(update={"samples": max(sensor.samples, round(WORD_S * sensor.rate_hz))})

    return tuple(map(fitted, sensors))
