"""What an image's bands are, and which of them a model sees.

A layout names the bands in order, leaving out a real alpha band, as in "red green blue other".
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from rs_imagery.errors import DataError
from rs_imagery.raster.bands.stretch import ValueRanges
from rs_imagery.words import counted

COLOURS, OTHER = ("red", "green", "blue"), "other"
MOST_CHANNELS = 256
_UNNAMED = re.compile(r"band \d+")
_LONGEST_NAME = 40  # characters
_FILLERS = {"b", "band", "channel", "nm", "um", "reflectance", "surface", "sr", "toa", "visible"}


@dataclass(frozen=True)
class Reading:
    """What a user or a model says about how images are to be read.

    Attributes:
        bands: The bands to read, counted from 1. Without `full_depth`, only the first three count.
        ranges: The value range (low, high) of each band that is read, for images deeper than
            8 bits. Without it, each image is stretched between its percentiles.
        gsd: The resolution in metres a pixel, in place of what the image says.
        layouts: The layouts of a model's training images, to which alone its `bands` apply. It is
            empty for a model that has no record of them. With None, `bands` apply to every image.
        by_description: Whether a band's description may name its colour.
        dota_enlargement: The most that the `gsd:` line of a DOTA label may enlarge an image by.
            With None, those lines are not used.
        full_depth: Whether pixels are float32, with 0 and 1 at the ends of each band's value range,
            and not three bands of uint8. Unless `bands` or `names` say otherwise, all but an alpha
            band are then read, starting with the three that would be read without this.
        names: The name of each band that a model takes, with `full_depth`.
        gammas: The power to which each band of a deep image is raised, with `full_depth`.
    """

    bands: Sequence[int] | None = None
    ranges: ValueRanges | None = None
    gsd: float | None = None
    layouts: Sequence[str] | None = None
    by_description: bool = True
    dota_enlargement: float | None = None
    full_depth: bool = False
    names: Sequence[str] = ()
    gammas: Sequence[float] | None = None


def band_colours(file: Any, by_description: bool) -> list[str]:
    """Return each band's colour, or "other".

    Descriptions count before GDAL's colour interpretation, which is often a mere default.
    """
    described = [_described(text or "") for text in file.descriptions] if by_description else []
    if set(COLOURS) <= set(described):
        return described
    return [mark.name if mark.name in COLOURS else OTHER for mark in file.colorinterp]


def band_names(file: Any, layout: str) -> tuple[str, ...]:
    """Return each band's colour, or else its description, or else a name such as "band 4"."""
    bands = enumerate(zip(layout.split(), chain(file.descriptions, repeat("")), strict=False), 1)
    return tuple(
        colour if colour != OTHER else " ".join((text or "").split())[:_LONGEST_NAME] or f"band {n}"
        for n, (colour, text) in bands
    )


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


def all_bands(layout: str) -> tuple[int, ...]:
    """Return the `usual_bands`, followed by all the others."""
    first = usual_bands(layout)
    return *first, *(n for n in range(1, len(layout.split()) + 1) if n not in first)


def as_channels(bands: Sequence[int]) -> tuple[int, ...]:
    """Return a choice of bands as three or more. Of one or two, the first is taken thrice."""
    return (*bands[:1], *bands[:1], *bands) if len(bands) < 3 else tuple(bands)


def chosen_bands(
    name: object, layout: str, names: Sequence[str], count: int, deep: bool, reading: Reading
) -> tuple[int, ...]:
    """Return the bands to read from the image `name`, which has `count` bands with any alpha."""
    if not reading.full_depth or len(reading.names) == 3:
        return _three_bands(name, layout, count, deep, reading)
    if not (wanted := _many_bands(layout, names, reading)):
        model = dict.fromkeys(reading.names)
        numbers = _likeliest(names, list(model))
        remedy = (
            f"If it holds those, give their numbers in that order, as in --bands {_listed(numbers)}"
            if count >= len(model)
            else "Give images that have those, or train a model on fewer bands with --bands"
        )
        raise DataError(
            f"{name} has {counted(len(names), 'band')} ({', '.join(names)}), but the model expects "
            f"{len(model)} ({', '.join(model)}). {remedy}."
        )
    if max(wanted) > count:
        raise DataError(
            f"{name} has no band {max(wanted)}, since it has only {counted(count, 'band')}. Leave "
            "the image out, or choose other --bands."
        )
    if len(wanted) > MOST_CHANNELS:
        raise DataError(f"{name} has too many bands. Choose at most {MOST_CHANNELS} with --bands.")
    return wanted


def _likeliest(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Return a band for each wanted name: the one called that, or else the next that is free."""
    own = {name.casefold(): n for n, name in enumerate(names, 1) if not _UNNAMED.fullmatch(name)}
    named = [own.get(name.casefold()) for name in wanted]
    free = (n for n in range(1, len(wanted) + 1) if n not in named)
    return [number or next(free) for number in named]


def _many_bands(layout: str, names: Sequence[str], reading: Reading) -> tuple[int, ...] | None:
    """Return the bands that a model of more than three takes, or None if it cannot be told."""
    if reading.bands and reading.layouts is None:
        return as_channels(reading.bands)
    own, wanted = ([name.casefold() for name in listed] for listed in (names, reading.names))
    if wanted and all(own.count(name) == 1 and not _UNNAMED.fullmatch(name) for name in wanted):
        return tuple(own.index(name) + 1 for name in wanted)
    if reading.layouts is None or layout in reading.layouts:
        return as_channels(reading.bands) if reading.bands else all_bands(layout)
    marked = all(map(has_colours, [layout, *reading.layouts]))
    return all_bands(layout) if marked and not reading.bands and len(own) == len(wanted) else None


def _three_bands(
    name: object, layout: str, count: int, deep: bool, reading: Reading
) -> tuple[int, ...]:
    usual = usual_bands(layout)
    wanted = as_channels(reading.bands)[:3] if reading.bands else usual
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
