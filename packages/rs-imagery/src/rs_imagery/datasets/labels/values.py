"""Names, numbers and points in label files, checked, with an error that says where they stand."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rs_imagery.datasets.labels.annotations import FLAGS
from rs_imagery.errors import DataError
from rs_imagery.files.text import MAX_MAGNITUDE

Points = list[tuple[float, float]]


@contextmanager
def blaming(file: Path, where: str) -> Iterator[None]:
    """Turn a missing value, or one of the wrong kind, into a `DataError` that names its place."""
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
    if not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"{value!r} is not a name")
    return str(value).strip()


def class_name(value: Any) -> str:
    return text(value).encode().decode()  # JSON can spell half a character; our files cannot.


def number(value: Any) -> float:
    with suppress(OverflowError, TypeError, ValueError):
        if abs(result := float(value)) <= MAX_MAGNITUDE:
            return result
    raise ValueError(f"{value!r:.60} is not a number within ±{MAX_MAGNITUDE:,.0f}")


def flag(value: Any, name: str) -> bool:
    if (result := FLAGS.get(key(value).lower())) is None:
        raise ValueError(f"{name} is {value!r}, not 0 or 1")
    return result


def size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return an image's size. LabelOptions tools write 0, or nothing, where they did not look."""
    width, height = round(number(width or 0)), round(number(height or 0))
    return (width, height) if width > 0 and height > 0 else None


def points(coordinates: list[Any]) -> Points:
    """Return the points of the flat list x1, y1, x2, y2 and so on."""
    if len(coordinates) % 2 or not coordinates:
        raise ValueError(f"its outline has {len(coordinates)} coordinates, not an x and a y each")
    numbers = list(map(number, coordinates))
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def pairs(listed: Any) -> Points:
    """Return the points of the list [x1, y1], [x2, y2] and so on."""
    if not all(isinstance(point, list) and len(point) == 2 for point in listed):
        raise ValueError("its points are not pairs of an x and a y")
    return points([coordinate for point in listed for coordinate in point])
