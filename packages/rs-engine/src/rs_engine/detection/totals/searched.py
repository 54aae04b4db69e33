"""The searched images of a folder on one map, where they overlap, and their totals.

Shapes: N detections.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

import numpy as np
import shapely
from numpy.typing import NDArray

from rs_engine.detection.confidence.estimates import Confidence
from rs_imagery import LON_LAT, Georeference
from rs_imagery.geo.georeference import equal_area_crs
from rs_imagery.words import counted

_SLIVER = 1  # Images that share only a strip of twice this many pixels merely touch.


class Total(TypedDict):
    """A class's objects that were kept, and its expected count with a 90 % interval, if known."""

    kept: int
    expected: float | None
    low: int | None
    high: int | None


class Tally(NamedTuple):
    """What counting needs of all the detections in an image, however weak. Each is (N,)."""

    x: NDArray[Any]
    y: NDArray[Any]
    length: NDArray[Any]  # of the longer side, in pixels
    label: NDArray[Any]
    probability: NDArray[Any]
    kept: NDArray[Any]


@dataclass(frozen=True)
class Searched:
    """One image of a folder of results. Geometries are in its pixels.

    Attributes:
        name: What the user calls it.
        size: Its width and height.
        georeference: Where it lies, if that is known.
        seen: The part that was searched and has data.
        familiar: The share of that which is familiar.
        unfamiliar: The left, top, right and bottom of each other region.
        tally: Its detections.
    """

    name: str
    size: tuple[int, int]
    georeference: Georeference | None
    seen: shapely.Geometry
    familiar: float
    unfamiliar: Sequence[Sequence[float]]
    tally: Tally

    @cached_property
    def gsd(self) -> float | None:
        """The metres a pixel at its centre."""
        return self.georeference.gsd(*np.divide(self.size, 2)) if self.georeference else None

    def on_map(self, shapes: Any, crs: str) -> Any:
        """Return geometries in `crs`, with enough points to follow the curves of their sides."""
        georeference = self.georeference
        assert georeference
        dense = shapely.segmentize(shapes, max(self.size) / 4)
        return shapely.transform(dense, lambda pixels: georeference.to_map(pixels, crs))

    def centres(self, crs: str) -> NDArray[np.float64]:
        """Return the detections' centres (N, 2) in `crs`."""
        assert self.georeference
        return self.georeference.to_map(np.column_stack(self.tally[:2]), crs)


@dataclass(frozen=True)
class Coverage:
    """All the `images` of a folder, and the ground that they show."""

    images: Sequence[Searched]

    @cached_property
    def mapped(self) -> list[Searched]:
        """The images that are georeferenced."""
        return [image for image in self.images if image.georeference]

    @cached_property
    def crs(self) -> str:
        """A CRS in metres that keeps areas, centred on the first of the `mapped` images."""
        first = self.mapped[0].georeference
        assert first
        return equal_area_crs(*first.to_map(np.divide(self.mapped[0].size, 2), LON_LAT))

    @cached_property
    def seen(self) -> NDArray[Any]:
        """What was seen of each of the `mapped` images, in `crs`."""
        return shapely.make_valid(
            np.array([i.on_map(i.seen, self.crs) for i in self.mapped], object)
        )

    @cached_property
    def cores(self) -> NDArray[Any]:
        """What was `seen`, without a rim within which two areas merely touch."""
        rims = [-_SLIVER * (image.gsd or 0) for image in self.mapped]
        return shapely.buffer(self.seen, rims, quad_segs=1)

    @cached_property
    def overlap(self) -> tuple[str, str] | None:
        """The names of two images that show the same ground, if any do."""
        if len(self.mapped) < 2:
            return None
        tree = shapely.STRtree(self.cores)
        for number, core in enumerate(self.cores):
            if others := {*tree.query(core, "intersects").tolist()} - {number}:
                return self.mapped[number].name, self.mapped[min(others)].name
        return None

    @cached_property
    def doubled(self) -> shapely.Geometry:
        """The ground that several images show, in `crs`."""
        return _once_and_twice(self.cores)[1] if self.overlap else shapely.Polygon()

    @cached_property
    def familiar(self) -> float:
        """The share of all that was seen that is familiar."""
        on_map = len(self.mapped) == len(self.images)
        areas = shapely.area(self.seen if on_map else [image.seen for image in self.images])
        shares = [image.familiar for image in self.images]
        return round(float(np.average(shares, weights=areas + 1e-9)), 4)


@dataclass(frozen=True)
class Census(Coverage):
    """The objects in a coverage, which was searched for the classes at the `labels`.

    `failed` is the number of further images that could not be read.
    """

    confidence: Confidence
    labels: Sequence[int]
    failed: int = 0

    @property
    def why_no_total(self) -> str:
        """The reason that there are no totals, or no text if there are."""
        if self.overlap:
            return (
                f"There is no total, because images overlap, such as {' and '.join(self.overlap)}. "
                "An object in an overlap would be counted twice. To count each once, give all the "
                "images to one `predict` with --mosaic."
            )
        lost = f"There is no total, because {counted(self.failed, 'image')} could not be read."
        return lost if self.failed else ""

    @cached_property
    def totals(self) -> dict[str, Total]:
        """Each class's total over all the images, or nothing if there is a `why_no_total`."""
        if self.why_no_total:
            return {}
        tally = joined([image.tally for image in self.images])
        return self.count(np.zeros(len(tally.label), int), tally, [self.familiar])[0]

    def count(
        self, areas: NDArray[Any], tally: Tally, familiar: Sequence[float]
    ) -> list[dict[str, Total]]:
        """Return the totals of several areas, given the number (N,) of each detection's area."""
        classes, labels = self.confidence.classes, tally.label.astype(int)
        counts = self.confidence.counts_in(areas, labels, tally.probability.astype(float), familiar)
        kept = np.zeros((len(familiar), len(classes)), int)
        np.add.at(kept, (areas, labels), tally.kept.astype(int))
        unknown: Any = dict.fromkeys(("expected", "low", "high"))
        return [
            {classes[n]: Total(kept=own[n], **count.get(classes[n], unknown)) for n in self.labels}
            for own, count in zip(kept.tolist(), counts, strict=True)
        ]


def _once_and_twice(areas: NDArray[Any]) -> tuple[shapely.Geometry, shapely.Geometry]:
    """Return the ground in any of the areas, and that in several. Halving avoids all the pairs."""
    if len(areas) == 1:
        return areas[0], shapely.Polygon()
    (first, in_first), (second, in_second) = map(_once_and_twice, np.array_split(areas, 2))
    return first | second, shapely.union_all([in_first, in_second, (first & second).buffer(0)])


def joined(tallies: Sequence[Tally]) -> Tally:
    """Return the rows of several tallies as one."""
    return Tally(*map(np.concatenate, zip(*tallies, strict=True)))
