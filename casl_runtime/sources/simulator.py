"""A simulator as a source of readings. It runs in lockstep: one observation, then one action."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import Any

import numpy as np

from casl_runtime import sim
from casl_runtime.actuators.base import Command
from casl_runtime.errors import CaslError
from casl_runtime.policy.contract import Contract, Interface
from casl_runtime.sensors.readings import Reading
from casl_runtime.sensors.settings import SensorSettings
from casl_runtime.sim.base import Actuated, Episode, Outcome


def sensor_settings(policy: Interface) -> dict[str, SensorSettings]:
    """Return the settings for a simulator, whose camera may well repeat itself and whose microphone fall silent."""
    return dict.fromkeys(policy.by_name, SensorSettings(time="header", latency_s=0, check_signal=False))


def is_greedy(policy: Contract, choice: str) -> bool:
    """Say whether to act greedily. Reward teaches a policy to lean on chance, but a copy would only twitch."""
    match policy.origin:
        case {"settings": {"learner": {"algorithm": "guided"}}}:
            return choice != "sample"
    return choice == "greedy"


class Simulation:
    """One world of a task, for a policy that fits it."""

    def __init__(
        self, task: str, policy: Interface, seed: int = 0, muted: Collection[str] = (), words: str = ""
    ) -> None:
        self.task = task
        self._actions = policy.actions
        self._actuator = policy.actions.actuator
        self._world = sim.make(task, seed=seed, words=words)
        self.interface = self._world.interface
        self.is_actuated = isinstance(self._world, Actuated)
        self.time_ns = time.time_ns()
        self.episodes = 0
        self._total_reward = 0.0
        self._successes = 0
        self._reward = 0.0  # in this episode
        self._is_new = True
        if misfit := self._misfit(policy, muted):
            self.close()
            raise CaslError(f"the policy does not fit {task}: {misfit}; train one with: casl-train {task}")

    def close(self) -> None:
        self._world.close()

    def _misfit(self, policy: Interface, muted: Collection[str]) -> str | None:
        ours, theirs = self.interface.actions, policy.actions
        has_commands = self._actuator.kind == ours.actuator.kind and not theirs.uncommanded(self._actuator)
        if self.is_actuated and not has_commands:
            return f"its actions are not commands for the task's {ours.actuator.kind}"
        if not self.is_actuated and (theirs.names, theirs.kind) != (ours.names, ours.kind):
            return f"its actions are {', '.join(theirs.names)}, not {', '.join(ours.names)}"
        if policy.rate_hz != self.interface.rate_hz:
            return f"it runs at {policy.rate_hz:g} Hz, not {self.interface.rate_hz:g} Hz"
        for sensor in (sensor for sensor in policy.sensors if sensor.name not in muted):
            offered = self.interface.by_name.get(sensor.name)
            if offered is None or not sensor.can_be_fed_by(offered):
                return f"the task has no {sensor.kind} sensor like {sensor}"
        return None

    def observe(self) -> list[Reading]:
        readings = []
        for name, batch in self._world.observe().items():
            reading = Reading(name, self.interface.sensor(name).as_value(batch[0]), self.time_ns)
            reading.stamp_ns = self.time_ns - reading.duration_ns
            reading.starts_episode = self._is_new
            readings.append(reading)
        return readings

    def act(self, text: str) -> Episode | None:
        """Take a step's action. Returns the episode if that ended it. The next has then begun."""
        try:
            action = self._actions.parse(text)
        except ValueError:
            raise CaslError(f"{self.task} has no action like {text!r}; the policy does not fit this task") from None
        if self.is_actuated and (command := self._actions.command(action, self._actuator)):
            return self.drive(command)
        return self._count(self._world.advance(np.array([action])))

    def drive(self, command: Command) -> Episode | None:
        """Take an actuator's command, and return as `act` does."""
        assert isinstance(self._world, Actuated)
        return self._count(self._world.drive(np.array([command])))

    def _count(self, outcome: Outcome) -> Episode | None:
        self.time_ns += self.interface.period_ns
        self._reward += outcome.reward.item()
        self._is_new = outcome.terminated.item() or outcome.truncated.item()
        if not self._is_new:
            return None
        episode = Episode(self._reward, outcome.success.item() if self._world.has_success else None)
        self._world.restart(np.arange(1))
        self._reward = 0.0
        self.episodes += 1
        self._total_reward += episode.total_reward
        self._successes += bool(episode.success)
        return episode

    def summary(self) -> dict[str, Any]:
        return {
            "episodes": self.episodes,
            "mean_return": self._total_reward / self.episodes if self.episodes else None,
            "success_rate": self._successes / self.episodes if self.episodes and self._world.has_success else None,
        } | ({"endings": dict(self._world.endings.most_common())} if self._world.endings else {})
