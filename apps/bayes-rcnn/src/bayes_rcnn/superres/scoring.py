"""PSNR and SSIM of a model's enlargements, beside bicubic's."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from bayes_rcnn.superres.model import SuperresModel
from rs_eval import SSIM_WINDOW, image_quality
from rs_imagery import Raster, grid, shrunk

Pair = tuple[Image.Image, Image.Image]
"""A coarse image and its truth."""

METHODS = ("model", "bicubic")
_PART = 1024  # coarse pixels


def pairs_in(sharp: Raster, coarse: Raster | None, scale: int) -> Iterator[Pair]:
    """The image, or the parts of a large one. A twin that is not of this scale is not used."""
    extent = sharp.extent()._replace(width=sharp.width // scale, height=sharp.height // scale)
    if min(extent.width, extent.height) * scale < SSIM_WINDOW + 2 * scale:
        return
    for part in grid(extent, _PART, 0):
        truth = sharp.view(part.times(scale))
        yield (
            coarse.view(part) if coarse and coarse.extent() == extent else shrunk(truth, scale),
            truth,
        )


def score_pairs(model: SuperresModel, pairs: Iterable[Pair]) -> dict[str, Any] | None:
    """Means over the pairs, if there are any.

    One that a method restores exactly, as blank ground, has no finite PSNR and is left out.
    """
    scores = []
    for coarse, truth in pairs:
        enlarged = model.enlarge(coarse), np.asarray(bicubic(coarse, model.scale))
        scores.append([image_quality(e, np.asarray(truth), model.scale) for e in enlarged])
    if not (finite := [both for both in scores if np.isfinite(both).all()]):
        return None
    means = zip(METHODS, np.mean(finite, 0).tolist(), strict=True)
    methods = {method: {"psnr": psnr, "ssim": ssim} for method, (psnr, ssim) in means}
    return {"scale": model.scale, "images": len(finite), **methods}


def bicubic(coarse: Image.Image, scale: int) -> Image.Image:
    return coarse.resize((coarse.width * scale, coarse.height * scale), Image.Resampling.BICUBIC)


def score_rows(scores: Mapping[str, Any]) -> list[list[str]]:
    rows = [[m, f"{scores[m]['psnr']:.2f}", f"{scores[m]['ssim']:.4f}"] for m in METHODS]
    return [[f"×{scores['scale']}, {scores['images']} images", "PSNR (dB)", "SSIM"], *rows]
