"""What an image's bands are, and which three of them a model sees.

A layout names the bands in order, without a real alpha band, as in "red green blue other".
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rs_imagery.errors import DataError
from rs_imagery.raster.bands.stretch import Levels

COLOURS, OTHER = ("red", "green", "blue"), "other"
_FILLERS = {"b", "band", "channel", "nm", "um", "reflectance", "surface", "sr", "toa", "visible"}


@dataclass(frozen=True)
class Reading:
    """What a user or a model says about how images are to be read.

    `layouts` are those of a model's training images, to which alone its `bands` apply. They are
    empty for a model that has no record of them. With None, `bands` hold for every image.
    """

    bands: Sequence[int] | None = None  # one or three, counted from 1
    levels: Levels | None = None  # for images deeper than 8 bits
    gsd: float | None = None  # metres a pixel, in place of what the image says
    layouts: Sequence[str] | None = None
    by_description: bool = True  # whether a band's description may name its colour
    dota_enlargement: float | None = None  # the most by a `gsd:` line; None leaves those unused


def band_names(file: Any, by_description: bool) -> list[str]:
    """Return each band's colour, or "other". Descriptions come first, as marks may be defaults."""
    described = [_described(text or "") for text in file.descriptions] if by_description else []
    if set(COLOURS) <= set(described):
        return described
    return [mark.name if mark.name in COLOURS else OTHER for mark in file.colorinterp]


def has_colours(layout: str) -> bool:
    """Return whether red, green and blue are all named."""
    return set(COLOURS) <= set(layout.split())


def is_ambiguous(layout: str) -> bool:
    """Return whether there are more bands than three, and no word on which are the colours."""
    return len(layout.split()) > 3 and not has_colours(layout)


def usual_bands(layout: str) -> tuple[int, ...]:
    """Return the bands that are named red, green and blue, or else the first ones."""
    names = layout.split()
    if has_colours(layout):
        return tuple(names.index(colour) + 1 for colour in COLOURS)
    return (1, 2, 3) if len(names) >= 3 else (1, 1, 1)


def three(bands: Sequence[int]) -> tuple[int, ...]:
    """Return a choice of one band or three as three."""
    return tuple(bands) * (3 // len(bands))


def chosen_bands(
    name: object, layout: str, count: int, deep: bool, reading: Reading
) -> tuple[int, ...]:
    """Return the three bands to read from the image `name`, which has `count` with any alpha."""
    usual = usual_bands(layout)
    wanted = three(reading.bands) if reading.bands else usual
    fits = reading.layouts is None or _was_trained_on(layout, deep, reading)
    if not fits and is_ambiguous(layout):
        raise DataError(
            f"{name} has {len(layout.split())} bands that are not marked red, green and blue, and "
            "the model was not trained on such images. Say which three to use, as in --bands "
            "3,2,1 where blue comes first (in Python, bands=[3, 2, 1])."
        )
    if not fits and _means_the_same(wanted, usual, reading.layouts or ()):
        return usual
    if max(wanted) > count:
        cause = f"no band {max(wanted)}, only {count}"
    elif not fits:
        cause = f"other bands than the images of which the model learned bands {_listed(wanted)}"
    else:
        return wanted
    raise DataError(
        f"{name} has {cause}. Say which to use, as in --bands {_listed(usual)} "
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
    # Without a record, the levels tell whether the training images were deep.
    if reading.bands:
        return deep or not reading.levels or layout != " ".join(COLOURS)
    return deep and bool(reading.levels)


def _described(description: str) -> str:
    """Return the colour in "Red", "R" or "B4 (red, 665 nm)". "Red edge" has none."""
    text = description.strip().lower()
    words = set(re.findall("[a-z]+", text)) - _FILLERS
    return next((colour for colour in COLOURS if text == colour[0] or words == {colour}), OTHER)


def _listed(bands: Sequence[int]) -> str:
    return ",".join(map(str, bands))
