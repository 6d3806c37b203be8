"""The actuator seam: all that casl asks of a kind of actuator. A kind is one module that subclasses these."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field, PlainSerializer, PlainValidator

from casl_runtime.errors import CaslError
from casl_runtime.util.kinds import KindedRecord
from casl_runtime.util.records import Record

Command = tuple[float, ...]  # a number for each axis


class Limits(Record):
    """What an actuator may be told. Each field is a parameter of the node, so name it after its kind."""

    @abstractmethod
    def clip(self, command: Command) -> Command:
        """Return the nearest command that is allowed."""

    @abstractmethod
    def approach(self, sent: Command | None, target: Command, elapsed_s: float) -> Command:
        """Return what may follow `sent`, so long after it, on the way to the target. None means that none was sent."""


class Actuator(KindedRecord):
    """What a policy's actions move, and through its methods, all that is particular to that kind of thing."""

    package: ClassVar[str] = "casl_runtime.actuators"
    topic: ClassVar[str]  # on which it is commanded, unless that is remapped
    # By the node's `command_type`. The first is the default, and the last that any subscriber wants is used.
    message_types: ClassVar[dict[str, str]]
    limits_type: ClassVar[type[Limits]]

    # What each action means. A continuous action's command is multiplied by its value, and the parts are summed.
    commands: dict[str, Command] = Field(default_factory=dict)

    @property
    @abstractmethod
    def axes(self) -> tuple[str, ...]:
        """The name of each number of a command."""

    @abstractmethod
    def safe_command(self, last: Command | None) -> Command | None:
        """Return what stops it, after the last command that was sent, if any. None means that nothing is sent."""

    @abstractmethod
    def fill(self, message: Any, command: Command) -> None:
        """Write a command into a message of any of its types. The header is not its concern."""

    @abstractmethod
    def read(self, message: Any) -> Command:
        """Return the command in a message of any of its types."""

    def limits(self, settings: Record) -> Limits:
        """Pick its own limits out of the node's settings."""
        return self.limits_type(**settings.model_dump(include=set(self.limits_type.model_fields)))

    def overridden(self, commands: Mapping[str, Command]) -> Actuator:
        """Return it with the node's `commands.ACTION` parameters in place of the policy's."""
        if commands:
            raise CaslError(f"commands.{min(commands)} cannot be set: the commands of a {self.kind} are the policy's")
        return self

    def how_to_command(self, action: str) -> str:
        """Tell the user what to do about an action that has no command."""
        return f"give {action} one in the task, and export the policy again"

    def as_fields(self) -> dict[str, Any]:
        """Return the fields that describe it among a policy's actions."""
        return {"drives": self}


AnyActuator = Annotated[Actuator, PlainValidator(Actuator.parse), PlainSerializer(Actuator.dump, dict)]
