"""Telling the user where imagery is unfamiliar, and what to do about it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rs_engine.detection.confidence.familiarity import ENOUGH_FAMILIAR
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
    strange = [i for i in images if i.familiar is not None and i.familiar < ENOUGH_FAMILIAR]
    if not strange:
        if partly := sum(image.familiar not in (None, 1) for image in images):
            log.info(
                f"Small parts of {counted(partly, 'image')} are unfamiliar to the model, so the "
                "detections there have no probability or radius."
            )
        return
    cause = Counter(image.cause for image in strange).most_common(1)[0][0]
    first = next(image for image in strange if image.cause == cause)
    beyond_chance = len(strange) > _BEYOND_CHANCE * len(images)
    message = (
        f"{1 - (first.familiar or 0):.0%} of {first.name} is unfamiliar to the model, because "
        f"{cause}. Counts there have no interval, and detections no probability or radius."
    ).replace("%", " %", 1)
    if len(strange) == len(images) > 1:
        message = f"All {len(images):,} images are unfamiliar. {message}"
    elif len(images) > 1:
        doubt = (
            "That is too many to trust the others' figures"
            if beyond_chance
            else ("About one familiar image in twenty is marked so by chance")
        )
        verb = "is" if len(strange) == 1 else "are"
        message = (
            f"{len(strange):,} of the {len(images):,} images {verb} unfamiliar. {doubt}. {message}"
        )
    where = f"`audit {folder}`" if folder else "`audit` on a folder of results"
    message += (
        f" For a count that holds, run {where}. To get the other figures back, run `calibrate` on "
        "labelled images of this kind."
    )
    if recall and beyond_chance:
        written = " The boxes and scores are written all the same." * bool(folder)
        raise UsageError(f"No recall can be promised. {message}{written}")
    log.warning(message)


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
