"""Working through a user's images, a few at a time, so that one bad file costs no others."""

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

_BATCHES_IN_A_GROUP = 4  # so that images of several sizes still fill their batches
_MOST_IMAGES = 256


def opened_in_groups(
    items: Iterable[T],
    open_item: Callable[[T, RasterStore], list[Raster]],
    new_store: Callable[[], RasterStore],
    batch_pixels: int,
) -> Generator[list[tuple[T, list[Raster]]], None, None]:
    """Yield items with their rasters, as many as fill a few batches. With 0, one at a time.

    A group's rasters stay open until the next group is asked for, or the generator is closed.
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
    """What `work` yields for each readable image, and a message for each of the others.

    `work` is given a group of images. Each rank works on its share, and gets all the results.
    """
    own, outcomes = ranks.share(images), dict[int, T | DataError]()

    def open_image(number: int, store: RasterStore) -> list[Raster]:
        try:
            raster = store.given(own[number])
        except DataError as error:
            outcomes[number] = DataError(str(error))  # The traceback would hold its pixels.
            return []
        if raster.rendering.note:
            log.info(f"{own[number]}: {raster.rendering.note}", extra=EVERY_RANK)
        return [raster]

    def attempt(group: dict[int, Raster]) -> None:
        first = min(group)

        def within(done: float) -> None:
            show((first + done * len(group)) / len(own), own[first].name)

        try:
            results = work([(own[number], raster) for number, raster in group.items()], within)
            for number, result in zip(group, results, strict=True):
                outcomes[number] = result
        except DataError as error:
            if len(group) == 1:
                outcomes[first] = DataError(str(error))
        for number, raster in group.items():  # Any of those that are left may be the bad one.
            if number not in outcomes:
                attempt({number: raster})

    groups = opened_in_groups(range(len(own)), open_image, new_store, batch_pixels)
    with progress_bar(title) as show, closing(groups):
        for opened in groups:
            if readable := {number: rasters[0] for number, rasters in opened if rasters}:
                attempt(readable)
    joined = ranks.rejoin([outcomes[number] for number in range(len(own))])
    results = [one for one in joined if not isinstance(one, DataError)]
    return results, [str(one) for one in joined if isinstance(one, DataError)]
