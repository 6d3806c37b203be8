"""A user's own Gymnasium environment, named as module:Class or by its id. docs/own-tasks.md has the rules."""

from __future__ import annotations

import os
import pkgutil
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from casl_runtime.errors import CaslError, explain
from casl_runtime.policy.actions import Actions, ContinuousActions, DiscreteActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.base import Sensor
from casl_runtime.sensors.vector import VectorSensor
from casl_runtime.sim.base import Observation, Outcome, Simulator

ONLY = "observation"  # the sensor's name, if the space is not a Dict
DEFAULT_RATE_HZ = 10
MAX_EPISODE_STEPS = 10_000  # in an environment that states no limit


def from_id(task: str, worlds: int, seed: int) -> Simulator:
    _look_in_current_folder()
    try:
        return Environments(task, partial(gymnasium.make, task), worlds, seed)
    except (gymnasium.error.Error, ImportError) as error:
        raise CaslError(f"Gymnasium cannot make {task}: {explain(error)}") from error


def from_class(task: str, worlds: int, seed: int, practice: bool) -> Simulator:
    _look_in_current_folder()
    try:
        named = pkgutil.resolve_name(task)
    except (ImportError, AttributeError, ValueError) as error:
        raise CaslError(
            f"{task} cannot be loaded ({explain(error)}); for the class Env in folder/file.py, write folder.file:Env"
        ) from error
    if isinstance(named, type) and issubclass(named, Simulator):
        return named(worlds, seed, practice)
    return Environments(task, named, worlds, seed)


def _look_in_current_folder() -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


class Environments(Simulator):
    """A batch of Gymnasium environments, stepped one after another."""

    is_slow = True

    def __init__(self, task: str, create: Callable[[], Any], worlds: int, seed: int) -> None:
        super().__init__(worlds, seed)
        self._task = task
        first = create() if callable(create) else None
        if not isinstance(first, gymnasium.Env):
            raise CaslError(f"{task} is not a gymnasium.Env, nor a function that returns one")
        self._envs = [first, *(create() for _ in range(worlds - 1))]
        space, metadata = first.observation_space, first.metadata
        self._spaces = dict(space.spaces) if isinstance(space, spaces.Dict) else {ONLY: space}
        rate_hz = metadata.get("render_fps") or DEFAULT_RATE_HZ
        try:
            sensors = tuple(_sensor(name, each, rate_hz) for name, each in self._spaces.items())
            self.interface = Interface(sensors=sensors, actions=_actions(first.action_space, metadata), rate_hz=rate_hz)
        except ValueError as error:
            raise CaslError(f"{task} cannot be used: {explain(error)}") from error
        self.max_reward = metadata.get("max_reward", 1.0)
        self.has_success = False
        self._readings = {sensor.name: np.stack([sensor.blank()] * worlds) for sensor in sensors}
        self._is_seeded = np.zeros(worlds, bool)
        self._steps = np.zeros(worlds, int)
        self._max_steps = _time_limit(first)
        self.restart(np.arange(worlds))

    def reseed(self, random: np.random.Generator) -> None:
        super().reseed(random)
        self._is_seeded[:] = False

    def restart(self, rows: np.ndarray) -> None:
        for row in rows:
            seed = None if self._is_seeded[row] else int(self.random.integers(1 << 31))
            observation, info = self._envs[row].reset(seed=seed)
            self._is_seeded[row] = True
            self.has_success |= "is_success" in info
            self._take(row, observation)
        self._steps[rows] = 0

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        return {name: array[rows].copy() for name, array in self._readings.items()}

    def advance(self, actions: np.ndarray) -> Outcome:
        reward = np.zeros(self.worlds, np.float32)
        terminated, truncated, success = np.zeros((3, self.worlds), bool)
        for row, (env, action) in enumerate(zip(self._envs, actions, strict=True)):
            if isinstance(space := env.action_space, spaces.Box):
                action = action.reshape(space.shape).astype(space.dtype).clip(space.low, space.high)
            else:
                action = int(space.start + action)  # type: ignore[union-attr]
            observation, reward[row], terminated[row], truncated[row], info = env.step(action)
            success[row] = info.get("is_success", False)
            self._take(row, observation)
        if not np.isfinite(reward).all():
            raise CaslError(f"{self._task} gave a reward that is not finite")
        self._steps += 1
        truncated |= self._steps >= self._max_steps
        return Outcome(reward, terminated, truncated & ~terminated, success)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _take(self, row: int, observation: Any) -> None:
        for sensor, space in zip(self.interface.sensors, self._spaces.values(), strict=True):
            value = np.asarray(observation[sensor.name] if isinstance(observation, dict) else observation)
            if value.shape != space.shape or (value.dtype.kind == "f" and not np.isfinite(value).all()):
                raise CaslError(f"{self._task} gave a {sensor.name} that is not finite numbers of shape {space.shape}")
            flat = np.asarray(spaces.flatten(space, value))
            self._readings[sensor.name][row].flat = sensor.as_input(flat)


def _time_limit(env: gymnasium.Env[Any, Any]) -> int:
    """Return the steps that an episode may last. A class made directly lacks the limit of `gymnasium.make`."""
    kind = type(env.unwrapped)
    entry_point = f"{kind.__module__}:{kind.__name__}"
    specs = (
        [env.spec] if env.spec else [spec for spec in gymnasium.registry.values() if spec.entry_point == entry_point]
    )
    registered = max((spec.max_episode_steps or 0 for spec in specs), default=0)
    return env.metadata.get("max_episode_steps") or registered or MAX_EPISODE_STEPS


def _sensor(name: str, space: spaces.Space[Any], rate_hz: float) -> Sensor:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ValueError(f"the key {name!r} must be letters, digits and underscores, since it will name a topic")
    if (shape := space.shape) is None:
        raise ValueError(f"{name} is a {type(space).__name__}; make each of its parts a key of the one Dict")
    if isinstance(space, spaces.Box):
        for kind in Sensor.kinds().values():
            if sensor := kind.of_array(name, shape, space.dtype, rate_hz):
                return sensor
    return VectorSensor.numbered(name, spaces.flatdim(space))


def _actions(space: spaces.Space[Any], metadata: dict[str, Any]) -> Actions:
    if isinstance(space, spaces.Discrete):
        kind, count, bounds = DiscreteActions, int(space.n), {}
    elif isinstance(space, spaces.Box) and space.is_bounded() and space.dtype.kind == "f":
        kind, count = ContinuousActions, space.low.size  # type: ignore[assignment]
        bounds = {"low": space.low.ravel().tolist(), "high": space.high.ravel().tolist()}
    else:
        raise ValueError(f"its actions are {space}; use Discrete, or a Box of floats with finite bounds")
    names = metadata.get("action_names") or [f"action_{index}" for index in range(count)]
    if len(names) != count:
        raise ValueError(f"metadata['action_names'] has {len(names)} names for {count} actions")
    return kind.model_validate({"names": names, "twists": metadata.get("action_twists", {})} | bounds)
