"""Sharp images and their coarse twins: as benchmarks publish them, or made by bicubic shrinking."""

import re
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from rs_imagery.files.finding import below_shared_folder
from rs_imagery.raster.decoding.finding import find_images

_COARSE = re.compile(r"(?<![a-z])lr(bicx?)?(?![a-z])")
_SHARP = re.compile(r"(?<![a-z])(hr|gt|gtmod)(?![a-z])")


def find_sharp_images(sources: Iterable[Path]) -> tuple[dict[Path, Path | None], list[str]]:
    """Each image and its coarse twin, whose path has the word LR where its own has HR or GT.

    Beside images marked so, one marked LR is never itself a truth, and a note says that.
    """
    images = find_images(sources, distinct_names=False)
    names = {p: str(n.with_suffix("")).casefold() for p, n in below_shared_folder(images).items()}
    marked = any(_SHARP.search(name) and not _COARSE.search(name) for name in names.values())
    coarse = {path for path in images if marked and _COARSE.search(names[path])}
    by_name = {names[path]: path for path in sorted(coarse)}
    sharp = {p: by_name.get(_SHARP.sub("lr", names[p])) for p in images if p not in coarse}
    note = f"Images that are marked LR, and so are not taken as sharp: {len(coarse)}."
    return sharp, [note] if coarse else []


def shrunk(image: Image.Image, scale: int) -> Image.Image:
    """As the literature makes its inputs. Both sides should be multiples of `scale`."""
    return image.resize((image.width // scale, image.height // scale), Image.Resampling.BICUBIC)
