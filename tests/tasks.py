"""A tiny task to learn, and rollouts of any task."""

import numpy as np

import kit
from casl_runtime.policy.actions import DiscreteActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.sensors.vector import VectorSensor
from casl_runtime.sim.base import Outcome, Simulator
from casl_training.collection.collector import Collector
from casl_training.collection.rollout import blank_readings
from casl_training.collection.vector_env import LocalVectorEnv
from casl_training.settings import LearnerSettings


class Echo(Simulator):
    """A low or a high note is heard once, and must be named three steps later. It takes ears and memory."""

    sensors = (
        ImageSensor(height=20, width=30, channels=3),
        AudioSensor(samples=512),
        VectorSensor(name="keys", fields=("a", "b")),
    )
    interface = Interface(sensors=sensors, actions=DiscreteActions(names=("low", "high")))
    max_reward = 1.0
    notes = np.stack([kit.tone(pitch, 0.032, 16_000) for pitch in (500, 3000)])

    def __init__(self, worlds, seed):
        super().__init__(worlds, seed)
        self.note, self.age = np.zeros((2, worlds), int)
        self.restart(np.arange(worlds))

    def restart(self, rows):
        self.note[rows], self.age[rows] = self.random.integers(2, size=len(rows)), 0

    def observe(self, rows=slice(None)):
        sound = self.notes[self.note[rows]] * (self.age[rows] == 0)[:, None, None]
        return {
            "camera": self.random.integers(0, 30, (len(sound), 20, 30, 3), np.uint8),
            "microphone": sound,
            "keys": np.ones((len(sound), 2), np.float32),
        }

    def advance(self, actions):
        self.age += 1
        is_over = self.age == 4
        is_right = is_over & (actions == self.note)
        return Outcome(is_right.astype(np.float32), is_over, np.zeros_like(is_over), is_right)


def rollouts(network, simulator, **changes):
    settings = LearnerSettings(**{"worlds": simulator.worlds, "minibatches": 1} | changes)
    collector = Collector(network, [LocalVectorEnv(simulator)], settings, seed=0)
    while True:
        yield collector.collect(blank_readings(network, settings))
