"""The one exception for faults in a user's files."""


class DataError(ValueError):
    """Its message names the file, the line where there is one, and the remedy."""
