"""Working through a user's images, so that one bad file does not cost the others."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from rs_engine.console import progress_bar, say
from rs_imagery import DataError, Raster, RasterStore

T = TypeVar("T")
OnProgress = Callable[[float], None]


def for_each_image(
    images: Sequence[Path],
    title: str,
    work: Callable[[Path, Raster, OnProgress], T],
    new_store: Callable[[], RasterStore] = RasterStore,
) -> tuple[list[T], list[str]]:
    """What `work` returns for each readable image, and a message for each of the others."""
    results, unreadable = [], []
    with progress_bar(title) as show:

        def within(number: int) -> OnProgress:
            return lambda done: show((number + done) / len(images), images[number].name)

        for number, path in enumerate(images):
            try:
                with new_store() as store:
                    raster = store.open(path)
                    if raster.rendering.note:
                        say(f"{path}: {raster.rendering.note}")
                    results.append(work(path, raster, within(number)))
            except DataError as error:
                unreadable.append(str(error))
    return results, unreadable
