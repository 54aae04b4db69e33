"""Opening a user's unlabelled images, with some held out for scoring."""

from collections.abc import Sequence
from pathlib import Path

from rs_engine.console import track
from rs_imagery import Raster, RasterStore

_HOLD_OUT_EVERY = 20


def open_unlabelled(
    images: Sequence[Path], store: RasterStore
) -> tuple[list[Raster], list[Raster], str]:
    """The images to learn from, those to score on, and a note that says so."""
    rasters = [store.open(path) for path in track(images, "Reading images")]
    train = [raster for n, raster in enumerate(rasters, 1) if n % _HOLD_OUT_EVERY]
    if val := rasters[_HOLD_OUT_EVERY - 1 :: _HOLD_OUT_EVERY]:
        return train, val, f"Images: {len(train)} to learn from, and {len(val)} held out."
    note = f"Images: {len(train)}. That is too few to hold any out, so scores will be high."
    return train, train, note
