"""The two-stage detector: backbone, neck, proposals, RoI head."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_backbones import TimmPyramid
from rs_bayes import posterior_mean, sampling
from rs_boxes import (
    Detections,
    Objects,
    Targets,
    from_xyxy,
    image_index,
    nms,
    rows_per_image,
    to_xyxy,
)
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
    Inside a caller's `rs_bayes.sampling` block, they use its draw for both. A `sampler` adds each
    object's uncertainty. `upright` says that the heads' coders are.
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
        """Each image's detections, best first. They do not depend on the batch's other images."""
        with posterior_mean(self, unless_held=True):
            features = self.features(images)
            levels = self.neck(features).levels
            # What is not finite gets no proposal, and would pass for an image without objects.
            if levels[0].dtype == torch.float16 and not all(m.isfinite().all() for m in levels):
                raise OverflowError("the features are too large for float16")
            found, counts = self._search(levels, images.shape[2], images.shape[3])
            proposals = found.columns["proposal"].split(counts)
            columns = self.sampler(features, levels, proposals, found) if self.sampler else {}
        return replace(found, columns=columns).split(counts)

    def losses(self, images: Tensor, targets: Sequence[Objects]) -> dict[str, Tensor]:
        """The weighted terms whose sum is the data loss. Bayesian layers need their KL added.

        `targets` has each image's objects, on any device.
        """
        truth = Targets.of(targets, images.device)
        if self.upright:
            truth = replace(truth, boxes=from_xyxy(to_xyxy(truth.boxes)))
        boxes, ignore = truth.boxes.split(truth.counts), truth.ignore.split(truth.counts)
        with sampling(self, unless_held=True) if self.training else nullcontext():
            pyramid = self.pyramid(images)
            proposals = self.rpn.propose(pyramid.levels, self.training_proposals)
            return {
                **self.rpn.losses(pyramid.levels, truth, (images.shape[2], images.shape[3])),
                **self.head.losses(pyramid.levels, proposals, truth),
                **self.neck.losses(pyramid, boxes, ignore),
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

    def _search(
        self, levels: Sequence[Tensor], height: int, width: int
    ) -> tuple[Detections, list[int]]:
        """Images that turn out to be crowded are searched again, together, with more proposals."""
        wanted = dict.fromkeys(range(len(levels[0])), self.proposals)
        results, own_levels = dict[int, Detections](), levels
        while True:
            found, confident = self._detect(own_levels, list(wanted.values()), height, width)
            results |= zip(wanted, found, strict=True)
            needed = (count * _PROPOSALS_PER_OBJECT for count in confident)
            wanted = {
                image: min(2 * more, self.max_proposals)
                for (image, count), more in zip(wanted.items(), needed, strict=True)
                if count < min(more, self.max_proposals)
            }
            if not wanted:
                return Detections.cat(list(results.values())), list(map(len, results.values()))
            own_levels = [torch.cat([level[n : n + 1] for n in wanted]) for level in levels]

    def _detect(
        self, levels: Sequence[Tensor], counts: list[int], height: int, width: int
    ) -> tuple[list[Detections], list[int]]:
        """Each image's detections from that many proposals, and how many of them are confident.

        The column `proposal` holds the box that the head's last pass looked at.
        """
        proposals: Sequence[Tensor] = self.rpn.propose(levels, counts)
        image = image_index(proposals)
        scores, boxes = self.head.refine(levels, proposals)
        for _ in range(self.passes - 1):
            likely = scores.amax(1) > self.min_score
            # Sorting drops the unlikely as one more image, and spares a wait.
            image, order = image.where(likely, len(counts)).sort(stable=True)
            *proposals, _ = boxes[order].split(rows_per_image(image, len(counts) + 1))
            scores, boxes = self.head.refine(levels, proposals)
            image = image[: len(boxes)]

        row, label = (scores > self.min_score).nonzero(as_tuple=True)
        boxes, image = boxes[row], image[row]
        boxes[:, 0].clamp_(0, width - 1)
        boxes[:, 1].clamp_(0, height - 1)
        looked_at = {"proposal": torch.cat(list(proposals))[row]}
        found = Detections(boxes, scores[row, label], label, looked_at)
        kept = nms(boxes, found.scores, self.nms_iou, image * scores.shape[1] + label)
        image, order = image[kept].sort(stable=True)
        found = found[kept[order]]
        tally = rows_per_image(2 * image + (found.scores > _CONFIDENT), 2 * len(counts))
        weak, confident = tally[::2], tally[1::2]
        by_image = found.split([a + b for a, b in zip(weak, confident, strict=True)])
        most = self.max_detections
        return [own[:most] for own in by_image], [min(count, most) for count in confident]
