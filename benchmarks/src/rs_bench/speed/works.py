"""The work that `rs-bench speed` times on our side, and the inputs that both sides get."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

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
    """Return a window of `size` px, feature maps, and random boxes of 10 to 100 px a side."""
    if image:
        with RasterStore() as store:
            raster = store.given(image)
            picture = raster.read(Window(0, 0, min(size, raster.width), min(size, raster.height)))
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
    """Return our work for each operator. The maps are channels-last, as our layers leave them."""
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
    """Our detector with the imported weights. `with_fgaa` adds an untrained FGFM and AAMHA."""

    imported: Imported
    with_fgaa: bool
    hardware: Hardware

    def title(self, work: str) -> str:
        """Return the title of its row for a piece of work."""
        return f"{'FGAA-FPN' if self.with_fgaa else 'Plain FPN'}, {work}, {self.hardware.precision}"

    def works(self, inputs: dict[str, Tensor]) -> dict[str, Work]:
        """Return a prediction and a training step on the inputs, as `predict` and `train`."""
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
            images = hardware.place_images(inputs["image"][None])
            with hardware.autocast():
                losses = network.train().losses(images, [objects])
            loss = torch.stack(list(losses.values())).sum()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), PAPER.train.clip_norm)
            optimiser.step()
            optimiser.zero_grad()
            return loss.detach()

        return {"predict": predict, "train": train}

    def _model(self, image: Tensor) -> DetectionModel:
        shape, classes, size = self.imported.settings, self.imported.classes, image.shape[1]
        if self.with_fgaa:
            shape = replace(shape, neck=NeckSettings())
        network = build_detector(shape, len(classes), fetch_weights=False)
        weights = self.imported.detector.state_dict()
        transfer_weights(network, classes, weights, classes, image[None])
        window = {"predict.window": size + size % 2, "predict.overlap": 0}
        settings = APP.resolved(PAPER.with_model(shape), window)
        return APP.assemble(network, settings, classes, self.hardware)


def convolution(hardware: Hardware) -> tuple[Work, int]:
    """Return a 3×3 convolution of 256 channels, and its number of floating-point operations."""
    side = 128 if hardware.is_cpu else 512
    maps, kernel = (
        hardware.place_images(torch.randn(count, _CHANNELS, n, n, dtype=hardware.dtype))
        for count, n in ((1, side), (_CHANNELS, 3))
    )
    return lambda: F.conv2d(maps, kernel, padding=1), 2 * side**2 * kernel.numel()
