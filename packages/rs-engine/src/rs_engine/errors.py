"""The engine's exceptions, and turning other libraries' failures into them."""

import difflib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar, cast

Options = TypeVar("Options")

_OUT_OF_MEMORY = re.compile(
    "OutOfMemory|out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
    "|ALLOCATION_FAILED|Invalid buffer size|could not create a primitive$"
)


class UsageError(ValueError):
    """A mistake in an option, a setting or a model file. The message says how to correct it."""


class Stopped(BaseException):
    """Work was interrupted from outside, as by Ctrl-C. A command would exit with `status`.

    Like `KeyboardInterrupt`, it passes through `except Exception`, so a loop over runs ends too.
    """

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def checked_options(defaults: Options, given: Mapping[str, Any]) -> Options:
    """Return a dataclass of options with a call's keyword arguments, refusing unknown ones."""
    for name in given.keys() - vars(defaults).keys():
        alike = difflib.get_close_matches(name, vars(defaults), 1, 0.7)
        hint = (
            f"Did you mean {alike[0]}?" if alike else 'A setting goes in settings={"NAME": VALUE}.'
        )
        raise UsageError(f"There is no argument {name!r}. {hint}")
    return replace(cast(Any, defaults), **given)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error means that memory ran out. Most devices say so only in words."""
    said = isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(f"{type(error)} {error}")
    return isinstance(error, MemoryError) or bool(said)


@contextmanager
def needing_memory(work: str, remedy: str) -> Iterator[None]:
    """Raise a `UsageError` with the `remedy` if the block runs out of memory on any device."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UsageError(f"{work} needs more memory than is free. {remedy}") from None


@contextmanager
def building(blame: str, weights_setting: str, without: str) -> Iterator[None]:
    """Turn the errors of a block that makes a network into a `UsageError`.

    A bad value is put down to `blame`. If pretrained weights cannot be fetched, the message offers
    `weights_setting` for a local file, or the way to go `without` them.
    """
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{blame}: {str(error).rstrip('.')}.") from None
    except OSError as error:
        raise UsageError(
            f"{str(error).rstrip('.')}. Give a local file with --set {weights_setting}=FILE, "
            f"or {without}."
        ) from None
