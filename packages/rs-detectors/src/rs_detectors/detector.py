"""The two-stage detector: backbone, neck, proposals, RoI head."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_backbones import TimmPyramid
from rs_bayes import posterior_mean, sampling
from rs_boxes import (
    Detections,
    Objects,
    Targets,
    constant,
    from_xyxy,
    image_index,
    nms,
    rows_per_image,
    to_xyxy,
)
from rs_detectors.crowding import CONFIDENT, SURE, Tally
from rs_detectors.custom import CustomBackbone
from rs_detectors.posterior import PosteriorSampler
from rs_heads import RPN, RoIHead
from rs_necks import Pyramid


class Detector(nn.Module):
    """A two-stage detector for images (B, bands, H, W) of any type, in which white is 255.

    The first three bands are red, green and blue. For more `bands`, see `rs_backbones.add_bands`.

    With several `passes`, the RoI head looks again at each likely box that it has refined. An
    image so crowded that `proposals` may have run out gets more: up to `max_proposals` in any
    case, and past that while they show more objects. `max_detections` drops only weak detections
    of such an image. `rs_detectors.crowding` has the rules.

    Any Bayesian layers take one draw for each training step, and find objects with their means.
    Inside a caller's `rs_bayes.sampling` block, they use its draw for both. A `sampler` adds each
    object's uncertainty. `upright` says that the heads' coders give upright boxes. A head that
    predicts its boxes' IoU adds the column `misfit`, which is 1 minus that IoU.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: TimmPyramid | CustomBackbone,
        neck: nn.Module,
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
        bands: int = 3,
    ) -> None:
        super().__init__()
        self.backbone, self.neck, self.rpn, self.head = backbone, neck, rpn, head
        self.training_proposals, self.passes = training_proposals, passes
        self.proposals, self.max_proposals = proposals, max_proposals
        self.min_score, self.nms_iou, self.max_detections = min_score, nms_iou, max_detections
        self.upright, self.sampler = upright, sampler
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
        with posterior_mean(self, unless_held=True):
            features = self.features(images)
            levels = self.neck(features).levels
            found, counts = self._search_levels(levels, images.shape[2], images.shape[3])
            columns = dict(found.columns)
            proposals = columns.pop("proposal").split(counts)
            columns |= self.sampler(features, levels, proposals, found) if self.sampler else {}
        return replace(found, columns=columns).split(counts), features

    def losses(self, images: Tensor, targets: Sequence[Objects]) -> dict[str, Tensor]:
        """Return the weighted terms whose sum is the loss. Bayesian layers need their KL added.

        `targets` has each image's objects, on any device.
        """
        truth = Targets.of(targets, images.device)
        if self.upright:
            truth = replace(truth, boxes=from_xyxy(to_xyxy(truth.boxes)))
        boxes, ignore = truth.boxes.split(truth.counts), truth.ignore.split(truth.counts)
        with sampling(self, unless_held=True) if self.training else nullcontext():
            pyramid = self.pyramid(images)
            proposals = self.rpn.propose(pyramid.levels, self.training_proposals)
            losses = self.rpn.losses(pyramid.levels, truth, (images.shape[2], images.shape[3]))
            losses |= self.head.losses(pyramid.levels, proposals, truth)
            neck_losses = getattr(self.neck, "losses", None)  # A custom neck need have none.
            terms = neck_losses(pyramid, boxes, ignore) if neck_losses else {}
            return losses | {name: t.squeeze() if t.ndim else t for name, t in terms.items()}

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

    def _search_levels(
        self, levels: Sequence[Tensor], height: int, width: int
    ) -> tuple[Detections, list[int]]:
        """Return the batch's detections as one list, and how many belong to each image.

        Images that turn out to be crowded are searched again, together, with more proposals.
        """
        wanted = dict.fromkeys(range(len(levels[0])), self.proposals)
        results, tallies = dict[int, Detections](), dict[int, Tally]()
        full_levels, level_count = levels, self.rpn.level_proposals
        while True:
            searched = self._detect(full_levels, list(wanted.values()), level_count, height, width)
            images, wanted = list(wanted), {}
            for image, (found, tally) in zip(images, searched, strict=True):
                if image in tallies and not tallies[image].is_replaced_by(
                    tally, self.max_proposals
                ):
                    continue
                results[image] = found[: tally.detections_kept(self.max_detections)]
                tallies[image] = tally
                if count := tally.next_count(self.max_proposals, height * width):
                    wanted[image] = count
            if not wanted:
                return Detections.cat(list(results.values())), list(map(len, results.values()))
            full_levels = [torch.cat([level[n : n + 1] for n in wanted]) for level in levels]
            level_count = None

    def _detect(
        self,
        levels: Sequence[Tensor],
        counts: list[int],
        level_count: int | None,
        height: int,
        width: int,
    ) -> list[tuple[Detections, Tally]]:
        """Return each image's detections from that many proposals, and how full that left it.

        The column `proposal` holds the box that the head's last pass looked at.
        """
        offered = self.rpn.search(levels, counts, level_count)
        proposals: Sequence[Tensor] = offered.boxes
        image = image_index(proposals)
        scores, boxes, misfit = self.head.judge(levels, proposals)
        outputs = [*offered.logits, offered.candidates, scores, boxes]
        for _ in range(self.passes - 1):
            likely = scores.amax(1) > self.min_score
            # Sorting drops the unlikely as one more image, and spares a wait.
            image, order = image.where(likely, len(counts)).sort(stable=True)
            *proposals, _ = boxes[order].split(rows_per_image(image, len(counts) + 1))
            scores, boxes, misfit = self.head.judge(levels, proposals)
            outputs += scores, boxes
            image = image[: len(boxes)]

        row, label = (scores > self.min_score).nonzero(as_tuple=True)
        boxes, image = boxes[row], image[row]
        boxes[:, 0].clamp_(0, width - 1)
        boxes[:, 1].clamp_(0, height - 1)
        details = {"proposal": torch.cat(list(proposals))[row]}
        details |= {} if misfit is None else {"misfit": misfit[row]}
        found = Detections(boxes, scores[row, label], label, details)
        kept = nms(boxes, found.scores, self.nms_iou, image * scores.shape[1] + label)
        image, order = image[kept].sort(stable=True)
        found = found[kept[order]]

        # What is not finite fails every comparison, and would pass for an image without objects.
        finite = torch.cat([values.flatten() for values in outputs]).isfinite().all()
        grades = found.scores[:, None] > constant((-1, CONFIDENT, SURE), found.scores)
        graded = image.new_zeros(len(counts), 3).index_add_(0, image, grades.long())
        anchors = offered.likely_anchors()
        columns = graded, anchors.sum(0), anchors.amax(0), offered.likely_survivors()
        # One table, so that all of it costs one wait.
        table = torch.column_stack([finite.expand(len(counts)), *columns]).tolist()
        tallies = []
        for count, (is_finite, *figures) in zip(counts, table, strict=True):
            if not is_finite:
                raise FloatingPointError("the network's outputs are not finite")
            tallies.append(Tally(count, level_count or count, *figures))
        return list(zip(found.split([tally.found for tally in tallies]), tallies, strict=True))
