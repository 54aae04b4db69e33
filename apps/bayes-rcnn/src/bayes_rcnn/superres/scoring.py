"""PSNR and SSIM of a model's enlargements, beside bicubic's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np

from bayes_rcnn.superres.enlarger import Enlarger
from rs_engine.errors import UsageError
from rs_engine.lifecycle.results import Metrics
from rs_engine.lifecycle.unseen import check_readable, leave_out_learned, recorded_learned
from rs_engine.messages import log
from rs_engine.progress import track
from rs_eval import SSIM_WINDOW, Quality, image_quality
from rs_imagery import (
    Pixels,
    Raster,
    RasterStore,
    Scene,
    Window,
    find_sharp_images,
    fingerprints,
    resized,
    shrunk,
)
from rs_imagery.datasets.hold_out.first_release import split_unlabelled
from rs_imagery.words import counted

Pair = tuple[Pixels, Pixels]
"""A coarse image, and the sharp one that it should be enlarged to."""
Twins = Mapping[Path, Path | None]
"""Each sharp image's coarse one, if it was published with one."""

METHODS = ("model", "bicubic")
UNSCORABLE = "Every image is blank or too small to score. Give larger, real ones."
_PART = 1024  # coarse pixels


def pairs_in(sharp: Raster, coarse: Raster | None, scale: int) -> Iterator[Pair]:
    """Yield a pair for each part of the image. `coarse` is used only if its size fits `scale`."""
    extent = Window(0, 0, sharp.width // scale, sharp.height // scale)
    if min(extent.width, extent.height) * scale < SSIM_WINDOW + 2 * scale:
        return
    twin = coarse if coarse and coarse.extent() == extent else None
    for (top, bottom), (left, right) in product(_spans(extent.height), _spans(extent.width)):
        part = Window(left, top, right - left, bottom - top)
        truth = sharp.read(part.times(scale))
        yield twin.read(part) if twin else shrunk(truth, scale), truth


def score_unlearned(
    model: Enlarger, sources: Sequence[Path], learned: frozenset[str], file: Path | None
) -> Metrics:
    """Return the scores on those of the images that the model in `file` has not `learned`."""
    images, notes = find_sharp_images(sources)
    for note in notes:
        log.info(note)
    given = [Scene.of_image(image) for image in images]
    record = recorded_learned(
        learned, file, lambda: (split_unlabelled(given, []), fingerprints(list(images)))
    )
    if not (scenes := leave_out_learned(given, given, record)):
        raise UsageError("The model was trained on all of these images. Give some of other places.")
    twins = [Scene.of_image(twin) for s in scenes if (twin := images[s.require_image()])]
    check_readable([*scenes, *twins], RasterStore)
    if not (scores := score_scenes(model, scenes, images)):
        raise UsageError(UNSCORABLE)
    if scores["images"] < len(scenes):
        log.info("Images that are blank, or too small for SSIM's window, are left out.")
    return Metrics(scores)


def score_scenes(model: Enlarger, scenes: Sequence[Scene], twins: Twins) -> dict[str, Any] | None:
    """Return each method's mean PSNR and SSIM over the scenes, or None if none can be scored.

    An image that a method restores exactly, such as a blank one, has no PSNR and is left out.
    """
    scores = []
    for scene in track(scenes, "Scoring"):
        twin = None if scene.window else twins[scene.require_image()]
        with RasterStore(verify=False) as store:
            pairs = pairs_in(scene.open(store), store.open(twin) if twin else None, model.scale)
            if qualities := [_qualities(model, *pair) for pair in pairs]:
                scores.append([Quality.pooled(method) for method in zip(*qualities, strict=True)])
    if not (finite := [both for both in scores if np.isfinite(both).all()]):
        return None
    means = zip(METHODS, np.mean(finite, 0).tolist(), strict=True)
    methods = {method: {"psnr": psnr, "ssim": ssim} for method, (psnr, ssim) in means}
    return {"scale": model.scale, "images": len(finite), **methods}


def bicubic(coarse: Pixels, scale: int) -> Pixels:
    """Return the image enlarged by bicubic interpolation, the baseline to beat."""
    return resized(coarse, coarse.shape[1] * scale, coarse.shape[0] * scale, "bicubic")


def score_rows(scores: Mapping[str, Any]) -> list[list[str]]:
    """Return the table of each method's PSNR and SSIM."""
    rows = [[m, f"{scores[m]['psnr']:.2f}", f"{scores[m]['ssim']:.4f}"] for m in METHODS]
    return [
        [f"×{scores['scale']}, {counted(scores['images'], 'image')}", "PSNR (dB)", "SSIM"],
        *rows,
    ]


def _qualities(model: Enlarger, coarse: Pixels, truth: Pixels) -> list[Quality]:
    enlarged = model.enlarge(coarse), bicubic(coarse, model.scale)
    return [image_quality(image, truth, model.scale) for image in enlarged]


def _spans(length: int) -> Iterator[tuple[int, int]]:
    count = math.ceil(length / _PART)
    return pairwise(n * length // count for n in range(count + 1))
