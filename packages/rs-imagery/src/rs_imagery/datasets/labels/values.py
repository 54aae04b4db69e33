"""Checked names, numbers and points from label files.

A bad value raises `ValueError`. Call these inside `blaming`, which adds the file and the line.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rs_imagery.errors import DataError
from rs_imagery.files.text import MAX_MAGNITUDE

Points = list[tuple[float, float]]

FLAGS = dict.fromkeys(("", "0", "false", "no", "none", "unspecified"), False)
FLAGS |= dict.fromkeys(("1", "true", "yes"), True)


@contextmanager
def blaming(file: Path, where: str) -> Iterator[None]:
    """Turn a missing or bad value in the block into a `DataError` that names `file` and `where`."""
    try:
        yield
    except DataError:
        raise
    except KeyError as error:
        raise DataError(f"{file}, {where}: {error} is missing. Add it.") from None
    except (AttributeError, IndexError, OverflowError, RecursionError, TypeError) as error:
        cause = f"a value is of the wrong kind ({str(error)[:200]})"
        raise DataError(f"{file}, {where}: {cause}. Correct it.") from None
    except ValueError as error:
        raise DataError(f"{file}, {where}: {str(error)[:200]}. Correct it.") from None


def key(identity: Any) -> str:
    """Return an id as text, since tools write the same one as 7, 7.0 and "7"."""
    return str(identity).strip().removesuffix(".0")


def text(value: Any) -> str:
    """Return a name without the spaces around it. It must not be empty."""
    if not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"{value!r} is not a name")
    return str(value).strip()


def class_name(value: Any) -> str:
    """Return a class name as `text` does. It must also be valid Unicode."""
    return text(value).encode().decode()  # This refuses JSON's unpaired surrogates.


def number(value: Any) -> float:
    """Return a finite number of a size that a coordinate can have."""
    with suppress(OverflowError, TypeError, ValueError):
        if abs(result := float(value)) <= MAX_MAGNITUDE:
            return result
    raise ValueError(f"{value!r:.60} is not a number within ±{MAX_MAGNITUDE:,.0f}")


def flag(value: Any, name: str) -> bool:
    """Return the value of a yes-or-no field, which errors call `name`. A missing one is false."""
    if (result := FLAGS.get(key(value).lower())) is None:
        raise ValueError(f"{name} is {value!r}, not 0 or 1")
    return result


def size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return an image's width and height, or None if a tool wrote 0 or nothing for either."""
    width, height = round(number(width or 0)), round(number(height or 0))
    return (width, height) if width > 0 and height > 0 else None


def points(coordinates: list[Any]) -> Points:
    """Return the points of the flat list x1, y1, x2, y2 and so on."""
    if len(coordinates) % 2 or not coordinates:
        raise ValueError(
            f"its outline has {len(coordinates)} coordinates, but needs pairs of x and y"
        )
    numbers = list(map(number, coordinates))
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def pairs(listed: Any) -> Points:
    """Return the points of the list [x1, y1], [x2, y2] and so on."""
    if not all(isinstance(point, list) and len(point) == 2 for point in listed):
        raise ValueError("its points are not pairs of x and y")
    return points([coordinate for point in listed for coordinate in point])
