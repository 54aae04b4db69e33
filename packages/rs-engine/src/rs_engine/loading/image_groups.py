"""Processing many images a few at a time, so that a bad file does not stop the others."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from rs_engine import ranks
from rs_engine.messages import EVERY_RANK, log
from rs_engine.progress import OnProgress, progress_bar
from rs_imagery import DataError, Raster, RasterStore

T = TypeVar("T")
OpenImages = Sequence[tuple[Path, Raster]]
"""A group of images, each as its path and its open raster."""

_BATCHES_IN_A_GROUP = 4  # so that images of several sizes still fill their batches
_MOST_IMAGES = 256


def opened_in_groups(
    items: Iterable[T],
    open_item: Callable[[T, RasterStore], list[Raster]],
    new_store: Callable[[], RasterStore],
    batch_pixels: int,
) -> Generator[list[tuple[T, list[Raster]]], None, None]:
    """Yield groups of items with their open rasters, each group enough to fill a few batches.

    With `batch_pixels` of 0, a group has one item. Its rasters stay open until the next group is
    asked for, or the generator is closed.
    """
    waiting = iter(items)
    while True:
        with new_store() as store:
            group, room = [], batch_pixels * _BATCHES_IN_A_GROUP
            for item in waiting:
                group.append((item, rasters := open_item(item, store)))
                room -= sum(raster.width * raster.height for raster in rasters)
                if room <= 0 or len(group) == _MOST_IMAGES:
                    break
            if not group:
                return
            yield group


def for_each_image(
    images: Sequence[Path],
    title: str,
    work: Callable[[OpenImages, OnProgress], Iterable[T]],
    new_store: Callable[[], RasterStore] = RasterStore,
    batch_pixels: int = 0,
) -> tuple[list[T], list[str]]:
    """Return the result of `work` for each readable image, and a message for each other image.

    `work` takes a group of images and a progress function, and yields one result for each image.
    Each rank processes its share of the images, and all ranks return all the results.
    """
    paths, outcomes = ranks.share(images), dict[int, T | DataError]()

    def open_image(number: int, store: RasterStore) -> list[Raster]:
        try:
            raster = store.given(paths[number])
        except DataError as error:
            outcomes[number] = DataError(str(error))  # A traceback would keep pixels in memory.
            return []
        if raster.rendering.note:
            log.info(f"{paths[number]}: {raster.rendering.note}", extra=EVERY_RANK)
        return [raster]

    def process(group: dict[int, Raster]) -> None:
        first = min(group)

        def on_progress(done: float) -> None:
            show((first + done * len(group)) / len(paths), paths[first].name)

        try:
            results = work([(paths[n], raster) for n, raster in group.items()], on_progress)
            for number, result in zip(group, results, strict=True):
                outcomes[number] = result
        except DataError as error:
            if len(group) == 1:
                outcomes[first] = DataError(str(error))
        # After an error, each image without a result is tried alone, to find the bad one.
        for number, raster in group.items():
            if number not in outcomes:
                process({number: raster})

    groups = opened_in_groups(range(len(paths)), open_image, new_store, batch_pixels)
    with progress_bar(title) as show, closing(groups):
        for opened in groups:
            if readable := {number: rasters[0] for number, rasters in opened if rasters}:
                process(readable)
    joined = ranks.rejoin([outcomes[number] for number in range(len(paths))])
    results = [outcome for outcome in joined if not isinstance(outcome, DataError)]
    return results, [str(outcome) for outcome in joined if isinstance(outcome, DataError)]
