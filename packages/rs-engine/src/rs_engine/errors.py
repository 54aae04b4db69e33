"""The two ways in which a command ends early without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UsageError(ValueError):
    """Its message says what is wrong and what to do about it."""


class Stopped(Exception):
    """No mistake was made, but there is nothing more to do now."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def building(blame: str, weights_setting: str, without: str) -> Iterator[None]:
    """Around making a network: its errors come from a setting, or from weights out of reach."""
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{blame}: {str(error).rstrip('.')}.") from None
    except OSError as error:
        raise UsageError(
            f"{str(error).rstrip('.')}. Give a local file with --set {weights_setting}=FILE, "
            f"or {without}."
        ) from None
