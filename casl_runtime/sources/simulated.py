"""A simulator as a source of readings. It runs in lockstep: one observation, then one action."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from casl_runtime import sim
from casl_runtime.contract import AudioSensor, ImageSensor, Interface
from casl_runtime.errors import CaslError
from casl_runtime.frames import Picture
from casl_runtime.readings import Reading, SensorSettings
from casl_runtime.sound import Sound


class Episode(NamedTuple):
    total_reward: float
    success: bool | None  # None in a task that has only a score
    steps: int


def sensor_settings(policy: Interface) -> dict[str, SensorSettings]:
    """A simulated camera may well repeat itself, and a simulated microphone fall silent."""
    return dict.fromkeys(policy.by_name, SensorSettings(time="header", check_signal=False))


class Simulation:
    def __init__(self, task: str, seed: int = 0) -> None:
        self.task = task
        self._world = sim.make(task, seed=seed)
        self.interface = self._world.interface
        self.time_ns = time.time_ns()
        self.episodes = 0
        self._total_reward = self._successes = 0.0
        self._reward, self._steps = 0.0, 0

    def check_fit(self, policy: Interface, muted: Collection[str] = ()) -> None:
        def misfit(what: str) -> CaslError:
            return CaslError(f"the policy does not fit {self.task}: {what}; train one with: casl-train {self.task}")

        ours, theirs = self.interface, policy
        if theirs.actions.names != ours.actions.names:
            raise misfit(f"its actions are {', '.join(theirs.actions.names)}, not {', '.join(ours.actions.names)}")
        if theirs.rate_hz != ours.rate_hz:
            raise misfit(f"it runs at {theirs.rate_hz:g} Hz, not {ours.rate_hz:g} Hz")
        for sensor in theirs.sensors:
            if sensor.name not in muted and type(ours.by_name.get(sensor.name)) is not type(sensor):
                raise misfit(f"the task has no {sensor.kind} sensor called {sensor.name}")

    def observe(self) -> list[Reading]:
        readings = []
        for name, batch in self._world.observe().items():
            sensor, value, stamp_ns = self.interface.sensor(name), batch[0], self.time_ns
            if isinstance(sensor, AudioSensor):
                value = Sound(value, sensor.rate_hz)
                stamp_ns -= value.duration_ns
            elif isinstance(sensor, ImageSensor):
                value = Picture.of(value)
            readings.append(Reading(name, value, self.time_ns, stamp_ns, starts_episode=self._steps == 0))
        return readings

    def act(self, action: str) -> Episode | None:
        """Returns the episode if this action ended it. The next has then begun."""
        if action not in self.interface.actions.names:
            raise CaslError(f"{self.task} has no action called {action!r}; the policy does not fit this task")
        outcome = self._world.advance(np.array([self.interface.actions.names.index(action)]))
        self.time_ns += self.interface.period_ns
        self._reward += outcome.reward.item()
        self._steps += 1
        if not (outcome.terminated[0] or outcome.truncated[0]):
            return None
        episode = Episode(self._reward, outcome.success.item() if self._world.has_success else None, self._steps)
        self._world.restart(np.arange(1))
        self._reward, self._steps = 0.0, 0
        self.episodes += 1
        self._total_reward += episode.total_reward
        self._successes += bool(episode.success)
        return episode

    def summary(self) -> dict[str, Any]:
        return {
            "episodes": self.episodes,
            "mean_return": self._total_reward / self.episodes if self.episodes else None,
            "success_rate": self._successes / self.episodes if self.episodes and self._world.has_success else None,
        }
