"""Sharp images and their coarse versions, as benchmarks publish them or by bicubic shrinking."""

import re
from collections.abc import Iterable
from pathlib import Path

from rs_imagery.files.finding import below_shared_folder
from rs_imagery.raster.decoding.finding import find_images
from rs_imagery.raster.raster import Pixels
from rs_imagery.raster.resampling import resized
from rs_imagery.words import counted

_COARSE = re.compile(r"(?<![a-z])lr(bicx?)?(?![a-z])")
_SHARP = re.compile(r"(?<![a-z])(hr|gt|gtmod)(?![a-z])")


def find_sharp_images(sources: Iterable[Path]) -> tuple[dict[Path, Path | None], list[str]]:
    """Return each sharp image with its coarse version or None, and notes for the user.

    A coarse version's path has the word LR where the sharp image's has HR or GT. If any image is
    marked HR or GT, no image marked LR is taken as sharp.
    """
    images = find_images(sources, distinct_names=False)
    names = {p: str(n.with_suffix("")).casefold() for p, n in below_shared_folder(images).items()}
    marked = any(_SHARP.search(name) and not _COARSE.search(name) for name in names.values())
    coarse = {path for path in images if marked and _COARSE.search(names[path])}
    by_name = {names[path]: path for path in sorted(coarse)}
    sharp = {p: by_name.get(_SHARP.sub("lr", names[p])) for p in images if p not in coarse}
    note = (
        f"The name LR marks {counted(len(coarse), 'image')} as low resolution, so only the other "
        "images are used as sharp originals."
    )
    return sharp, [note] if coarse else []


def shrunk(pixels: Pixels, scale: int) -> Pixels:
    """Return pixels (H, W, bands) `scale` times smaller, as super-resolution papers make inputs.

    The kernel is bicubic. Both sides should be multiples of `scale`.
    """
    return resized(pixels, pixels.shape[1] // scale, pixels.shape[0] // scale, "bicubic")
