"""The one exception that is meant for users."""


class CaslError(Exception):
    """A mistake or a fault that the user can fix. The message names the cause and the fix."""
