"""What a person should look at after `predict`: doubtful objects, and images worth labelling."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from rs_boxes import Detections
from rs_engine.reports.page import Picture, ReportSection, write_report
from rs_imagery import LON_LAT, Raster, draw_close_up, write_csv

PAGE_FILE, RANKING_FILE = "review.html", "review.csv"
_CROPS, _IN_A_ROW, _IMAGES_SHOWN = 120, 6, 50
_DOUBTFUL = 0.05  # the least chance that the likelier answer is wrong
_HEADING = ["image", "bits", "doubtful", "kept"]


@dataclass(frozen=True)
class Doubts:
    """How unsure the model is of one image, with pictures of its most doubtful objects."""

    bits: float
    doubtful: int
    kept: int
    crops: list[tuple[float, Picture]]


@dataclass
class Review:
    """Draws an object only if it is among the most doubtful so far, however many there are."""

    classes: Sequence[str]
    threshold: float
    with_page: bool
    _highest: list[float] = field(default_factory=list)

    def doubts(self, image: Path, raster: Raster, found: Detections) -> Doubts:
        """`found` has the detections under the threshold too, since those may be misses."""
        chances = found.columns.get("probability", found.scores).double()
        doubts, kept = torch.minimum(chances, 1 - chances), found.scores >= self.threshold
        doubtful, crops = int((doubts >= _DOUBTFUL).sum()), []
        if self.with_page:
            to_beat = self._highest[-1] if len(self._highest) == _CROPS else 0
            crops = [
                (float(doubts[n]), self._crop(image, raster, found[n : n + 1], bool(kept[n])))
                for n in doubts.topk(min(doubtful, _CROPS)).indices.tolist()
                if doubts[n] > to_beat
            ]
            self._highest += [doubt for doubt, _ in crops]
            self._highest = sorted(self._highest, reverse=True)[:_CROPS]
        return Doubts(bits(chances), doubtful, int(kept.sum()), crops)

    def _crop(self, image: Path, raster: Raster, one: Detections, kept: bool) -> Picture:
        x, y = one.boxes[0, :2].tolist()
        place = f"x {x:.0f}, y {y:.0f}"
        if raster.georeference:
            longitude, latitude = raster.georeference.to_map((x, y), LON_LAT)
            place += f"\nlat {latitude:.6f}, lon {longitude:.6f}"
        figures = {"probability": one.columns.get("probability"), "score": one.scores}
        numbers = "\n".join(
            f"{name} {float(value):.3f}" for name, value in figures.items() if value is not None
        )
        verdict = f"{self.classes[int(one.labels)]}: {'kept' if kept else 'left out'}"
        caption = f"{verdict}\n{numbers}\n{image.name}: {place}"
        return Picture.photo(caption, draw_close_up(raster, one))


def write_ranking(path: Path, images: Mapping[str, Doubts]) -> None:
    """Write a table of the images, those whose labels would teach most first."""
    write_csv(path, [_HEADING, *_ranked(images)])


def write_page(path: Path, images: Mapping[str, Doubts], notes: Sequence[str]) -> None:
    """Write the page of the most doubtful objects and the images to label next."""
    crops = (crop for doubts in images.values() for crop in doubts.crops)
    pictures = [p for _, p in sorted(crops, key=lambda c: (-c[0], c[1].caption))[:_CROPS]]
    rows = ([str(cell) for cell in row] for row in _ranked(images)[:_IMAGES_SHOWN])
    sections = [
        ReportSection.gallery(
            "Doubtful objects",
            f"The {len(pictures)} nearest to an even chance, of "
            f"{sum(doubts.doubtful for doubts in images.values()):,} between {_DOUBTFUL:g} and "
            f"{1 - _DOUBTFUL:g}. Those that are left out scored under the threshold, and may "
            "be misses. Any circles are where the true corners should lie.",
            pictures,
            _IN_A_ROW,
        ),
        ReportSection(
            "Images to label next",
            "Bits are how much an image's labels would tell the model about its detections "
            f"there. {RANKING_FILE} has every image.",
            table=[_HEADING, *rows],
        ),
    ]
    write_report(path, "Review", notes, {}, sections)


def _ranked(images: Mapping[str, Doubts]) -> list[list[object]]:
    order = sorted(images.items(), key=lambda pair: (-pair[1].bits, pair[0]))
    return [[image, round(of.bits, 2), of.doubtful, of.kept] for image, of in order]


def bits(probabilities: Tensor) -> float:
    """The entropy of being right or wrong, summed over the detections."""
    nats = torch.special.entr(probabilities) + torch.special.entr(1 - probabilities)
    return float(nats.sum()) / math.log(2)
