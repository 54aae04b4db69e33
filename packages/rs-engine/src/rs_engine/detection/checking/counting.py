"""Finding a result's image among checked labels, and counting its tiles' true objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
import torch
from numpy.typing import NDArray

from rs_boxes import ANY_CLASS, Detections, Objects
from rs_engine.detection.checking.page import Sought
from rs_engine.detection.checking.tiles import Tiling
from rs_eval import Outcome, Outlines, verdicts
from rs_imagery import Scene
from rs_imagery.grouping import grouped
from rs_imagery.raster.decoding.checksums import content_checksum

Floats = NDArray[np.float64]
_SLACK = 1  # pixels, since an outline that went through a map layer is rounded


class TileCounts(NamedTuple):
    """What was counted in some tiles, each as (tiles, classes).

    Attributes:
        objects: The true objects.
        found: Those of them that a kept detection hits.
        kept: The kept detections.
        right: Those of them that are hits.
        crowds: The regions whose objects were not labelled one by one.
    """

    objects: Floats
    found: Floats
    kept: Floats
    right: Floats
    crowds: Floats


@dataclass(frozen=True)
class CheckedScenes:
    """Labelled scenes, which can be looked up by their image."""

    scenes: Sequence[Scene]

    def of_image(self, path: Path, checksum: str) -> list[Scene]:
        """Return the scenes of an image or of a copy of it. Labels without images go by name."""
        if same := self._by_path.get(path.resolve()):
            return same
        namesakes = self._by_stem.get(path.stem.casefold(), [])
        if len({scene.label_file for scene in namesakes}) == 1 and not namesakes[0].image:
            return namesakes
        copies = [s for s in namesakes if s.image and content_checksum(s.image) == checksum]
        copies = copies or self._by_checksum.get(checksum, [])
        return [scene for scene in copies if scene.image == copies[0].image]

    @cached_property
    def _by_path(self) -> dict[Path, list[Scene]]:
        return grouped((scene.image.resolve(), scene) for scene in self.scenes if scene.image)

    @cached_property
    def _by_stem(self) -> dict[str, list[Scene]]:
        stems = (scene.image.stem if scene.image else scene.name for scene in self.scenes)
        return grouped(zip(map(str.casefold, stems), self.scenes, strict=True))

    @cached_property
    def _by_checksum(self) -> dict[str, list[Scene]]:
        return grouped((content_checksum(s.image), s) for s in self.scenes if s.image)


def covered(scenes: Sequence[Scene], outlines: Sequence[shapely.Geometry]) -> list[bool]:
    """Return which of an image's tiles, by their outlines, lie wholly in its labelled scenes."""
    if any(scene.area is None for scene in scenes):
        return [True] * len(outlines)
    labelled = shapely.union_all([scene.area for scene in scenes]).buffer(_SLACK)
    return [labelled.covers(outline) for outline in outlines]


def count_tiles(
    scenes: Sequence[Scene],
    kept: Detections,
    tiling: Tiling,
    tiles: Sequence[int],
    classes: int,
    sought: Sought,
) -> TileCounts:
    """Return the counts in some tiles of one image, given its scenes and its kept detections."""
    truth = Objects.cat([_own_objects(scene) for scene in _distinct(scenes)])
    truth = replace(truth.upright() if sought.upright else truth, points=sought.points)
    judged = verdicts(Outlines.of([kept]), truth)

    def by_tile(rows: Objects | Detections, flags: NDArray[np.bool_]) -> Floats:
        counts = np.zeros((len(tiling.areas) + 1, classes))  # The last row is for no tile.
        np.add.at(counts, (tiling.tiles_of(rows.boxes[:, :2].numpy()), rows.labels.numpy()), flags)
        return counts[list(tiles)]

    crowds, hits = truth.crowds.numpy(), judged.outcomes == Outcome.HIT
    by_object = by_tile(truth, ~crowds), by_tile(truth, judged.found)
    by_detection = by_tile(kept, judged.outcomes != Outcome.IGNORED), by_tile(kept, hits)
    return TileCounts(*by_object, *by_detection, by_tile(truth, crowds))


def _distinct(scenes: Sequence[Scene]) -> list[Scene]:
    """Return each labelled area once, though several splits may list it."""
    return list({scene.area: scene for scene in scenes}.values())


def _own_objects(scene: Scene) -> Objects:
    """Return the objects whose centres are in a scene, in the image's pixels.

    Difficult objects count. So do those that only the edge of a labelled area made into regions.
    """
    objects = scene.objects.moved(*scene.corner)
    crowds, own = objects.crowds, objects.labels != ANY_CLASS
    if scene.area is not None:
        hulls = shapely.convex_hull(shapely.multipoints(objects.polygons.numpy()))
        crowds = crowds & torch.from_numpy(shapely.covers(scene.area, hulls))
        centres = shapely.points(objects.boxes[:, :2].numpy())
        own &= torch.from_numpy(shapely.distance(scene.area, centres) <= _SLACK)
    return replace(objects, ignore=crowds, crowd=crowds)[own]
