"""The exception that reports a fault in a user's files."""


class DataError(ValueError):
    """A fault in a user's files. The message names the file, any line, and the remedy."""
