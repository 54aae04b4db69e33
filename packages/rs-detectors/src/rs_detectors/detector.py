"""The two-stage detector: backbone, neck, proposals, RoI head."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_backbones import TimmPyramid
from rs_bayes import posterior_mean, sampling
from rs_boxes import Detections, Objects, from_xyxy, to_xyxy
from rs_detectors.posterior import PosteriorSampler
from rs_heads import RPN, RoIHead
from rs_necks import FPN, Pyramid

_PROPOSALS_PER_OBJECT = 10
_CONFIDENT = 0.3


class Detector(nn.Module):
    """Takes RGB images (B, 3, H, W) with values from 0 to 255, in any number type.

    With several `passes`, the RoI head looks again at each likely box that it has refined. An
    image so crowded that `proposals` may have run out gets more, up to `max_proposals`.

    Any Bayesian layers take one draw for each training step, and find objects with their means.
    A `sampler` then adds each object's uncertainty. `upright` says that the heads' coders are.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: TimmPyramid,
        neck: FPN,
        rpn: RPN,
        head: RoIHead,
        training_proposals: int = 2000,
        proposals: int = 2000,
        max_proposals: int = 2000,
        *,
        passes: int = 1,
        min_score: float = 0.05,
        nms_iou: float = 0.1,
        max_detections: int = 2000,
        upright: bool = False,
        sampler: PosteriorSampler | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.neck, self.rpn, self.head = backbone, neck, rpn, head
        self.training_proposals, self.passes = training_proposals, passes
        self.proposals, self.max_proposals = proposals, max_proposals
        self.min_score, self.nms_iou, self.max_detections = min_score, nms_iou, max_detections
        self.upright, self.sampler = upright, sampler
        self.register_buffer("mean", torch.tensor(backbone.mean).view(3, 1, 1) * 255)
        self.register_buffer("std", torch.tensor(backbone.std).view(3, 1, 1) * 255)

    def forward(self, images: Tensor) -> list[Detections]:
        """Each image's detections, best first."""
        with posterior_mean(self):
            features = self.features(images)
            by_image = zip(_by_image(features), _by_image(self.neck(features).levels), strict=True)
            return [self._describe(*own, *images.shape[-2:]) for own in by_image]

    def losses(self, images: Tensor, targets: Sequence[Objects]) -> dict[str, Tensor]:
        """The weighted terms whose sum is the data loss. Bayesian layers need their KL added."""
        if self.upright:
            targets = [replace(own, boxes=from_xyxy(to_xyxy(own.boxes))) for own in targets]
        with sampling(self) if self.training else nullcontext():
            pyramid = self.pyramid(images)
            proposals = self.rpn.propose(pyramid.levels, self.training_proposals)
            return {
                **self.rpn.losses(pyramid.levels, targets, (images.shape[2], images.shape[3])),
                **self.head.losses(pyramid.levels, proposals, targets),
                **self.neck.losses(pyramid, [objects.boxes for objects in targets]),
            }

    def features(self, images: Tensor) -> list[Tensor]:
        """The backbone's maps. Images are normalised, then padded to its stride."""
        height, width = images.shape[-2:]
        stride = self.backbone.strides[-1]
        padded = F.pad((images - self.mean) / self.std, (0, -width % stride, 0, -height % stride))
        return self.backbone(padded)

    def pyramid(self, images: Tensor) -> Pyramid:
        return self.neck(self.features(images))

    def foreground(self, images: Tensor) -> Tensor | None:
        """The finest foreground probability map at the images' size (B, H, W), if there is one."""
        logits = self.pyramid(images).foreground
        if not logits:
            return None
        maps = F.interpolate(logits[min(logits)], scale_factor=min(logits), mode="bilinear")
        return maps[:, 0, : images.shape[2], : images.shape[3]].sigmoid()

    def _describe(
        self, features: Sequence[Tensor], levels: Sequence[Tensor], height: int, width: int
    ) -> Detections:
        found = self._detect(levels, height, width)
        proposals = found.columns["proposal"]
        columns = self.sampler(features, levels, proposals, found) if self.sampler else {}
        return replace(found, columns=columns)

    def _detect(self, levels: Sequence[Tensor], height: int, width: int) -> Detections:
        """The column `proposal` holds the box that the head's last pass looked at."""
        count = self.proposals
        while True:
            proposals = self.rpn.propose(levels, count)[0]
            scores, boxes = self.head.refine(levels, proposals)
            for _ in range(self.passes - 1):
                proposals = boxes[scores.amax(1) > self.min_score]
                scores, boxes = self.head.refine(levels, proposals)
            found = self._select(scores, boxes, proposals, height, width)
            needed = int((found.scores > _CONFIDENT).sum()) * _PROPOSALS_PER_OBJECT
            if needed <= count or count >= self.max_proposals:
                return found
            count = min(2 * needed, self.max_proposals)

    def _select(
        self, scores: Tensor, boxes: Tensor, proposals: Tensor, height: int, width: int
    ) -> Detections:
        row, label = (scores > self.min_score).nonzero(as_tuple=True)
        boxes = boxes[row]
        boxes[:, 0].clamp_(0, width - 1)
        boxes[:, 1].clamp_(0, height - 1)
        found = Detections(boxes, scores[row, label], label, {"proposal": proposals[row]})
        return found.nms(self.nms_iou)[: self.max_detections]


def _by_image(maps: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
    return list(zip(*(level.split(1) for level in maps), strict=True))
