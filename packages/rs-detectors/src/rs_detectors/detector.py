"""The two-stage detector: backbone, neck, proposals, RoI head."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn
from torchvision.ops import nms as upright_nms

from rs_backbones import TimmPyramid
from rs_bayes import sampling
from rs_boxes import (
    Detections,
    Objects,
    constant,
    image_index,
    nms,
    rows_per_image,
    to_xyxy,
)
from rs_detectors.crowding import CONFIDENT, PROPOSALS_PER_OBJECT, SURE, Tally
from rs_detectors.custom import CustomBackbone
from rs_detectors.posterior import PosteriorSampler
from rs_detectors.trunk import Trunk
from rs_heads import RPN, RoIHead

_ROOM = 5


class Detector(Trunk):
    """A two-stage detector for the images that `Trunk` describes.

    With several `passes`, the RoI head looks again at each likely box that it has refined. An
    image so crowded that `proposals` may have run out gets more: up to `max_proposals` in any
    case, and past that while they show more objects. `max_detections` drops only weak detections
    of such an image. `rs_detectors.crowding` has the rules.

    Any Bayesian layers take one draw for each training step, and find objects with their means.
    Inside a caller's `rs_bayes.sampling` block, they use its draw for both. A `sampler` adds each
    object's uncertainty. `upright` says that the heads' coders give upright boxes. A head that
    predicts its boxes' IoU adds the column `misfit`, which is 1 minus that IoU.
    """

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
        super().__init__(backbone, neck, upright, bands)
        self.rpn, self.head, self.sampler = rpn, head, sampler
        self.training_proposals, self.passes = training_proposals, passes
        self.proposals, self.max_proposals = proposals, max_proposals
        self.min_score, self.nms_iou, self.max_detections = min_score, nms_iou, max_detections

    def convolve(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Return the pyramid's levels and the RPN's outputs, then any maps that draws will need."""
        levels = self.neck(features).levels
        again = features if self.sampler and self.sampler.draw_neck else ()
        return [*levels, *self.rpn.score(levels), *again]

    def decode(self, maps: Sequence[Tensor], size: Sequence[int]) -> list[Detections]:
        """Return the detections in what `convolve` gave, for images of this height and width."""
        count = len(self.rpn.anchors.strides)
        levels, scored, features = maps[:count], maps[count : 3 * count], maps[3 * count :]
        found, counts = self._search_levels(levels, scored, size)
        columns = dict(found.columns)
        proposals = columns.pop("proposal").split(counts)
        columns |= self.sampler(features, levels, proposals, found) if self.sampler else {}
        return replace(found, columns=columns).split(counts)

    def candidates(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return a box (N, 5) and class scores (N, K) for each proposal in one image.

        There is room for five times the usual `proposals`, within `max_proposals`. The further ones
        score 0 unless the image is crowded, and so do the rows that a search would drop early.
        """
        levels, count = self.pyramid(image).levels, self.proposals
        most = max(min(_ROOM * count, self.max_proposals), count)
        boxes, logits, usual = self.rpn.propose_fixed(levels, count, most, upright_nms)
        likely = logits > -torch.inf
        for _ in range(self.passes):
            scores, boxes = self.head.refine(levels, [boxes])
            scores = scores * likely[:, None]
            likely = scores.amax(1) > self.min_score
        best = scores.amax(1) * usual
        confident = (best[upright_nms(to_xyxy(boxes), best, self.nms_iou)] > CONFIDENT).sum()
        is_crowded = (PROPOSALS_PER_OBJECT * confident > count) | ((logits > 0).sum() > count)
        return self._inside(boxes, image.shape[2:]), scores * (usual | is_crowded)[:, None]

    def losses(self, images: Tensor, targets: Sequence[Objects]) -> dict[str, Tensor]:
        """Return the weighted terms whose sum is the loss. Bayesian layers need their KL added.

        `targets` has each image's objects, on any device.
        """
        truth = self._truth(targets, images.device)
        with sampling(self, unless_held=True) if self.training else nullcontext():
            pyramid = self.pyramid(images)
            proposals = self.rpn.propose(pyramid.levels, self.training_proposals)
            losses = self.rpn.losses(pyramid.levels, truth, (images.shape[2], images.shape[3]))
            losses |= self.head.losses(pyramid.levels, proposals, truth)
            return losses | self._neck_losses(pyramid, truth)

    def _search_levels(
        self, levels: Sequence[Tensor], scored: Sequence[Tensor], size: Sequence[int]
    ) -> tuple[Detections, list[int]]:
        """Return the batch's detections as one list, and how many belong to each image.

        Images that turn out to be crowded are searched again, together, with more proposals.
        """
        wanted = dict.fromkeys(range(len(levels[0])), self.proposals)
        results, tallies = dict[int, Detections](), dict[int, Tally]()
        maps, level_count = (levels, scored), self.rpn.level_proposals
        while True:
            searched = self._detect(*maps, list(wanted.values()), level_count, size)
            images, wanted = list(wanted), {}
            for image, (found, tally) in zip(images, searched, strict=True):
                if image in tallies and not tallies[image].is_replaced_by(
                    tally, self.max_proposals
                ):
                    continue
                results[image] = found[: tally.detections_kept(self.max_detections)]
                tallies[image] = tally
                if count := tally.next_count(self.max_proposals, size[0] * size[1]):
                    wanted[image] = count
            if not wanted:
                return Detections.cat(list(results.values())), list(map(len, results.values()))
            maps, level_count = (_of_images(levels, wanted), _of_images(scored, wanted)), None

    def _detect(
        self,
        levels: Sequence[Tensor],
        scored: Sequence[Tensor],
        counts: list[int],
        level_count: int | None,
        size: Sequence[int],
    ) -> list[tuple[Detections, Tally]]:
        """Return each image's detections from that many proposals, and how full that left it.

        The column `proposal` holds the box that the head's last pass looked at.
        """
        offered = self.rpn.search(levels, counts, level_count, scored)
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
        boxes, image = self._inside(boxes[row], size), image[row]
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


def _of_images(maps: Sequence[Tensor], images: Collection[int]) -> Sequence[Tensor]:
    """Return these images' rows of each map."""
    if len(images) == len(maps[0]):
        return maps
    return [torch.cat([values[n : n + 1] for n in images]) for values in maps]
