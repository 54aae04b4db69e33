"""The one-stage detector: backbone, neck and a dense head (FGAA-FPN, Figure 4)."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn

from rs_backbones import TimmPyramid
from rs_bayes import DrawBank, sampling, split_uncertainty
from rs_boxes import Detections, Objects, nms, regularize, rows_per_image
from rs_detectors.custom import CustomBackbone
from rs_detectors.posterior import box_spreads
from rs_detectors.trunk import Trunk
from rs_heads import DenseHead


class DenseDetector(Trunk):
    """A one-stage detector for the images that `Trunk` describes.

    Each cell offers its best class. Those above `min_score` go through NMS, and each image keeps
    at most `max_detections`. If the head's last layer is Bayesian, its means find the objects, and
    that many seeded `draws` of it add each object's uncertainty.
    """

    def __init__(
        self,
        backbone: TimmPyramid | CustomBackbone,
        neck: nn.Module,
        head: DenseHead,
        *,
        min_score: float = 0.05,
        nms_iou: float = 0.1,
        max_detections: int = 2000,
        bands: int = 3,
        draws: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__(backbone, neck, head.upright, bands)
        self.head, self.draws, self.seed = head, draws, seed
        self.min_score, self.nms_iou, self.max_detections = min_score, nms_iou, max_detections

    def convolve(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Return the pyramid's levels after the head's convolutions."""
        return self.head.convolve(self.neck(features).levels)

    def candidates(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return every cell's box (N, 5) and class scores (N, K) in one image (1, bands, H, W)."""
        maps = self.convolve(self.features(image))
        logits, values = self.head.predict(self.head.embed(maps)[0])
        return self._boxes(values, *self.head.cells(maps)[:2], image.shape[2:]), logits.sigmoid()

    def decode(self, maps: Sequence[Tensor], size: Sequence[int]) -> list[Detections]:
        """Return the detections in what `convolve` gave, for images of this height and width."""
        logits, values = self.head.predict(hidden := self.head.embed(maps))
        # What is not finite fails every comparison, and would pass for an image without objects.
        if not (logits.sum() + values.sum()).isfinite():
            raise FloatingPointError("the network's outputs are not finite")
        best, labels = logits.max(2)
        image, cell = (best.sigmoid() > self.min_score).nonzero(as_tuple=True)
        centres, strides, _ = self.head.cells(maps)
        boxes = self._boxes(values[image, cell], centres[cell], strides[cell], size)
        found = Detections(boxes, best[image, cell].sigmoid(), labels[image, cell])
        kept = nms(boxes, found.scores, self.nms_iou, image * logits.shape[2] + found.labels)
        image, order = image[kept].sort(stable=True)
        found, cell = found[kept[order]], cell[kept[order]]
        if self.draws:
            columns = self._uncertainty(hidden[image, cell], centres[cell], strides[cell], found)
            found = replace(found, columns=columns)
        by_image = found.split(rows_per_image(image, len(logits)))
        return [part[: self.max_detections] for part in by_image]

    def losses(self, images: Tensor, targets: Sequence[Objects]) -> dict[str, Tensor]:
        """Return the weighted terms whose sum is the loss. Bayesian layers need their KL added.

        `targets` has each image's objects, on any device.
        """
        truth = self._truth(targets, images.device)
        truth = truth if self.upright else replace(truth, boxes=regularize(truth.boxes))
        with sampling(self, unless_held=True) if self.training else nullcontext():
            pyramid = self.pyramid(images)
            return self.head.losses(pyramid.levels, truth) | self._neck_losses(pyramid, truth)

    def _boxes(
        self, values: Tensor, centres: Tensor, strides: Tensor, size: Sequence[int]
    ) -> Tensor:
        boxes = self._inside(self.head.decode(values, centres, strides), size)
        return boxes if self.upright else regularize(boxes)

    def _uncertainty(
        self, hidden: Tensor, centres: Tensor, strides: Tensor, found: Detections
    ) -> dict[str, Tensor]:
        """Return the columns of `PosteriorSampler`, from the features (N, C) of each detection."""
        outputs = []
        for draw in self._bank:
            with draw:
                outputs.append(self.head.predict(hidden))
        logits, values = (torch.stack(column) for column in zip(*outputs, strict=True))
        odds = logits.take_along_dim(found.labels[None, :, None], 2)[..., 0]
        _, aleatoric, epistemic = split_uncertainty(odds.sigmoid(), diagonal=True)
        spreads = box_spreads(self.head.decode(values, centres, strides), found.boxes)
        return {"epistemic": epistemic, "aleatoric": aleatoric, **spreads}

    @cached_property
    def _bank(self) -> DrawBank:
        return DrawBank(self.head, self.draws, self.seed)
