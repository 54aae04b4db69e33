"""The two ways in which a command ends early without a traceback."""


class UsageError(ValueError):
    """Its message says what is wrong and what to do about it."""


class Stopped(Exception):
    """No mistake was made, but there is nothing more to do now."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status
