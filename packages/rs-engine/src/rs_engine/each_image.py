"""Working through a user's images, so that one bad file does not cost the others."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from rs_engine import ranks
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
    """What `work` returns for each readable image, and a message for each of the others.

    Each rank works on its share, and gets all the results.
    """
    own, outcomes = ranks.share(images), list[T | DataError]()
    with progress_bar(title) as show:

        def within(number: int) -> OnProgress:
            return lambda done: show((number + done) / len(own), own[number].name)

        for number, path in enumerate(own):
            try:
                with new_store() as store:
                    raster = store.open(path)
                    if raster.rendering.note:
                        say(f"{path}: {raster.rendering.note}", any_rank=True)
                    outcomes.append(work(path, raster, within(number)))
            except DataError as error:
                outcomes.append(DataError(str(error)))  # The traceback would hold its pixels.
    outcomes = ranks.rejoin(outcomes)
    results = [one for one in outcomes if not isinstance(one, DataError)]
    return results, [str(one) for one in outcomes if isinstance(one, DataError)]
