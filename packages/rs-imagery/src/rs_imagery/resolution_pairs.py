"""Sharp images and their coarse twins: as benchmarks publish them, or made by bicubic shrinking."""

import re
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from rs_imagery.files import find_images

_COARSE = re.compile(r"(?<![a-z])lr(?![a-z])")
_SHARP = re.compile(r"(?<![a-z])hr(?![a-z])")


def find_sharp_images(sources: Iterable[Path]) -> dict[Path, Path | None]:
    """Each image and its coarse twin, whose path has the word LR where its own has HR.

    Beside images marked HR, one marked LR is never itself a truth.
    """
    found: dict[Path, Path | None] = {}
    for source in dict.fromkeys(sources):
        names = {
            str(path.relative_to(source).parent / path.stem).casefold(): path
            for path in find_images([source], distinct_names=False)
        }
        marked = any(map(_SHARP.search, names))
        for name, path in names.items():
            if not (marked and _COARSE.search(name)):
                twin = names.get(_SHARP.sub("lr", name))
                found[path] = None if twin == path else twin
    return found


def shrunk(image: Image.Image, scale: int) -> Image.Image:
    """As the literature makes its inputs. Both sides should be multiples of `scale`."""
    return image.resize((image.width // scale, image.height // scale), Image.Resampling.BICUBIC)
