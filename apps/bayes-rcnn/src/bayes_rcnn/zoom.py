"""Judging how much coarser some images are than those that a detector learned from.

A detector knows its objects at one size. At any other it misses some and doubts the rest, so the
zoom at which its leading detections score highest is the one that suits the images.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch

from rs_engine.config.settings import changed
from rs_engine.detection.inference.detector import SceneDetector
from rs_imagery import DataError, Raster, RasterStore, grid, is_blank

_PART = 1024
_MOST_PARTS = 64
_FEW_OBJECTS, _ENOUGH_OBJECTS = 15, 100
_SHARPNESS = 4  # A detection weighs its score to this power, so the many weak ones count little.
_DOUBT = 0.1  # The weight of an imagined score of 0, so that finding almost nothing is not sure.


def surest_zoom(detector: SceneDetector, parts: Iterable[Raster], most: int) -> tuple[int, bool]:
    """Return the best zoom of 1, 2 and `most`, and whether enough objects showed it."""
    zooms = sorted({1, 2, most})
    settings = changed(detector.settings, {"predict.tta": False})  # One orientation is enough.
    detector = replace(detector, settings=settings)
    zoomed = [detector.at_scale(detector.settings.data.scale * zoom) for zoom in zooms]
    weights, weighted = torch.full((len(zooms),), _DOUBT), torch.zeros(len(zooms))
    for part in islice(parts, _MOST_PARTS):
        for n, scaled in enumerate(zoomed):
            scores = scaled.detect(part).scores
            weights[n] += scores.pow(_SHARPNESS).sum()
            weighted[n] += scores.pow(_SHARPNESS + 1).sum()
        if weights.max() >= _ENOUGH_OBJECTS:
            break
    return zooms[int((weighted / weights).argmax())], bool(weights.max() >= _FEW_OBJECTS)


def parts_of(raster: Raster) -> Iterator[Raster]:
    """Yield the parts of a raster that are not blank, in a fixed, shuffled order."""
    windows = grid(raster.extent(), _PART, 0)
    for window in random.Random(0).sample(windows, len(windows)):
        if not is_blank(pixels := raster.picture(window)):
            yield Raster.of(pixels)


def parts_of_files(
    images: Sequence[Path], new_store: Callable[[], RasterStore]
) -> Iterator[Raster]:
    """Yield an equal number of parts from each image. Unreadable images are skipped here."""
    for path in random.Random(0).sample(images, len(images)):
        with suppress(DataError), new_store() as store:
            yield from islice(parts_of(store.open(path)), -(-_MOST_PARTS // len(images)))
