"""Running a detector over scenes of any size, in overlapping windows.

A *look* is one window sent through the network. The first looks cover the scene in a grid. An
object that all of them cut leaves *fragments*, and gets a second look that is centred on it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import shapely
import torch
from affine import Affine
from numpy.typing import NDArray

from rs_boxes import Detections
from rs_engine.detection.inference import seams
from rs_engine.detection.inference.appearance import Survey
from rs_engine.detection.inference.journal import Journal
from rs_engine.detection.inference.window_batches import MASK_STEP, Look, Sight, WindowBatches
from rs_engine.progress import OnProgress
from rs_imagery import Raster, Window, grid
from rs_imagery.raster.derived import moved_area
from rs_imagery.sampling.training_windows import LONGEST_IN_WINDOW

_WORTH_A_SECOND_LOOK = 0.3  # a fragment's score
_ROOM = 1.2  # A second look's window is this many times as long as the object in it.
_SMALLEST_GAP = 48**2  # pixels. A smaller patch of black or of the nodata colour is a thing.
_SLACK = 1.3  # Two scales both give the objects within this factor of the length that parts them.

_Seen = list[tuple[Look, Sight | None]]
"""Looks, each with what it showed unless it was blank."""


def search_scenes(
    searches: Sequence["SceneSearch"], batches: WindowBatches, on_progress: OnProgress
) -> list[Survey]:
    """Return each scene's detections, best first, in its raster's own pixels.

    The scenes share their batches, so many small images fill a GPU as one large image does.
    """
    first = _seen(searches, [search.first_looks() for search in searches], batches, on_progress)
    parts = [
        search.whole_and_cut(seen, batches.nothing)
        for search, seen in zip(searches, first, strict=True)
    ]
    wanted = [search.second_looks(cut) for search, (_, cut) in zip(searches, parts, strict=True)]
    second = _seen(searches, wanted, batches, lambda done: None)
    return [
        search.survey(search.merged(*part, again), seen)
        for search, part, seen, again in zip(searches, parts, first, second, strict=True)
    ]


def across_scales(found: Sequence[Survey], window: float, merge_iou: float) -> Survey:
    """Return one scene's detections, from searches that each had half the scale of the one before.

    Each search gives the objects whose length suits it, as training showed them. `window` is the
    side of a training window in the scene's pixels, at the first search's scale.
    """
    if len(found) == 1:
        return found[0]
    suited = []
    for halvings, part in enumerate(found):
        lengths = part.boxes[:, 2:4].amax(1) / (LONGEST_IN_WINDOW * window * 2**halvings)
        too_short = (lengths < 1 / (2 * _SLACK)) & (halvings > 0)
        too_long = (lengths > _SLACK) & (halvings < len(found) - 1)
        suited.append(part[~(too_short | too_long)])
    return replace(found[0], **vars(Detections.cat(suited).nms(merge_iou)))


def _seen(
    searches: Sequence["SceneSearch"],
    looks: list[list[Look]],
    batches: WindowBatches,
    on_progress: OnProgress,
) -> list[_Seen]:
    """Return what each search's looks show. Those that its journal holds are not taken again."""
    seen = [
        [(look, None if search.journal is None else search.journal.get(look)) for look in own]
        for search, own in zip(searches, looks, strict=True)
    ]
    to_do = [(n, k) for n, own in enumerate(seen) for k, (_, sight) in enumerate(own) if not sight]
    left = len(to_do) / max(sum(map(len, looks)), 1)

    def keep(number: int, sight: Sight) -> None:
        n, k = to_do[number]
        seen[n][k] = looks[n][k], sight
        if (journal := searches[n].journal) is not None:
            journal.add(looks[n][k], sight)

    batches.detect(
        [looks[n][k] for n, k in to_do], lambda done: on_progress(1 - left * (1 - done)), keep
    )
    return seen


def _found(seen: _Seen) -> Iterator[tuple[Look, Detections]]:
    return ((look, sight.found) for look, sight in seen if sight)


