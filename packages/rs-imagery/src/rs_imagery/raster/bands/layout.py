"""What an image's bands are, and which of them a model sees.

A layout names the bands in order, leaving out a real alpha band, as in "red green blue other".
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rs_imagery.errors import DataError
from rs_imagery.raster.bands.stretch import ValueRanges
from rs_imagery.words import counted

COLOURS, OTHER = ("red", "green", "blue"), "other"
_FILLERS = {"b", "band", "channel", "nm", "um", "reflectance", "surface", "sr", "toa", "visible"}


@dataclass(frozen=True)
class Reading:
    """What a user or a model says about how images are to be read.

    Attributes:
        bands: The bands to read, counted from 1: one or three, or any number with `full_depth`.
        ranges: The value range (low, high) of each band that is read, for images deeper than
            8 bits. Without it, each image is stretched between its percentiles.
        gsd: The resolution in metres a pixel, in place of what the image says.
        layouts: The layouts of a model's training images, to which alone its `bands` apply. It is
            empty for a model that has no record of them. With None, `bands` apply to every image.
        by_description: Whether a band's description may name its colour.
        dota_enlargement: The most that the `gsd:` line of a DOTA label may enlarge an image by.
            With None, those lines are not used.
        full_depth: Whether pixels are float32 from 0 to 1 across each band's value range, and not
            three bands of uint8. Unless `bands` are given, all but an alpha band are then read.
    """

    bands: Sequence[int] | None = None
    ranges: ValueRanges | None = None
    gsd: float | None = None
    layouts: Sequence[str] | None = None
    by_description: bool = True
    dota_enlargement: float | None = None
    full_depth: bool = False


def band_names(file: Any, by_description: bool) -> list[str]:
    """Return each band's colour, or "other".

    Descriptions count before GDAL's colour interpretation, which is often a mere default.
    """
    described = [_described(text or "") for text in file.descriptions] if by_description else []
    if set(COLOURS) <= set(described):
        return described
    return [mark.name if mark.name in COLOURS else OTHER for mark in file.colorinterp]


def has_colours(layout: str) -> bool:
    """Return whether a layout names red, green and blue."""
    return set(COLOURS) <= set(layout.split())


def is_ambiguous(layout: str) -> bool:
    """Return whether a layout has more than three bands and does not name the colours."""
    return len(layout.split()) > 3 and not has_colours(layout)


def usual_bands(layout: str) -> tuple[int, ...]:
    """Return the bands that are named red, green and blue, or else the first ones."""
    names = layout.split()
    if has_colours(layout):
        return tuple(names.index(colour) + 1 for colour in COLOURS)
    return (1, 2, 3) if len(names) >= 3 else (1, 1, 1)


def as_three_bands(bands: Sequence[int]) -> tuple[int, ...]:
    """Return a choice of bands as three, by repeating a single band."""
    return tuple(bands) * (3 // len(bands))


def chosen_bands(
    name: object, layout: str, count: int, deep: bool, reading: Reading
) -> tuple[int, ...]:
    """Return the bands to read from the image `name`, which has `count` bands with any alpha."""
    if reading.full_depth:
        usual = tuple(range(1, len(layout.split()) + 1))
        wanted = tuple(reading.bands or usual)
    else:
        usual = usual_bands(layout)
        wanted = as_three_bands(reading.bands) if reading.bands else usual
    fits = reading.layouts is None or _was_trained_on(layout, deep, reading)
    if not fits and is_ambiguous(layout):
        raise DataError(
            f"{name} has {len(layout.split())} bands that are not marked red, green and blue, and "
            "the model was not trained on such images. Say which three to use, as in --bands "
            "3,2,1 if blue comes first (in Python, bands=[3, 2, 1])."
        )
    if not fits and _means_the_same(wanted, usual, reading.layouts or ()):
        return usual
    if max(wanted) > count:
        cause = f"has no band {max(wanted)}, since it has only {counted(count, 'band')}"
    elif not fits:
        cause = (
            f"has different bands from the images whose bands {_listed(wanted)} the model learned"
        )
    else:
        return wanted
    raise DataError(
        f"{name} {cause}. Say which bands to use, as in --bands {_listed(usual)} "
        f"(in Python, bands={list(usual)})."
    )


def _means_the_same(wanted: tuple[int, ...], usual: tuple[int, ...], known: Sequence[str]) -> bool:
    """Return whether an image's `usual` bands are what `wanted` chose in the `known` layouts."""
    both_grey = len(set(wanted)) == len(set(usual)) == 1
    colours = [has_colours(layout) and usual_bands(layout) == wanted for layout in known]
    return wanted == usual or both_grey or (bool(colours) and all(colours))


def _was_trained_on(layout: str, deep: bool, reading: Reading) -> bool:
    if reading.layouts:
        return layout in reading.layouts
    # A model without a record of layouts was trained on deep images if it has value ranges.
    if reading.bands:
        return deep or not reading.ranges or layout != " ".join(COLOURS)
    return deep and bool(reading.ranges)


def _described(description: str) -> str:
    """Return the colour that a description such as "B4 (red, 665 nm)" names. "Red edge" is none."""
    text = description.strip().lower()
    words = set(re.findall("[a-z]+", text)) - _FILLERS
    return next((colour for colour in COLOURS if text == colour[0] or words == {colour}), OTHER)


def _listed(bands: Sequence[int]) -> str:
    return ",".join(map(str, bands))
