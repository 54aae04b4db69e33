"""Processing many images a few at a time, with their notes and a progress bar."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from rs_engine import ranks
from rs_engine.messages import EVERY_RANK, log
from rs_engine.progress import OnProgress, progress_bar
from rs_imagery import DataError, Raster, RasterStore

S = TypeVar("S")
T = TypeVar("T")
Work = Callable[[list[S], list[Raster], OnProgress], Iterable[T]]
"""Takes a group of images, all their rasters and a progress function. Gives a result for each."""

_BATCHES_IN_A_GROUP = 4  # so that images of several sizes still fill their batches
_MOST_IMAGES = 256


def map_in_groups(
    images: Sequence[S],
    title: str,
    open_image: Callable[[S, RasterStore], list[Raster]],
    work: Work[S, T],
    new_store: Callable[[], RasterStore],
    batch_pixels: int,
) -> list[T]:
    """Return the result of `work` for each image, opening only enough to fill a few batches.

    `open_image` gives the image's raster, or one for each of its labelled areas. They stay open
    while `work` runs on their group. With `batch_pixels` of 0, a group has one image.
    """

    def on_progress(done: float) -> None:
        show((first + done * len(group)) / len(images), Path(rasters[0].name).name)

    results: list[T] = []
    with progress_bar(title) as show:
        while (first := len(results)) < len(images):
            with new_store() as store:
                group, rasters = list[S](), list[Raster]()
                room = batch_pixels * _BATCHES_IN_A_GROUP
                for image in images[first : first + _MOST_IMAGES]:
                    group.append(image)
                    rasters += (parts := open_image(image, store))
                    if parts and (note := parts[0].rendering.note):
                        log.info(f"{parts[0].name}: {note}", extra=EVERY_RANK)
                    if (room := room - sum(part.width * part.height for part in parts)) <= 0:
                        break
                results += work(group, rasters, on_progress)
    return results


def for_each_image(
    images: Sequence[Path],
    title: str,
    work: Work[Path, T],
    new_store: Callable[[], RasterStore] = RasterStore,
    batch_pixels: int = 0,
) -> tuple[list[T], list[str]]:
    """Return the result of `work` for each readable image, and a message for each other image.

    Each rank processes its share of the images, which must be distinct. All return all results.
    """
    outcomes: dict[Path, T | DataError] = {}

    def open_image(path: Path, store: RasterStore) -> list[Raster]:
        try:
            return [store.given(path)]
        except DataError as error:
            outcomes[path] = DataError(str(error))  # A traceback would keep pixels in memory.
            return []

    def attempt(group: list[Path], rasters: list[Raster], show: OnProgress) -> list[T | DataError]:
        readable = [path for path in group if path not in outcomes]
        try:
            if readable:
                outcomes.update(zip(readable, work(readable, rasters, show), strict=True))
        except DataError as error:
            if len(readable) == 1:
                outcomes[readable[0]] = DataError(str(error))
        # After an error, each image without a result is tried alone, to find the bad one.
        for path, raster in zip(readable, rasters, strict=True):
            if path not in outcomes:
                attempt([path], [raster], show)
        return [outcomes[path] for path in group]

    share = map_in_groups(ranks.share(images), title, open_image, attempt, new_store, batch_pixels)
    joined = ranks.rejoin(share)
    results = [outcome for outcome in joined if not isinstance(outcome, DataError)]
    return results, [str(outcome) for outcome in joined if isinstance(outcome, DataError)]
