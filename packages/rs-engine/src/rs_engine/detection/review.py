"""What a person should look at after `predict`: doubtful objects, and images worth labelling."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from rs_boxes import Detections
from rs_engine import ranks
from rs_engine.report import Picture, ReportSection, write_report
from rs_imagery import (
    LON_LAT,
    Raster,
    draw_close_up,
    refuse_edited,
    remove_unedited,
    whole_and_signed,
    write_csv,
)

PAGE_FILE, RANKING_FILE = "review.html", "review.csv"
_CROPS, _IN_A_ROW, _IMAGES_SHOWN = 120, 6, 50
_DOUBTFUL = 0.05  # the least chance that the likelier answer is wrong


class _Crop(NamedTuple):
    doubt: float
    picture: Picture


class _Lesson(NamedTuple):
    bits: float
    image: str
    doubtful: int
    kept: int


@dataclass
class Review:
    """Holds only the best crops so far, however many images there are."""

    out: Path
    classes: Sequence[str]
    threshold: float
    with_page: bool

    def __post_init__(self) -> None:
        self._crops: list[_Crop] = []
        self._lessons: list[_Lesson] = []
        for name in (RANKING_FILE, *[PAGE_FILE] * self.with_page):
            refuse_edited(self.out / name)

    def add(self, image: Path, raster: Raster, found: Detections) -> None:
        """`found` has the detections under the threshold too, since those may be misses."""
        chances = found.columns.get("probability", found.scores).double()
        doubts, kept = torch.minimum(chances, 1 - chances), found.scores >= self.threshold
        doubtful = int((doubts >= _DOUBTFUL).sum())
        if self.with_page:
            to_beat = self._crops[-1].doubt if len(self._crops) == _CROPS else 0
            for n in doubts.topk(min(doubtful, _CROPS)).indices.tolist():
                if doubts[n] > to_beat:
                    picture = self._crop(image, raster, found[n : n + 1], bool(kept[n]))
                    self._crops.append(_Crop(float(doubts[n]), picture))
            self._crops = _most_doubtful(self._crops)
        self._lessons.append(_Lesson(bits(chances), str(image), doubtful, int(kept.sum())))

    def finish(self, notes: Sequence[str]) -> None:
        """Writes both files, from every rank's share."""
        crops, lessons = chain(*ranks.gather(self._crops)), chain(*ranks.gather(self._lessons))
        self._crops = _most_doubtful(crops)
        self._lessons = sorted(lessons, key=lambda lesson: (-lesson.bits, lesson.image))
        ranks.on_first(lambda: self._write(notes))

    def _write(self, notes: Sequence[str]) -> None:
        lessons = self._lessons
        heading = ["image", "bits", "doubtful", "kept"]
        rows = [[own.image, round(own.bits, 2), own.doubtful, own.kept] for own in lessons]
        write_csv(self.out / RANKING_FILE, [heading, *rows])
        if not self.with_page:
            remove_unedited(self.out / PAGE_FILE)
            return
        pictures = [crop.picture for crop in self._crops]
        sections = [
            ReportSection.gallery(
                "Doubtful objects",
                f"The {len(pictures)} nearest to an even chance, of "
                f"{sum(own.doubtful for own in lessons):,} between {_DOUBTFUL:g} and "
                f"{1 - _DOUBTFUL:g}. Those that are left out scored under the threshold, and may "
                "be misses. Any circles are where the true corners should lie.",
                pictures,
                _IN_A_ROW,
            ),
            ReportSection(
                "Images to label next",
                "Bits are how much an image's labels would tell the model about its detections "
                f"there. {RANKING_FILE} has every image.",
                table=[heading, *([str(cell) for cell in row] for row in rows[:_IMAGES_SHOWN])],
            ),
        ]
        write_report(self.out / PAGE_FILE, "Review", notes, {}, sections, whole_and_signed)

    def _crop(self, image: Path, raster: Raster, one: Detections, kept: bool) -> Picture:
        x, y = one.boxes[0, :2].tolist()
        place = f"x {x:.0f}, y {y:.0f}"
        if raster.place:
            longitude, latitude = raster.place.to_map((x, y), LON_LAT)
            place += f"\nlat {latitude:.6f}, lon {longitude:.6f}"
        figures = {"probability": one.columns.get("probability"), "score": one.scores}
        numbers = "\n".join(
            f"{n} {float(own):.3f}" for n, own in figures.items() if own is not None
        )
        verdict = f"{self.classes[int(one.labels)]}: {'kept' if kept else 'left out'}"
        caption = f"{verdict}\n{numbers}\n{image.name}: {place}"
        return Picture.photo(caption, draw_close_up(raster, one))


def _most_doubtful(crops: Iterable[_Crop]) -> list[_Crop]:
    return sorted(crops, key=lambda crop: (-crop.doubt, crop.picture.caption))[:_CROPS]


def bits(probabilities: Tensor) -> float:
    """The entropy of being right or wrong, summed over the detections."""
    nats = torch.special.entr(probabilities) + torch.special.entr(1 - probabilities)
    return float(nats.sum()) / math.log(2)
