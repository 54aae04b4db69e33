"""`operators.py CONFIG OUT` compares each part of our detector with that of mmrotate 1.x.

Both get the same weights and inputs. The JSON file OUT gets each check's name, error and limit.
"""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.structures import InstanceData
from mmrotate.registry import MODELS
from mmrotate.structures import RotatedBoxes
from mmrotate.utils import register_all_modules
from torch import Tensor, nn

from rs_boxes import Objects, Targets, paired_iou, regularize, roi_align, to_corners, to_xyxy
from rs_detectors import Detector
from rs_detectors.mmrotate import import_checkpoint
from rs_heads import Sampler

SIZE = (320, 384)
EVERY = 1_000_000  # Samplers that take every candidate make the losses deterministic.

Check = tuple[str, Any, float]
"""The name of what was compared, the error, and the largest error that passes."""


def detectors(config_file: str, pixels: Tensor) -> tuple[Any, Detector]:
    """Return both detectors, with random weights whose outputs vary as a trained model's do."""
    register_all_modules()
    config = Config.fromfile(config_file)
    config.model.train_cfg.rpn.sampler.num = config.model.train_cfg.rcnn.sampler.num = EVERY
    theirs = MODELS.build(config.model)
    for module in theirs.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
            nn.init.uniform_(module.weight, 0.1, 0.5)
            nn.init.normal_(module.bias, std=0.1)
    with torch.no_grad():
        theirs.backbone(pixels)  # Still in training mode, so this sets BatchNorm's statistics.
    # Equal scores go through NMS in any order. So none may round to 1, and a box that pools only
    # zeros must be background.
    nn.init.normal_(theirs.roi_head.bbox_head.fc_cls.weight, std=0.1)
    nn.init.constant_(theirs.roi_head.bbox_head.fc_cls.bias[-1:], 10)
    # Most anchors and boxes must be background too, since only we search a full window further.
    nn.init.constant_(theirs.rpn_head.rpn_cls.bias, -4)
    nn.init.normal_(theirs.roi_head.bbox_head.fc_reg.weight, std=0.05)
    with TemporaryDirectory() as folder:
        torch.save(theirs.state_dict(), path := Path(folder, "weights.pth"))
        ours = import_checkpoint(path, config.pretty_text, list("abcdefghijklmno")).detector
    ours.rpn.sampler = ours.head.sampler = Sampler(EVERY, 0.5)
    return theirs.eval(), ours


def random_boxes(count: int, longest: float = 150) -> Tensor:
    """Return boxes (count, 5) at any position and angle, with sides of 8 to 8 + `longest` px."""
    spans = torch.tensor([*SIZE[::-1], longest, longest, math.pi])
    return regularize(torch.rand(count, 5) * spans + torch.tensor([0, 0, 8, 8, 0]))


def relative(ours: Tensor, theirs: Tensor) -> Tensor:
    """Return the largest difference, as a share of mmrotate's largest value."""
    return (ours - theirs).abs().max() / theirs.abs().max()


def corner_gaps(a: Tensor, b: Tensor) -> Tensor:
    """Return the largest difference in pixels between two boxes' corners, in their best order."""
    a, b = to_corners(a), to_corners(b)
    return torch.stack([(a.roll(n, -2) - b).abs().amax((-2, -1)) for n in range(4)]).amin(0)


def unmatched(ours: Tensor, theirs: Tensor) -> float:
    """Return the larger share of either side's boxes that match none within 0.05 px."""
    far = corner_gaps(ours[:, None], theirs) > 0.05
    return max(float(far.all(side).float().mean()) for side in (0, 1))


def coders(theirs: Any, ours: Detector) -> Iterator[Check]:
    """Yield the checks of encoding and decoding boxes, in the RPN and in the RoI head."""
    boxes, references = random_boxes(20_000), random_boxes(20_000)
    boxes[:1000, 4] = 0
    anchors = references * torch.tensor([1, 1, 1, 1, 0])
    rpn_coder, head_coder = theirs.rpn_head.bbox_coder, theirs.roi_head.bbox_head.bbox_coder
    for name, coder, our_coder, given, start in (
        ("midpoint", rpn_coder, ours.rpn.coder, to_xyxy(anchors), anchors),
        ("rotated", head_coder, ours.head.coder, RotatedBoxes(references), references),
    ):
        expected = coder.encode(given, RotatedBoxes(boxes))
        # mmrotate encodes a few nearly upright boxes as lines, so those are left out.
        sound = paired_iou(coder.decode(given, expected).tensor, boxes) > 0.5
        errors = (our_coder.encode(start, boxes) - expected).abs()[sound]
        yield f"{name} encoder, {int(sound.sum()):,} of {len(boxes):,} boxes", errors.max(), 1e-3
        yield f"{name} encoder, share left out", 1 - sound.float().mean(), 0.005
        offsets = torch.randn_like(expected) * 0.5
        gaps = corner_gaps(our_coder.decode(start, offsets), coder.decode(given, offsets).tensor)
        yield f"{name} decoder, px", gaps.max(), 0.01


