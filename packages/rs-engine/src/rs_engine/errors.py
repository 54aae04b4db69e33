"""The one exception for a user's mistake in a command or its settings."""


class UsageError(ValueError):
    """Its message says what is wrong and what to do about it."""
