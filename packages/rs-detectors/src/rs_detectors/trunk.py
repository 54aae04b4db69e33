"""What one-stage and two-stage detectors share: the input, the backbone and the neck."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_backbones import TimmPyramid
from rs_bayes import posterior_mean
from rs_boxes import Detections, Objects, Targets, from_xyxy, to_xyxy
from rs_detectors.custom import CustomBackbone
from rs_necks import Pyramid


class Trunk(nn.Module):
    """The base of a detector for images (B, bands, H, W) of any type, in which white is 255.

    The first three bands are red, green and blue. For more `bands`, see `rs_backbones.add_bands`.
    `upright` says that the head gives upright boxes.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, backbone: TimmPyramid | CustomBackbone, neck: nn.Module, upright: bool, bands: int
    ) -> None:
        super().__init__()
        self.backbone, self.neck, self.upright = backbone, neck, upright
        for name, colours in (("mean", backbone.mean), ("std", backbone.std)):
            values = [*colours, *[fmean(colours)] * (bands - 3)]
            self.register_buffer(name, torch.tensor(values).view(bands, 1, 1) * 255)

    def forward(self, images: Tensor) -> list[Detections]:
        """Return each image's detections, best first. The batch's other images have no effect.

        Raises `FloatingPointError` if the network's outputs are not finite.
        """
        return self.search(images)[0]

    def search(self, images: Tensor) -> tuple[list[Detections], list[Tensor]]:
        """Return what `forward` does, and the backbone's maps that it was found in."""
        with self.at_means():
            features = self.features(images)
            return self.decode(self.convolve(features), images.shape[2:]), features

    @property
    def least_side(self) -> int:
        """The side in pixels from which all sizes of image take the same steps."""
        return max(getattr(self.neck, "tile", None) or 0, 4 * self.backbone.strides[-1])

    def at_means(self) -> AbstractContextManager[Any]:
        """Return the context of a search, in which Bayesian layers use their weights' means."""
        return posterior_mean(self, unless_held=True)

    def convolve(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Return all that follows from the backbone's maps in shapes that the images' size fixes.

        That is most of the work, and a compiled runtime can do it instead.
        """
        raise NotImplementedError

    def decode(self, maps: Sequence[Tensor], size: Sequence[int]) -> list[Detections]:
        """Return the detections in what `convolve` gave, for images of this height and width."""
        raise NotImplementedError

    def candidates(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the boxes (N, 5) and class scores (N, K) in an image (1, bands, H, W), before NMS.

        N depends only on the image's size, so this can be exported.
        """
        raise NotImplementedError

    def features(self, images: Tensor) -> list[Tensor]:
        """Return the backbone's maps. Images are normalised, then padded to its largest stride."""
        height, width = images.shape[-2:]
        stride = self.backbone.strides[-1]
        padded = F.pad((images - self.mean) / self.std, (0, -width % stride, 0, -height % stride))
        return self.backbone(padded)

    def pyramid(self, images: Tensor) -> Pyramid:
        """Return the neck's output for the images."""
        return self.neck(self.features(images))

    def foreground(self, images: Tensor) -> Tensor | None:
        """Return each pixel's foreground probability (B, H, W), if the neck predicts one."""
        logits = self.pyramid(images).foreground
        if not logits:
            return None
        maps = F.interpolate(logits[min(logits)], scale_factor=min(logits), mode="bilinear")
        return maps[:, 0, : images.shape[2], : images.shape[3]].sigmoid()

    def _inside(self, boxes: Tensor, size: Sequence[int]) -> Tensor:
        """Return the boxes (N, 5) with their centres inside an image of this height and width."""
        x, y = boxes[:, :1].clamp(0, size[1] - 1), boxes[:, 1:2].clamp(0, size[0] - 1)
        return torch.cat([x, y, boxes[:, 2:]], 1)

    def _truth(self, targets: Sequence[Objects], device: torch.device) -> Targets:
        """Return a batch's objects as the head should learn them."""
        truth = Targets.of(targets, device)
        return replace(truth, boxes=from_xyxy(to_xyxy(truth.boxes))) if self.upright else truth

    def _neck_losses(self, pyramid: Pyramid, truth: Targets) -> dict[str, Tensor]:
        boxes, ignore = truth.boxes.split(truth.counts), truth.ignore.split(truth.counts)
        losses = getattr(self.neck, "losses", None)  # A custom neck need have none.
        terms = losses(pyramid, boxes, ignore) if losses else {}
        return {name: term.squeeze() if term.ndim else term for name, term in terms.items()}
