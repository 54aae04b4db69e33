"""What a person should look at after `predict`: doubtful tiles, and images worth labelling."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from rs_boxes import Detections
from rs_engine.detection.checking.page import PageTile
from rs_engine.detection.checking.tiles import Tiling
from rs_imagery import Raster

PAGE_FILE, RANKING_FILE = "review.html", "review.csv"
MOST_TILES = 40
ABOUT_THE_PAGE = (
    "These are the tiles in which the model is least sure, so corrections here teach it the most. "
    "They are not a fair sample. For a count or a calibration, run `audit`."
)
_DOUBTFUL = 0.05  # A detection is doubtful if its probability is at least this far from 0 and 1.


@dataclass(frozen=True)
class Doubts:
    """How unsure the model is of one image."""

    bits: float  # the entropy of being right or wrong, summed over its detections
    doubtful: int  # the number of doubtful detections
    kept: int  # the number of detections that reach the threshold
    tiles: list[tuple[float, PageTile]] = field(default_factory=list)  # each with its bits


class Review:
    """Measures each image's doubts, and pictures only the tiles that may reach the page."""

    def __init__(self, with_page: bool) -> None:
        self._with_page, self._highest = with_page, list[float]()

    def doubts(self, raster: Raster, tiling: Tiling, found: Detections) -> Doubts:
        """Return an image's doubts, given all its detections from `with_chances`.

        Those under the threshold count, as they may be misses.
        """
        chances = found.columns["chance"].double()
        bits = (
            (torch.special.entr(chances) + torch.special.entr(1 - chances)) / math.log(2)
        ).numpy()
        tiles = []
        if self._with_page:
            by_tile = tiling.sums(found.boxes[:, :2].numpy(), bits) * (tiling.areas > 0)
            to_beat = self._highest[-1] if len(self._highest) == MOST_TILES else 0
            tiles = [
                (float(by_tile[n]), PageTile.of(raster, tiling, n, found))
                for n in np.argsort(-by_tile)[:MOST_TILES].tolist()
                if by_tile[n] > to_beat
            ]
            self._highest += [doubt for doubt, _ in tiles]
            self._highest = sorted(self._highest, reverse=True)[:MOST_TILES]
        doubtful = int((torch.minimum(chances, 1 - chances) >= _DOUBTFUL).sum())
        return Doubts(float(bits.sum()), doubtful, int(found.columns["kept"].sum()), tiles)


def ranking(images: Mapping[str, Doubts]) -> list[Sequence[object]]:
    """Return a table of the images, starting with those whose labels would teach the most."""
    order = sorted(images.items(), key=lambda pair: (-pair[1].bits, pair[0]))
    rows = ([name, round(doubts.bits, 2), doubts.doubtful, doubts.kept] for name, doubts in order)
    return [["image", "bits", "doubtful", "kept"], *rows]
