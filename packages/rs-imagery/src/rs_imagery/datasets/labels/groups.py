"""Objects that were drawn in several pieces, such as a ship that lies under a bridge."""

from collections.abc import Hashable

from rs_imagery.datasets.classes import class_key
from rs_imagery.datasets.labels.annotations import Label, fitted_corners
from rs_imagery.datasets.labels.values import Points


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