@dataclass(frozen=True)
class SceneSearch:
    """The search of one scene. Sizes and boxes are in its pixels once it is resized by `scale`."""

    raster: Raster
    scale: float
    size: int
    overlap: int
    merge_iou: float
    journal: Journal | None = None

    def first_looks(self) -> list[Look]:
        """Return the grid of windows that covers the scene, or its area of interest."""
        windows = filter(self._touches_area, self._windows)
        return [Look(self.raster, window, self.scale) for window in windows]

    def whole_and_cut(
        self, seen: _Seen, nothing: Callable[[], Detections]
    ) -> tuple[Detections, Detections]:
        """Return the objects that a first look showed whole, and the fragments of the others."""
        extent = self.raster.extent(self.scale)
        xs, ys = sorted({w.x for w in self._windows}), sorted({w.y for w in self._windows})
        wholes, cuts = [], []
        for (_, window, _), local in _found(seen):
            if len(self._windows) == 1:
                return local, local[:0]
            found = local.moved(window.x, window.y)
            found = found[~seams.left_to_neighbours(found.boxes, window, xs, ys)]
            at_edge = seams.at_inner_edge(found.boxes, window, extent)
            wholes.append(found[~at_edge])
            cuts.append(seams.as_fragments(found[at_edge], window, extent))
        if not wholes:
            return (empty := nothing()), seams.as_fragments(empty, extent, extent)
        whole, cut = Detections.cat(wholes), Detections.cat(cuts)
        return whole, cut[~seams.covers(whole, cut, self.merge_iou)[1]]

    def second_looks(self, cut: Detections) -> list[Look]:
        """Return windows that should hold the fragments' whole objects."""
        if not len(cut):
            return []
        hulls = seams.joined_hulls(cut[cut.scores >= _WORTH_A_SECOND_LOOK])
        windows = dict.fromkeys(self._window_around(*hull) for hull in hulls.tolist())
        return [Look(self.raster, window, self.scale * shrink) for window, shrink in windows]

    def merged(self, whole: Detections, cut: Detections, second: _Seen) -> Detections:
        """Return the scene's detections. A second look's whole object replaces its fragments."""
        if len(self._windows) > 1:
            again = Detections.cat([whole[:0], *(self._uncut(*seen) for seen in _found(second))])
            mending, mended = seams.covers(again, cut, self.merge_iou)
            parts = whole, again[mending], seams.as_objects(cut[~mended])
            whole = Detections.cat(parts).nms(self.merge_iou)
        return centred_in(whole.moved(0, 0, 1 / self.scale), self.raster.area)

    def survey(self, found: Detections, first: _Seen) -> Survey:
        """Return the scene's detections, with the region and the appearance of each first look."""
        _, _, width, height = self._windows[0]
        across = _nearest_spans({window.x for window in self._windows}, width)
        down = _nearest_spans({window.y for window in self._windows}, height)
        regions, appearances, gaps = [], [], []
        for (_, (x, y, _, _), _), sight in first:
            if sight.appearance.with_data if sight else self._hides_ground(x, y):
                regions.append([across[x][0], down[y][0], across[x][1], down[y][1]])
                appearances.append(sight.appearance if sight else None)
                if sight and sight.has_data.size:
                    gaps.append(_gaps(sight.has_data, x, y) & shapely.box(*regions[-1]))
        in_raster = torch.tensor(regions).view(-1, 4) / self.scale
        missing = moved_area(shapely.union_all(gaps), 0, 0, 1 / self.scale) if gaps else None
        return Survey(
            **vars(found),
            regions=in_raster,
            appearances=appearances,
            scale=self.scale,
            gaps=missing,
        )

    @cached_property
    def _windows(self) -> list[Window]:
        return grid(self.raster.extent(self.scale), self.size, self.overlap)

    def _hides_ground(self, x: int, y: int) -> bool:
        """Return whether the window of one colour that starts here is data, as thick cloud is."""
        return bool(self.raster.has_data(self.raster.read(Window(x, y, 1, 1), self.scale)).any())

    def _window_around(
        self, left: float, top: float, right: float, bottom: float
    ) -> tuple[Window, float]:
        """Return a window around these edges, and how much the scene must shrink to fit in it."""
        length = max(right - left, bottom - top)
        shrink = min(1, self.size / (_ROOM * length))
        extent = self.raster.extent(self.scale * shrink)
        width, height = min(self.size, extent.width), min(self.size, extent.height)
        step = self.size // 4 if 2 * length < self.size else 1  # so that neighbours share a look
        x, y = (round(ends * shrink / 2 / step) * step for ends in (left + right, top + bottom))
        x = min(max(x - width // 2, 0), extent.width - width)
        y = min(max(y - height // 2, 0), extent.height - height)
        return Window(x, y, width, height), shrink

    def _uncut(self, look: Look, found: Detections) -> Detections:
        found = found.moved(look.window.x, look.window.y)
        at_edge = seams.at_inner_edge(found.boxes, look.window, self.raster.extent(look.scale))
        return found[~at_edge].moved(0, 0, self.scale / look.scale)

    def _touches_area(self, window: Window) -> bool:
        edges = (edge / self.scale for edge in (window.x, window.y, window.right, window.bottom))
        return self.raster.area is None or self.raster.area.intersects(shapely.box(*edges))


def _gaps(has_data: NDArray[np.bool_], x: int, y: int) -> shapely.Geometry:
    """Return the large areas without data, from the coarse mask of a window that starts here."""
    from rasterio.features import shapes

    cells = Affine.translation(x, y) @ Affine.scale(MASK_STEP)
    outlines = shapes(has_data.view(np.uint8), ~has_data, transform=cells)
    parts = (shapely.geometry.shape(outline) for outline, _ in outlines)
    return shapely.MultiPolygon([part for part in parts if part.area >= _SMALLEST_GAP])


def _nearest_spans(starts: set[int], size: int) -> dict[int, tuple[float, float]]:
    """Return the stretch of an axis that is nearest to each window, by where that window starts."""
    ordered = sorted(starts)
    middles = ((start + size + following) / 2 for start, following in pairwise(ordered))
    return dict(zip(ordered, pairwise([0, *middles, ordered[-1] + size]), strict=True))


def centred_in(found: Detections, area: shapely.Geometry | None) -> Detections:
    """Return the detections whose centres lie in the area, or all of them if there is none."""
    if area is None:
        return found
    return found[torch.from_numpy(shapely.intersects_xy(area, *found.boxes[:, :2].T.numpy()))]
