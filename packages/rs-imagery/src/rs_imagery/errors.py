"""Faults in a user's files: the exception that reports one, and a way to collect them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


class DataError(ValueError):
    """A fault in a user's files. The message names the file, any line, and the remedy."""


@dataclass
class Problems:
    """The problems found while a dataset is read, each as a message for the user.

    `faults` would stop training. The first one is raised as a `DataError` unless `gather` is true,
    as it is for `inspect`. `doubts` are harmless, such as a box with no area that was skipped.
    """

    gather: bool = False
    faults: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Treat a `DataError` in the block as a fault, so that gathering goes on after it."""
        try:
            yield
        except DataError as error:
            self.fault(str(error))

    def fault(self, message: str) -> None:
        """Record a fault if problems are being gathered, or else raise it as a `DataError`."""
        if not self.gather:
            raise DataError(message) from None
        self.faults.append(message)
