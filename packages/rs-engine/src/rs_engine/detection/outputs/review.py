"""What a person should look at after `predict`: doubtful objects, and images worth labelling."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from rs_boxes import Detections
from rs_engine.detection.outputs.search import Findings
from rs_engine.reports.page import Picture, ReportSection, write_report
from rs_imagery import LON_LAT, draw_close_up
from rs_imagery.words import counted

PAGE_FILE, RANKING_FILE = "review.html", "review.csv"
_CROPS, _IN_A_ROW, _IMAGES_SHOWN = 120, 6, 50
_DOUBTFUL = 0.05  # A detection is doubtful if its probability is at least this far from 0 and 1.


@dataclass(frozen=True)
class Doubts:
    """How unsure the model is of one image."""

    bits: float  # the entropy of being right or wrong, summed over its detections
    doubtful: int  # the number of doubtful detections
    kept: int  # the number of detections that reach the threshold
    crops: list[tuple[float, Picture]]  # close-ups, each with the chance of the less likely answer


class Review:
    """Measures each image's doubts, and draws only the detections that may reach the page."""

    def __init__(self, with_page: bool) -> None:
        self._with_page, self._highest = with_page, list[float]()

    def doubts(self, findings: Findings, threshold: float) -> Doubts:
        """Return an image's doubts. Detections under the threshold count, as they may be misses."""
        found = findings.found
        chances = found.columns.get("probability", found.scores).double()
        doubts, kept = torch.minimum(chances, 1 - chances), found.scores >= threshold
        doubtful, crops = int((doubts >= _DOUBTFUL).sum()), []
        if self._with_page:
            to_beat = self._highest[-1] if len(self._highest) == _CROPS else 0
            crops = [
                (float(doubts[n]), _close_up(findings, found[n : n + 1], bool(kept[n])))
                for n in doubts.topk(min(doubtful, _CROPS)).indices.tolist()
                if doubts[n] > to_beat
            ]
            self._highest += [doubt for doubt, _ in crops]
            self._highest = sorted(self._highest, reverse=True)[:_CROPS]
        nats = torch.special.entr(chances) + torch.special.entr(1 - chances)
        return Doubts(float(nats.sum()) / math.log(2), doubtful, len(findings.kept), crops)


def _close_up(findings: Findings, detection: Detections, kept: bool) -> Picture:
    """Return a picture of one detection, captioned with its class, figures and position."""
    raster, (x, y) = findings.raster, detection.boxes[0, :2].tolist()
    lines = [f"{findings.kept.classes[int(detection.labels)]}: {'kept' if kept else 'left out'}"]
    if "probability" in detection.columns:
        lines.append(f"probability {float(detection.columns['probability']):.3f}")
    lines.append(f"score {float(detection.scores):.3f}")
    lines.append(f"{Path(raster.name).name}: x {x:.0f}, y {y:.0f}")
    if raster.georeference:
        longitude, latitude = raster.georeference.to_map((x, y), LON_LAT)
        lines.append(f"lat {latitude:.6f}, lon {longitude:.6f}")
    return Picture.photo("\n".join(lines), draw_close_up(raster, detection))


def ranking(images: Mapping[str, Doubts]) -> list[Sequence[object]]:
    """Return a table of the images, starting with those whose labels would teach the most."""
    order = sorted(images.items(), key=lambda pair: (-pair[1].bits, pair[0]))
    rows = ([name, round(doubts.bits, 2), doubts.doubtful, doubts.kept] for name, doubts in order)
    return [["image", "bits", "doubtful", "kept"], *rows]


def write_page(path: Path, images: Mapping[str, Doubts], notes: Sequence[str]) -> None:
    """Write the page of the most doubtful objects and the images to label next."""
    crops = (crop for doubts in images.values() for crop in doubts.crops)
    ranked = sorted(crops, key=lambda crop: (-crop[0], crop[1].caption))
    pictures = [picture for _, picture in ranked[:_CROPS]]
    doubtful = counted(sum(doubts.doubtful for doubts in images.values()), "detection")
    about_objects = (
        f"The model gave {doubtful} a chance of being right between {_DOUBTFUL:g} and "
        f"{1 - _DOUBTFUL:g}. Up to {_CROPS} are shown, the most doubtful first. Those marked "
        "“left out” scored under the threshold, and may be missed objects. Circles show where the "
        "true corners should lie."
    )
    about_images = (
        "The column “bits” measures how much the model would learn from an image's labels. "
        f"{RANKING_FILE} lists every image."
    )
    rows = [[str(cell) for cell in row] for row in ranking(images)[: 1 + _IMAGES_SHOWN]]
    sections = [
        ReportSection.gallery("Doubtful objects", about_objects, pictures, _IN_A_ROW),
        ReportSection("Images to label next", about_images, table=rows),
    ]
    write_report(path, "Review", notes, {}, sections)
