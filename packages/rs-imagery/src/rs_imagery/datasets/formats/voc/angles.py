"""Deciding whether the angles in a dataset's XML files are degrees or radians."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rs_imagery.files.xml_tree import Node

_FULL_TURN = 2 * math.pi + 0.01
_MANY = 10
_STRAY_SHARE = 0.05


class Angle(NamedTuple):
    """An angle whose unit is not known yet, and the element that holds it."""

    value: float  # clockwise on screen
    node: Node  # It may state the unit, as in <angle unit="degrees">.


def radians_per_unit(angles: Sequence[Angle], notes: list[str]) -> float:
    """Return the factor that turns all the angles into radians, and add a note on their unit.

    They are degrees if they are whole numbers or exceed 2π. They are radians if they stay within 2π
    and either are many or have three decimals or more. Anything else is a `DataError`.
    """
    turns = [angle for angle in angles if angle.value]
    if not turns:
        return 0
    small = [angle for angle in turns if abs(angle.value) <= _FULL_TURN]
    fractions = {angle.value for angle in small if not angle.value.is_integer()}
    like_radians = len(fractions) >= _MANY or any(round(value, 2) != value for value in fractions)
    large = len(turns) - len(small)
    stated = {angle.node.attributes.get("unit", "").lower()[:3] for angle in angles}
    stated &= {"deg", "rad"}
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
        raise largest.node.error(
            f"the angle {largest.value:g} and the others in this dataset could be degrees or "
            'radians. Write this one as <angle unit="degrees"> or <angle unit="radians">, and '
            "that unit will be used for all."
        )
    notes.append(f"The boxes' angles are read as {'degrees' if degrees else 'radians'}.")
    return math.pi / 180 if degrees else 1
