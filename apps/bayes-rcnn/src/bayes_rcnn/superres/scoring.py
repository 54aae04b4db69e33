"""PSNR and SSIM of a model's enlargements, beside bicubic's."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise, product
from typing import Any

import numpy as np
from PIL import Image

from bayes_rcnn.superres.model import SuperresModel
from rs_eval import SSIM_WINDOW, Quality, image_quality
from rs_imagery import Raster, Window, shrunk

Pair = tuple[Image.Image, Image.Image]
"""A coarse image and its truth."""

METHODS = ("model", "bicubic")
_PART = 1024  # coarse pixels


def pairs_in(sharp: Raster, coarse: Raster | None, scale: int) -> Iterator[Pair]:
    """The image, or equal parts of a large one. A twin that is not of this scale is not used."""
    extent = Window(0, 0, sharp.width // scale, sharp.height // scale)
    if min(extent.width, extent.height) * scale < SSIM_WINDOW + 2 * scale:
        return
    twin = coarse if coarse and coarse.extent() == extent else None
    for (top, bottom), (left, right) in product(_spans(extent.height), _spans(extent.width)):
        part = Window(left, top, right - left, bottom - top)
        truth = sharp.read(part.times(scale))
        small = twin.read(part) if twin else shrunk(truth, scale)
        yield Image.fromarray(small), Image.fromarray(truth)


def score_images(model: SuperresModel, images: Iterable[Iterable[Pair]]) -> dict[str, Any] | None:
    """Means over the images, each given as its parts, or None if none can be scored.

    An image that a method restores exactly, as a blank one, has no finite PSNR and is left out.
    """
    scores = []
    for parts in images:
        if qualities := [_qualities(model, *pair) for pair in parts]:
            scores.append([Quality.pooled(method) for method in zip(*qualities, strict=True)])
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


def _qualities(model: SuperresModel, coarse: Image.Image, truth: Image.Image) -> list[Quality]:
    enlarged = model.enlarge(coarse), np.asarray(bicubic(coarse, model.scale))
    return [image_quality(image, np.asarray(truth), model.scale) for image in enlarged]


def _spans(length: int) -> Iterator[tuple[int, int]]:
    count = math.ceil(length / _PART)
    return pairwise(n * length // count for n in range(count + 1))