def pooling(theirs: Any) -> Iterator[Check]:
    """Yield the checks of RoIAlign and its gradient."""
    strides, boxes = (4, 8, 16, 32), random_boxes(100, longest=700)
    levels = [torch.randn(1, 256, *(n // s for n in SIZE), requires_grad=True) for s in strides]
    pooled = roi_align(levels, [boxes], strides)
    expected = theirs.roi_head.bbox_roi_extractor(levels, nn.functional.pad(boxes, (1, 0)))
    yield "RoIAlign", relative(pooled, expected), 1e-4
    weights = torch.randn_like(expected)
    gradients = (torch.autograd.grad(result, levels, weights) for result in (pooled, expected))
    yield "RoIAlign's gradient", max(map(relative, *gradients)), 1e-4


def losses(theirs: Any, ours: Detector, levels: list[Tensor]) -> Iterator[Check]:
    """Yield the checks of the four losses, on the same pyramid levels and proposals."""
    boxes, labels = random_boxes(12), torch.randint(15, (12,))
    objects = Objects(boxes, labels, to_corners(boxes), torch.zeros(12, dtype=torch.bool))
    near = regularize(boxes.repeat(10, 1) + torch.randn(120, 5) * torch.tensor([6, 6, 1, 1, 0.2]))
    proposals = torch.cat([near, random_boxes(80)])

    def samples(labels: Tensor) -> list[Any]:
        truth = InstanceData(bboxes=RotatedBoxes(boxes), labels=labels)
        return [DetDataSample(metainfo={"img_shape": SIZE, "pad_shape": SIZE}, gt_instances=truth)]

    first = theirs.rpn_head.loss(levels, samples(labels * 0))
    found = [InstanceData(bboxes=RotatedBoxes(proposals))]
    second = theirs.roi_head.loss(levels, found, samples(labels))
    expected = {
        "rpn_class": sum(first["loss_rpn_cls"]),
        "rpn_box": sum(first["loss_rpn_bbox"]),
        "class": second["loss_cls"],
        "box": second["loss_bbox"],
    }
    targets = Targets.of([objects])
    values = ours.rpn.losses(levels, targets, SIZE) | ours.head.losses(levels, [proposals], targets)
    for name, value in expected.items():
        yield f"{name} loss, {float(value):.3g}", relative(values[name], value), 1e-4


@torch.no_grad()
def stages(theirs: Any, ours: Detector, image: Tensor) -> Iterator[Check]:
    """Yield the checks of a prediction from features to detections, and then of the losses."""
    sample = DetDataSample(metainfo={"img_shape": SIZE, "ori_shape": SIZE, "scale_factor": (1, 1)})
    bgr = {"inputs": [image[0].flip(0)], "data_samples": [sample]}
    their_levels = theirs.extract_feat(theirs.data_preprocessor(bgr)["inputs"])
    levels = ours.pyramid(image).levels
    yield "features", max(map(relative, levels, their_levels)), 1e-4

    found = theirs.rpn_head.predict(their_levels, [sample])
    expected, proposals = found[0].bboxes.tensor, ours.rpn.propose(levels, ours.proposals)[0]
    yield f"{len(proposals)} proposals, share unmatched", unmatched(proposals, expected), 0.005

    logits = theirs.roi_head._bbox_forward(their_levels, nn.functional.pad(expected, (1, 0)))
    scores = ours.head(levels, [expected])[0].softmax(1)
    yield "class scores", (scores - logits["cls_score"].softmax(1)).abs().max(), 1e-3

    result, expected = ours(image)[0], theirs.roi_head.predict(their_levels, found, [sample])[0]
    share = unmatched(result.boxes, expected.bboxes)
    yield f"{len(result)} detections, share unmatched", share, 0.01
    yield from losses(theirs, ours, list(their_levels))


if __name__ == "__main__":
    config_file, out = sys.argv[1:]
    torch.manual_seed(0)
    image = nn.functional.interpolate(torch.rand(1, 3, 20, 24), SIZE, mode="bicubic") * 200
    image = (image + 55 * torch.rand_like(image)).clamp(0, 255).to(torch.uint8)
    theirs, ours = detectors(config_file, image / 64 - 2)
    checks = [*coders(theirs, ours), *pooling(theirs), *stages(theirs, ours, image)]
    rows = [{"name": name, "error": float(error), "limit": limit} for name, error, limit in checks]
    Path(out).write_text(json.dumps(rows))
