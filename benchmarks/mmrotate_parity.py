"""Checks that our plain-FPN detector computes what mmrotate's Oriented R-CNN does.

Both get the same seeded weights and the same input. Run it with mmrotate's own Python:

    benchmarks/install_mmrotate.sh
    .peers/mmrotate/bin/python benchmarks/mmrotate_parity.py
"""

import re
import sys
from pathlib import Path
from typing import Any

sys.path += [str(source) for source in Path(__file__).parents[1].glob("packages/*/src")]

import mmrotate
import torch
from mmdet.structures import DetDataSample
from mmengine import Config
from mmrotate.registry import MODELS
from mmrotate.utils import register_all_modules
from torch import Tensor, nn

from rs_boxes import to_corners
from rs_detectors import Detector, DetectorSettings, NeckSettings, build_detector

CONFIG = ".mim/configs/oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"
SIZE = (512, 640)
OUR_NAMES = {
    r"backbone\.": "backbone.body.",
    r"neck\.lateral_convs\.(\d)\.conv": r"neck.lateral.\1",
    r"neck\.fpn_convs\.(\d)\.conv": r"neck.output.\1",
    r"rpn_head\.rpn_conv": "rpn.hidden",
    r"rpn_head\.rpn_cls": "rpn.objectness",
    r"rpn_head\.rpn_reg": "rpn.offsets",
    r"roi_head\.bbox_head\.shared_fcs\.0": "head.first",
    r"roi_head\.bbox_head\.shared_fcs\.1": "head.second",
    r"roi_head\.bbox_head\.fc_cls": "head.logits",
    r"roi_head\.bbox_head\.fc_reg": "head.offsets",
}


def their_detector(pixels: Tensor) -> Any:
    """Random weights, scaled so that scores and boxes vary as a trained model's do."""
    register_all_modules()
    model = MODELS.build(Config.fromfile(Path(mmrotate.__file__).parent / CONFIG).model)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
            nn.init.uniform_(module.weight, 0.1, 0.5)
            nn.init.normal_(module.bias, std=0.1)
    model.backbone(pixels)  # Still in training mode, so this sets BatchNorm's statistics.
    nn.init.normal_(model.roi_head.bbox_head.fc_cls.weight, std=0.5)
    nn.init.normal_(model.roi_head.bbox_head.fc_reg.weight, std=0.05)
    return model.eval()


def our_detector(theirs: nn.Module) -> Detector:
    plain = DetectorSettings(neck=NeckSettings(fgfm_strides=(), aamha_strides=()))
    ours = build_detector(plain, classes=15, fetch_weights=False)
    weights = {"mean": ours.mean, "std": ours.std}
    for name, value in theirs.state_dict().items():
        for pattern, replacement in OUR_NAMES.items():
            name = re.sub(f"^{pattern}", replacement, name)
        weights[name] = value
    # They flatten a pooled box as (C, 7, 7), and we as (7, 7, C).
    first = weights["head.first.weight"]
    weights["head.first.weight"] = first.unflatten(1, (-1, 7, 7)).movedim(1, -1).flatten(1)
    ours.load_state_dict(weights)
    return ours.eval()


def unmatched(ours: Tensor, theirs: Tensor) -> float:
    """The share of boxes, on the worse side, with no twin whose corners are all within 0.05 px."""
    a, b = (to_corners(boxes).double() for boxes in (ours, theirs))
    gaps = [torch.cdist(a.roll(n, 1).flatten(1), b.flatten(1), p=torch.inf) for n in range(4)]
    far = torch.stack(gaps).amin(0) > 0.05
    return max(float(far.all(side).float().mean()) for side in (0, 1))


@torch.no_grad()
def main() -> int:
    torch.manual_seed(0)
    image = nn.functional.interpolate(torch.rand(1, 3, 32, 40), SIZE, mode="bicubic") * 200
    image = (image + 55 * torch.rand_like(image)).clamp(0, 255).to(torch.uint8)
    theirs = their_detector(image / 64 - 2)
    ours = our_detector(theirs)

    sample = DetDataSample(metainfo={"img_shape": SIZE, "ori_shape": SIZE, "scale_factor": (1, 1)})
    blue_first = {"inputs": [image[0].flip(0)], "data_samples": [sample]}
    their_levels = theirs.extract_feat(theirs.data_preprocessor(blue_first)["inputs"])
    found = theirs.rpn_head.predict(their_levels, [sample])
    their_proposals = found[0].bboxes.tensor
    rois = nn.functional.pad(their_proposals, (1, 0))
    their_scores = theirs.roi_head._bbox_forward(their_levels, rois)["cls_score"].softmax(1)
    their_result = theirs.roi_head.predict(their_levels, found, [sample])[0]

    levels = ours.pyramid(image).levels
    proposals = ours.rpn.propose(levels, ours.proposals)[0]
    scores = ours.head(levels, [their_proposals])[0].softmax(1)
    result = ours(image)[0]

    pairs = zip(levels, their_levels, strict=True)
    checks = [
        (
            "features, largest error over largest value",
            max((a - b).abs().max() / b.abs().max() for a, b in pairs),
            1e-4,
        ),
        (
            f"{len(proposals)} proposals, share unmatched",
            unmatched(proposals, their_proposals),
            0.005,
        ),
        ("class scores, largest error", (scores - their_scores).abs().max(), 1e-3),
        (
            f"{len(result)} detections, share unmatched",
            unmatched(result.boxes, their_result.bboxes),
            0.01,
        ),
    ]
    for name, value, limit in checks:
        print(f"{'ok' if value <= limit else 'FAILED':7}{name}: {value:.1e} (limit {limit:.0e})")
    return int(not all(value <= limit for _, value, limit in checks))


if __name__ == "__main__":
    sys.exit(main())
