"""Outlines that are not one polygon: those drawn in several pieces, and run-length masks."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from rs_imagery.datasets.classes import class_key
from rs_imagery.datasets.labels.annotations import Label, fitted_corners
from rs_imagery.datasets.labels.values import Points

_LONGEST_NUMBER = 60  # bits


class Groups:
    """The outlines of an image that share a class and a group id, each set being one object.

    A box is a whole object, so boxes that share a group, such as a convoy's, are never joined.
    """

    def __init__(self) -> None:
        self._pieces: dict[Hashable, tuple[list[Label], int, list[Points]]] = {}

    def add(self, labels: list[Label], label: Label, group: str | None, outline: Points) -> None:
        """Append `label` to an image's `labels`, unless it is a further piece of one of them."""
        if group is not None and outline:
            key = id(labels), class_key(label.name), group
            _, _, pieces = self._pieces.setdefault(key, (labels, len(labels), []))
            pieces.append(outline)
            if len(pieces) > 1:
                return
        labels.append(label)

    def join(self) -> None:
        """Give each object the box around all of its pieces. Call it after the last `add`."""
        for labels, index, pieces in self._pieces.values():
            if len(pieces) > 1:
                corners = fitted_corners([point for piece in pieces for point in piece])
                labels[index] = labels[index]._replace(corners=corners)


def unpacked_runs(packed: str) -> list[int]:
    """Return the run lengths in COCO's compressed `counts`.

    Each character's code minus 48 holds five bits of a signed number, lowest first, and a sixth bit
    that says whether more follow. From the fourth number on, each is the difference from the run
    two before it.
    """
    runs: list[int] = []
    value = bits = 0
    for code in (ord(character) - 48 for character in packed):
        if not 0 <= code < 64 or bits > _LONGEST_NUMBER:
            raise ValueError("its mask's counts are not COCO's run lengths")
        value, bits = value + (code % 32 << bits), bits + 5
        if code < 32:
            value -= (code >= 16) << bits
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = bits = 0
    return runs


def mask_corners(runs: Sequence[int], lines: int, line_length: int) -> NDArray[np.int64]:
    """Return points (N, 2) that have the mask's convex hull, each as (line, position in line).

    The runs alternate between background and mask, through `lines` rows or columns of pixels.
    """
    if min(runs, default=-1) < 0 or line_length < 1 or sum(runs) > lines * line_length:
        raise ValueError("its mask's run lengths do not fit the mask's size")
    ends = np.cumsum(runs, dtype=np.int64)
    starts, stops = ends[:-1:2], ends[1::2]
    starts, stops = starts[stops > starts], stops[stops > starts] - 1
    # A run that goes on in later lines also reaches both ends of them.
    wraps = starts // line_length < stops // line_length
    second_line = (starts[wraps] // line_length + 1) * line_length
    last_line = stops[wraps] // line_length * line_length
    pixels = np.concatenate([starts, stops, second_line - 1, second_line, last_line - 1, last_line])
    positions = np.column_stack(np.divmod(pixels, line_length))
    return (positions[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]]).reshape(-1, 2)
