"""What `rs-bench speed` times on our side, and the inputs that both sides get."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fgaa.app import APP, PAPER
from rs_boxes import Objects, box_iou, nms, regularize, roi_align, to_corners
from rs_detectors import NeckSettings, build_detector, transfer_weights
from rs_detectors.mmrotate import Imported
from rs_engine.detection.model import DetectionModel
from rs_engine.hardware import Hardware
from rs_engine.optimisation import make_optimiser
from rs_imagery import RasterStore, Window, as_tensor
from rs_imagery.demo.scenes import demo_scene

Work = Callable[[], Tensor]
_STRIDES, _CHANNELS, _OBJECTS = (4, 8, 16, 32), 256, 50


def make_inputs(image: Path | None, size: int, classes: int) -> dict[str, Tensor]:
    """Boxes are 10 to 100 px a side, anywhere in the window and at any angle."""
    if image:
        with RasterStore() as store:
            raster = store.given(image)
            extent = raster.extent(1)
            picture = raster.read(
                Window(0, 0, min(size, extent.width), min(size, extent.height)), 1
            )
    else:
        picture = np.array(demo_scene(np.random.default_rng(0))[0])
    pixels = as_tensor(picture)
    pixels = pixels.repeat(1, *(math.ceil(size / side) for side in pixels.shape[1:]))

    torch.manual_seed(0)
    spans, starts = torch.tensor([[size, size, 90, 90, math.pi], [0, 0, 10, 10, 0]])
    boxes = regularize(torch.rand(10_000, 5) * spans + starts)
    return {
        "image": pixels[:, :size, :size].clone(),
        "boxes": boxes,
        "scores": torch.rand(len(boxes)),
        "truth": boxes[-_OBJECTS:].clone(),
        "labels": torch.randint(classes, (_OBJECTS,)),
        "gradient": torch.randn(2000, _CHANNELS, 7, 7),
        **{f"level{n}": torch.randn(1, _CHANNELS, size // n, size // n) for n in _STRIDES},
    }


def operators(inputs: dict[str, Tensor]) -> dict[str, Work]:
    """Each side has the maps in the layout that its own layers leave them in."""
    boxes, scores = inputs["boxes"], inputs["scores"]
    gradient, *maps = (
        inputs[name].contiguous(memory_format=torch.channels_last)
        for name in ("gradient", *(f"level{n}" for n in _STRIDES))
    )

    def pool() -> Tensor:
        levels = [level.detach().requires_grad_() for level in maps]
        pooled = roi_align(levels, [boxes[:2000]], _STRIDES)
        return torch.autograd.grad(pooled, levels, gradient)[0]

    return {
        "iou": lambda: box_iou(boxes[:2000], boxes[2000:4000]),
        "nms-0.1": lambda: nms(boxes, scores, 0.1),
        "nms-0.5": lambda: nms(boxes, scores, 0.5),
        "roi-align": pool,
    }


@dataclass(frozen=True)
class Contender:
    """One of our detectors, with the imported weights."""

    imported: Imported
    full: bool  # with FGFM and AAMHA, untrained
    hardware: Hardware

    def works(self, inputs: dict[str, Tensor]) -> dict[str, Work]:
        model = self._model(inputs["image"].cpu())
        network, hardware = model.network, self.hardware
        optimiser = make_optimiser(network, PAPER.train)
        for group in optimiser.param_groups:
            group["lr"] = 0  # Every round then starts from the same weights.
        array = inputs["image"].permute(1, 2, 0).contiguous().cpu().numpy()
        objects = Objects.from_polygons(to_corners(inputs["truth"]), inputs["labels"])

        def predict() -> Tensor:
            network.eval()
            found = model.predict(array, threshold=0)
            return torch.column_stack([found.boxes, found.scores, found.labels])

        def train() -> Tensor:
            with hardware.autocast():
                losses = network.train().losses(
                    hardware.place_images(inputs["image"][None]), [objects]
                )
            loss = torch.stack(list(losses.values())).sum()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), PAPER.train.clip_norm)
            optimiser.step()
            optimiser.zero_grad()
            return loss.detach()

        return {"predict": predict, "train": train}

    def _model(self, image: Tensor) -> DetectionModel:
        shape, classes, size = self.imported.settings, self.imported.classes, image.shape[1]
        if self.full:
            shape = replace(shape, neck=NeckSettings())
        network = build_detector(shape, len(classes), fetch_weights=False)
        transfer_weights(
            network, classes, self.imported.detector.state_dict(), classes, image[None]
        )
        window: dict[str, Any] = {"predict.window": size + size % 2, "predict.overlap": 0}
        settings = APP.resolved(PAPER.with_model(shape), window)
        return APP.assemble(network, settings, classes, self.hardware)


def convolution(hardware: Hardware) -> tuple[Work, int]:
    """A 3×3 convolution of 256 channels, as we run them, and its floating-point operations."""
    side = 128 if hardware.is_cpu else 512
    maps, kernel = (
        hardware.place_images(torch.randn(count, _CHANNELS, n, n, dtype=hardware.dtype))
        for count, n in ((1, side), (_CHANNELS, 3))
    )
    return lambda: F.conv2d(maps, kernel, padding=1), 2 * side**2 * kernel.numel()
