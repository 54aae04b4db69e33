"""The regions of one Label Studio annotation, measured in percentages of the image's size."""

import math
from dataclasses import dataclass, field
from typing import Any

from rs_imagery.datasets.labels import values
from rs_imagery.datasets.labels.annotations import fitted_corners, turned_corners

_SHAPE_KEYS = frozenset(("x", "points", "rle", "vertices"))


@dataclass(frozen=True)
class Region:
    """One shape that was drawn on an image."""

    where: str
    fields: dict[str, Any]  # the keys of its result, merged with those of its `value`
    chosen: list[str] = field(default_factory=list)  # what a Choices or Taxonomy tag gave it

    @property
    def tool(self) -> str:
        """The name of the tag that it was drawn with."""
        return str(self.fields.get("from_name"))

    @property
    def target(self) -> str:
        """The name of the image that it is drawn on, which JSON-MIN leaves out."""
        return str(self.fields.get("to_name") or "")

    @property
    def kind(self) -> str:
        """Its type of shape, such as `rectangle` or `keypoint`."""
        return str(self.fields.get("type", "keypoint")).removesuffix("labels")

    def size(self) -> tuple[int, int] | None:
        """Return the width and height of its image in pixels, if the file gives them."""
        return values.size(self.fields.get("original_width"), self.fields.get("original_height"))

    def name(self, tool_has_choices: bool) -> str:
        """Return its class: its label, or else its choice, or else the name of its tool."""
        lists = [names for key, names in self.fields.items() if key.endswith("labels")]
        if not (lists or tool_has_choices):
            return values.class_name(self.fields["from_name"])
        labels = [name for names in lists for name in list.copy(names)] if lists else self.chosen
        if len(names := set(map(values.class_name, labels))) != 1:
            kind = "labels" if lists else "choices"
            raise ValueError(f"this region has {len(names)} {kind}, and an object has one class")
        return names.pop()

    def corners(self, width: int, height: int) -> list[float] | None:
        """Return its box in pixels, or None if it encloses nothing."""

        def pixels(across: str, down: str) -> tuple[float, float]:
            x, y = (values.number(self.fields[key]) for key in (across, down))
            return x * width / 100, y * height / 100

        if "rle" in self.fields:
            raise ValueError("brush strokes are not read, so draw a box or a polygon around it")
        if "points" in self.fields:
            points = values.pairs(self.fields["points"])
            return fitted_corners([(x * width / 100, y * height / 100) for x, y in points])
        angle = math.radians(values.number(self.fields.get("rotation") or 0))
        if "radiusX" in self.fields:
            across, down = pixels("radiusX", "radiusY")
            return turned_corners(*pixels("x", "y"), 2 * across, 2 * down, angle)
        if "height" not in self.fields and self.kind != "rectangle":
            return None
        # A rectangle turns clockwise about its top left corner, which x and y give.
        (x, y), (across, down) = pixels("x", "y"), pixels("width", "height")
        cos, sin = math.cos(angle), math.sin(angle)
        centre = x + (across * cos - down * sin) / 2, y + (across * sin + down * cos) / 2
        return turned_corners(*centre, across, down, angle)


def regions_of(annotation: dict[str, Any]) -> list[Region]:
    """Return the drawn regions. A shape and its label may be two results that share an id."""
    if "result" not in annotation:  # JSON-MIN keeps each tool's values under the tool's name.
        found = [
            Region(f"{tool}[{number}]", {"from_name": tool} | value, _chosen(value))
            for tool, listed in annotation.items()
            if isinstance(listed, list)
            for number, value in enumerate(listed)
            if isinstance(value, dict) and not _SHAPE_KEYS.isdisjoint(value)
        ]
        labelled = [r for r in found if any(key.endswith("labels") for key in r.fields)]
        return labelled or [region for region in found if region.chosen] or found
    regions: dict[tuple[str, str], Region] = {}
    chosen: dict[str, list[str]] = {}
    for number, result in enumerate(annotation["result"] or []):
        value, name = result.get("value") or {}, str(result.get("id") or f"#{number}")
        chosen.setdefault(name, []).extend(_chosen(value))
        if not _SHAPE_KEYS.isdisjoint(value):
            shape = str([value.get(key) for key in ("x", "y", "points")])
            new = Region(f"result[{number}]", {}, chosen[name])
            region = regions.setdefault((name, shape), new)
            region.fields.update(result | value | region.fields)
    return list(regions.values())


def _chosen(value: dict[str, Any]) -> list[str]:
    """Return the choices in a result's value. Of a path through a taxonomy, the last is taken."""
    choices = [*list.copy(value.get("choices") or []), *list.copy(value.get("taxonomy") or [])]
    return [str(choice[-1] if isinstance(choice, list) else choice) for choice in choices]
