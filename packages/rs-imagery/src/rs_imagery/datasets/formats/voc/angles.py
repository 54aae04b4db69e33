"""Whether the angles of a dataset's XML boxes are degrees or radians."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rs_imagery.errors import DataError

_DEGREE = math.pi / 180
_FULL_TURN = 2 * math.pi + 0.01
_MANY = 10
_STRAY_SHARE = 0.05


class Angle(NamedTuple):
    value: float  # clockwise on screen
    file: Path
    line: int
    unit: str  # as in <angle unit="degrees">, or empty


def radians_per_unit(angles: Sequence[Angle], notes: list[str]) -> float:
    """Return the unit of all the angles, as one tool wrote them all.

    Degrees give themselves away by passing a full turn in radians, or by being whole numbers.
    Radians stay within that turn although they are many, or have three decimals or more.
    """
    turns = [angle for angle in angles if angle.value]
    if not turns:
        return 0
    small = [angle for angle in turns if abs(angle.value) <= _FULL_TURN]
    fractions = {angle.value for angle in small if not angle.value.is_integer()}
    like_radians = len(fractions) >= _MANY or any(round(value, 2) != value for value in fractions)
    large = len(turns) - len(small)
    stated = {angle.unit.lower()[:3] for angle in angles} & {"deg", "rad"}
    if len(stated) == 1:
        degrees = stated == {"deg"}
    elif not stated and (
        not fractions or large > (_STRAY_SHARE * len(turns) if like_radians else 0)
    ):
        degrees = True
    elif not stated and like_radians and not large:
        degrees = False
    else:
        largest = max(turns, key=lambda angle: abs(angle.value))
        raise DataError(
            f"{largest.file}, line {largest.line}: the angle {largest.value:g} and the others in "
            'this dataset could be degrees or radians. Write this one as <angle unit="degrees"> '
            'or <angle unit="radians">, which then holds for all.'
        )
    notes.append(f"The boxes' angles are read as {'degrees' if degrees else 'radians'}.")
    return _DEGREE if degrees else 1
