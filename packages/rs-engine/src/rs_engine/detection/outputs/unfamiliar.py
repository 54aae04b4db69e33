"""Telling the user where imagery is unfamiliar, and what to do about it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rs_engine.detection.confidence.familiarity import ENOUGH_FAMILIAR, NO_DATA, NOTHING_FOUND
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_imagery import LON_LAT, Georeference, write_geojson
from rs_imagery.words import counted

LAYER_FILE = "unfamiliar.geojson"
# One familiar image in twenty is taken for unfamiliar. Past this share, chance is not the cause.
_BEYOND_CHANCE = 0.25


class Judged(NamedTuple):
    """An image's name, the share of it that is familiar, and the main cause of the rest."""

    name: str
    familiar: float | None
    cause: str


def report(images: Sequence[Judged], recall: float | None, folder: Path | None = None) -> None:
    """Warn of the unfamiliar images, or refuse a `recall` if chance cannot explain them."""
    images = [image for image in images if image.cause != NO_DATA] or images
    if not (strange := list(filter(_is_strange, images))):
        if partly := sum(image.familiar not in (None, 1) for image in images):
            log.info(
                f"Small parts of {counted(partly, 'image')} are unfamiliar to the model, so the "
                "detections there have no probability or radius."
            )
        return
    # A survey may well have empty tiles, which say nothing about its other tiles.
    telling = [image for image in images if image.cause != NOTHING_FOUND] or images
    beyond_chance = sum(map(_is_strange, telling)) > _BEYOND_CHANCE * len(telling)
    message = " ".join(_sentences(strange, len(images), beyond_chance, folder))
    if recall and beyond_chance:
        written = " The boxes and scores are written all the same." * bool(folder)
        raise UsageError(f"No recall can be promised. {message}{written}")
    log.warning(message + " The recall is not promised for unfamiliar images." * bool(recall))


def _is_strange(image: Judged) -> bool:
    return image.familiar is not None and image.familiar < ENOUGH_FAMILIAR


def _sentences(
    strange: Sequence[Judged], images: int, beyond_chance: bool, folder: Path | None
) -> Iterator[str]:
    """Yield which images are unfamiliar, why, what that costs, and the remedies."""
    cause = Counter(image.cause for image in strange).most_common(1)[0][0]
    first = next(image for image in strange if image.cause == cause)
    name = first.name.replace("The image", "the image")
    if images > 1:
        verb, listed = "is" if len(strange) == 1 else "are", ", as counts.csv shows" * bool(folder)
        yield f"{len(strange):,} of the {images:,} images {verb} unfamiliar{listed}. For example,"
    share = 100 * (1 - (first.familiar or 0))
    yield f"{share:.0f} % of {name} is unfamiliar to the model, because {cause}."
    yield "Counts there have no interval, and detections have no probability or radius."
    if beyond_chance and len(strange) < images:
        yield "If the other images are of the same kind, do not trust their figures either."
    where = folder or "a folder of results"
    yield f"For a count that holds, run the command `audit` on {where}."
    yield "To get the other figures back, run `calibrate` on labelled images of this kind."


def write_layer(
    path: Path, images: Sequence[tuple[str, Georeference, Sequence[Sequence[float]]]]
) -> None:
    """Write a polygon for each unfamiliar region, given each image's name and regions' edges."""
    corners, names = [], []
    for name, georeference, regions in images:
        pixels = np.array(regions)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        corners.append(georeference.to_map(pixels, LON_LAT))
        names += [name] * len(regions)
    write_geojson(path, np.vstack(corners), {"image": names})
