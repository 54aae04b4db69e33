"""Running a detector over a scene of any size, in overlapping windows."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from PIL import Image

from rs_boxes import Detections
from rs_engine.detection.seams import at_inner_edge, covers, joined_hulls, left_to_neighbours
from rs_imagery import Raster, Window, grid, is_blank

_WORTH_A_SECOND_LOOK = 0.3  # a fragment's score
_ROOM = 1.2  # a second look's window, over what it is to show


@dataclass(frozen=True)
class SceneSearch:
    """Sizes and boxes are in the pixels of the scene once it is resized by `scale`."""

    detect: Callable[[Image.Image], Detections]
    raster: Raster
    scale: float
    size: int
    overlap: int
    merge_iou: float

    def run(self, on_progress: Callable[[float], None]) -> Detections:
        """Every detection, best first, in the raster's own pixels."""
        extent = self.raster.extent(self.scale)
        windows = grid(extent, self.size, self.overlap)
        xs, ys = sorted({w.x for w in windows}), sorted({w.y for w in windows})
        wanted = self._in_area(windows)
        whole, cut = [], []
        for done, (window, picture) in enumerate(
            zip(wanted, self._read_ahead(wanted), strict=True)
        ):
            if not is_blank(picture):
                found = self.detect(picture).moved(window.x, window.y)
                found = found[~left_to_neighbours(found.boxes, window, xs, ys)]
                at_edge = at_inner_edge(found.boxes, window, extent)
                whole.append(found[~at_edge])
                cut.append(found[at_edge])
            on_progress((done + 1) / len(wanted))
        if not whole:  # Only the network knows which columns to leave empty.
            return self.detect(Image.new("RGB", (64, 64)))[:0]
        found = Detections.cat(whole)
        if len(windows) > 1:
            found = self._mended(found, Detections.cat(cut)).nms(self.merge_iou)
        return self._centred_in_area(found.moved(0, 0, 1 / self.scale))

    def _mended(self, whole: Detections, cut: Detections) -> Detections:
        """Fragments give way to their whole object, which is sought if no window held it."""
        cut = cut[~covers(whole, cut)[1]]
        hulls = joined_hulls(cut[cut.scores >= _WORTH_A_SECOND_LOOK])
        looks = dict.fromkeys(self._window_around(*hull) for hull in hulls.tolist())
        again = Detections.cat([cut[:0], *(self._look(*look) for look in looks)])
        mending, mended = covers(again, cut)
        return Detections.cat([whole, again[mending], cut[~mended]])

    def _window_around(
        self, left: float, top: float, right: float, bottom: float
    ) -> tuple[Window, float]:
        """With how much further the scene must shrink for the window to hold all that."""
        length = max(right - left, bottom - top)
        shrink = min(1, self.size / (_ROOM * length))
        extent = self.raster.extent(self.scale * shrink)
        width, height = min(self.size, extent.width), min(self.size, extent.height)
        step = self.size // 4 if 2 * length < self.size else 1  # so that neighbours share a look
        x, y = (round(ends * shrink / 2 / step) * step for ends in (left + right, top + bottom))
        x = min(max(x - width // 2, 0), extent.width - width)
        y = min(max(y - height // 2, 0), extent.height - height)
        return Window(x, y, width, height), shrink

    def _look(self, window: Window, shrink: float) -> Detections:
        scale = self.scale * shrink
        found = self.detect(self.raster.view(window, scale)).moved(window.x, window.y)
        found = found[~at_inner_edge(found.boxes, window, self.raster.extent(scale))]
        return found.moved(0, 0, 1 / shrink)

    def _read_ahead(self, windows: Sequence[Window]) -> Iterator[Image.Image]:
        """Each window is read while the one before it is computed."""
        with ThreadPoolExecutor(1) as reader:
            waiting = None
            for window in windows:
                ready, waiting = waiting, reader.submit(self.raster.view, window, self.scale)
                if ready:
                    yield ready.result()
            if waiting:
                yield waiting.result()

    def _in_area(self, windows: list[Window]) -> list[Window]:
        if self.raster.area is None:
            return windows
        import shapely

        squares = (
            shapely.box(*(n / self.scale for n in (w.x, w.y, w.right, w.bottom))) for w in windows
        )
        return [
            w for w, box in zip(windows, squares, strict=True) if self.raster.area.intersects(box)
        ]

    def _centred_in_area(self, found: Detections) -> Detections:
        if self.raster.area is None:
            return found
        import shapely

        return found[
            torch.from_numpy(shapely.intersects_xy(self.raster.area, *found.boxes[:, :2].T.numpy()))
        ]
