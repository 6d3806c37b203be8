"""The exceptions that are meant for users."""

from pydantic import ValidationError


class CaslError(Exception):
    """A mistake or a fault that the user can fix. The message names the cause and the fix."""


class UnknownFormatError(CaslError):
    """Data has arrived that does not describe itself, and nothing else has said what it is."""


def explain(error: Exception) -> str:
    """Put an exception into one line."""
    if isinstance(error, ValidationError):
        problems = ((".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors())
        return "; ".join(f"{where}: {what}" if where else what for where, what in problems)
    return " ".join(str(error).split()) or type(error).__name__
