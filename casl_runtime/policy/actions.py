"""A policy's actions, and the commands that they stand for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from pydantic import Field, model_serializer, model_validator

from casl_runtime.actuators.base import Actuator, AnyActuator, Command
from casl_runtime.actuators.wheels import Twist, Wheels
from casl_runtime.util.records import Record

Action = int | np.ndarray  # the index of a discrete one, or a float32 for each part of a continuous one


class _Actions(Record):
    names: tuple[str, ...] = Field(min_length=1, max_length=4096)
    twists: dict[str, Twist] = Field(
        default_factory=dict
    )  # the file's short form for wheels: their command for each name
    drives: AnyActuator | None = None  # any other actuator

    @property
    def actuator(self) -> Actuator:
        return self.drives or Wheels(commands=dict(self.twists))

    @model_validator(mode="after")
    def _consistent(self) -> _Actions:
        commands, axes = self.actuator.commands, self.actuator.axes
        if len(set(self.names)) < len(self.names) or not set(commands) <= set(self.names):
            raise ValueError("action names must differ, and each command must belong to one")
        if self.drives and self.twists:
            raise ValueError("actions have either twists or another actuator")
        if any(len(command) != len(axes) for command in commands.values()):
            raise ValueError(f"each command has a number for each of: {', '.join(axes)}")
        return self

    @model_serializer(mode="wrap")
    def _without_absent_actuator(self, serialise: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in serialise(self).items() if value is not None}

    def uncommanded(self, actuator: Actuator) -> list[str]:
        """Return the names for which that actuator has no command."""
        return [name for name in self.names if name not in actuator.commands]

    def _table(self) -> np.ndarray:
        """Return the commands, as [name, axis]."""
        commands = self.actuator.commands
        return np.array([commands[name] for name in self.names])


class DiscreteActions(_Actions):
    """One of the names at each step."""

    kind: Literal["discrete"] = "discrete"

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def text(self, action: Action) -> str:
        return self.names[action]

    def parse(self, text: str) -> Action:
        return self.names.index(text)

    def command(self, action: Action, actuator: Actuator) -> Command | None:
        return actuator.commands.get(self.names[action])

    def to_commands(self, actions: np.ndarray) -> np.ndarray:
        return self._table()[actions]

    def from_commands(self, commands: np.ndarray) -> np.ndarray:
        """Return the nearest actions, with each axis measured against the most that any action moves along it."""
        table = self._table()
        scale = np.where(table.any(axis=0), abs(table).max(axis=0), np.inf)
        distances = np.square((commands[:, None] - table) / scale).sum(axis=2)
        return distances.argmin(axis=1)


class ContinuousActions(_Actions):
    """A number for each name at each step. The command is the sum of each number times its name's command."""

    kind: Literal["continuous"] = "continuous"
    low: tuple[float, ...]
    high: tuple[float, ...]

    @model_validator(mode="after")
    def _bounded(self) -> ContinuousActions:
        if not len(self.names) == len(self.low) == len(self.high) or not np.less(self.low, self.high).all():
            raise ValueError("each continuous action needs a low and a higher high")
        if any(len(name.split()) != 1 for name in self.names):
            raise ValueError("the name of a continuous action is one word")
        return self

    @classmethod
    def along_axes(cls, actuator: Actuator, largest: Command) -> ContinuousActions:
        """Make one action, both ways, for each axis whose largest command is not zero."""
        high = {axis: size for axis, size in zip(actuator.axes, largest, strict=True) if size}
        units = {name: tuple(float(axis == name) for axis in actuator.axes) for name in high}
        driven = actuator.model_copy(update={"commands": units})
        low = tuple(-size for size in high.values())
        return cls(names=tuple(high), low=low, high=tuple(high.values()), **driven.as_fields())

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.names),)

    def text(self, action: Action) -> str:
        values = np.asarray(action, np.float32)
        return " ".join(f"{name}={value!s}" for name, value in zip(self.names, values, strict=True))

    def parse(self, text: str) -> Action:
        values = [word.rpartition("=")[2] for word in text.split()]
        return np.array(values, np.float32).reshape(self.shape)

    def command(self, action: Action, actuator: Actuator) -> Command | None:
        if self.uncommanded(actuator):
            return None
        return tuple(np.dot(action, [actuator.commands[name] for name in self.names]).tolist())

    def to_commands(self, actions: np.ndarray) -> np.ndarray:
        return actions @ self._table()

    def from_commands(self, commands: np.ndarray) -> np.ndarray:
        return (commands @ np.linalg.pinv(self._table())).clip(self.low, self.high)


Actions = DiscreteActions | ContinuousActions
