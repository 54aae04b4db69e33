"""Choosing the images that `eval` scores in any task, which leave out what the model learned."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

from rs_engine import ranks
from rs_engine.errors import UsageError
from rs_engine.lifecycle.hold_out import HoldOut
from rs_engine.messages import log
from rs_engine.progress import track
from rs_engine.run import data_digest
from rs_engine.training.run_files import METRICS_FILE
from rs_imagery import UNSPLIT, DataError, RasterStore, Scene, count_images, tiles
from rs_imagery.datasets.hold_out.learned import Learned
from rs_imagery.datasets.hold_out.origins import Origins
from rs_imagery.datasets.hold_out.overlaps import is_uncut
from rs_imagery.datasets.hold_out.rule import Cut, Split, hold_out
from rs_imagery.datasets.scene import pooled
from rs_imagery.datasets.splits import split_to_score
from rs_imagery.words import counted

_TRAINING_SPLITS = ("train", "trainval", UNSPLIT)
_READERS, _LARGEST_READ = 4, 4096


def choose_scenes(
    root: Path,
    splits: Mapping[str, list[Scene]],
    wanted: str | None,
    learned: Learned,
    cut: Cut = None,
    usual: str | None = None,
    training_too: bool = True,
) -> list[Scene]:
    """Return the scenes of the split that is `wanted`, or else of the `usual` one, to be scored.

    What the model has `learned` is left out. With `training_too`, a training split that is
    asked for by name is scored whole.
    """
    everything = list(chain(*splits.values()))
    if (wanted or "").lower() == UNSPLIT:
        name, scenes = UNSPLIT, everything
    elif (name := split_to_score(root, splits, wanted or usual)) in splits:
        scenes = splits[name]
    else:
        scenes = next((splits[split] for split in _TRAINING_SPLITS if split in splits), everything)
        scenes = scenes if learned.knows_any(scenes) else hold_out(scenes, cut=cut).val
    if wanted and training_too and name in _TRAINING_SPLITS:
        if count := count_images(filter(learned.has_learned, scenes)):
            log.warning(
                f"The model was trained on {count:,} of these images, so the score is too high."
            )
        return _announced(scenes, "Scoring", f"the split {name!r}")
    is_val = name == (usual or "val") and name in splits
    if is_val and learned.knows_any(scenes) and learned.held_out_others(scenes):
        # Training may have joined this split to another, and held out a part of both.
        others = chain(*(splits[split] for split in splits if split != name))
        scenes = pooled([scene for scene in others if learned.held_out_parts(scene)], scenes)
    if not (unseen := leave_out_learned(scenes, everything, learned, cut)):
        raise UsageError(
            f"{root} has too little that the model was not trained on. Give images of other places"
            + (", or add --split all to score it on its training data." if training_too else ".")
        )
    whole_split = name in splits and name not in _TRAINING_SPLITS
    source = f"the split {name!r}" if whole_split else "the held-out data"
    return _announced(unseen, "Scoring" if training_too else "Calibrating on", source)


def _announced(scenes: list[Scene], verb: str, source: str) -> list[Scene]:
    log.info(f"{verb} {counted(count_images(scenes), 'image')} of {source}.")
    return scenes


def leave_out_learned(
    scenes: Sequence[Scene], dataset: Sequence[Scene], learned: Learned, cut: Cut = None
) -> list[Scene]:
    """Return the parts of `scenes` that may be scored, and say what is left out."""
    left = learned.unseen_parts(scenes, dataset, Origins(dataset), cut == "blocks")
    scored = {part.image for part in chain(*left)}
    reasons: dict[str, set[Path | None]] = {}
    for scene, parts in zip(scenes, left, strict=True):
        if is_uncut(scene, parts):
            continue
        if scene.image in scored:
            reason = "In {}, only the parts that the model was not trained on are scored."
        elif learned.has_learned(scene):
            reason = "The model was trained on {}, which the score leaves out."
        else:
            reason = "The training data overlaps {}, which the score leaves out."
        reasons.setdefault(reason, set()).add(scene.image)
    for reason, images in reasons.items():
        log.info(reason.format(counted(len(images), "image")))
    return list(chain(*left))


def recorded_learned(
    learned: frozenset[str],
    file: Path | None,
    first_release: Callable[[], tuple[Split, Mapping[str, str]]],
) -> Learned:
    """Return what a model has learned, for the tasks that recorded nothing in the first release.

    `first_release` gives that release's split of the given data, and the checksums of its images.
    If they match the metrics beside the model's `file`, the model was trained on that split.
    """
    if learned or file is None:
        return Learned(learned)
    with suppress(OSError, ValueError, KeyError, TypeError):
        trained_on = json.loads(file.with_name(METRICS_FILE).read_bytes())["training"]["data"]
        split, inputs = first_release()
        if trained_on == data_digest(inputs):
            run = HoldOut(None, Learned(), first_release=True)
            return Learned(run.learned(split, run.scored(split)))
    log.warning(
        "This model is from a release that did not record its training images. "
        "If any of them are among these, the score is too high."
    )
    return Learned()


def check_readable(scenes: Sequence[Scene], new_store: Callable[[], RasterStore]) -> None:
    """Read every scene through, so that a damaged image is named before any time is spent."""
    by_image: dict[Path, list[Scene]] = {}
    for scene in scenes:
        by_image.setdefault(scene.require_image(), []).append(scene)

    def fault(parts: list[Scene]) -> str | None:
        try:
            with new_store() as store:
                for raster in (scene.open(store) for scene in parts):
                    for window in tiles(raster.extent(), _LARGEST_READ):
                        raster.read(window)
        except DataError as error:
            return str(error)
        return None

    share, pool = ranks.share(list(by_image.values())), ThreadPoolExecutor(_READERS)
    try:
        checks = [pool.submit(fault, parts) for parts in share]
        first = next(filter(None, (c.result() for c in track(checks, "Reading images"))), None)
    finally:
        pool.shutdown(cancel_futures=True)
    if message := next(filter(None, ranks.gather(first)), None):
        raise DataError(message)
