"""Each fast path gives the same result as the plain computation."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torchvision.ops import batched_nms

from rs_boxes import hull_iou, to_xyxy
from rs_heads import RPN, AnchorGrid, BoxLoss, Matcher, MidpointCoder, Sampler
from rs_heads.layers import apply_wide


@pytest.mark.parametrize("rows", [0, 3, 300])
def test_a_wide_layer_is_a_linear_one(rows):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(40, 7), torch.randn(rows, 40, requires_grad=True)
    results = apply_wide(layer, x), layer(x)
    assert_close(*results)
    inputs = [x, *layer.parameters()]
    gradients = (torch.autograd.grad(y.square().sum(), inputs) for y in results)
    assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("nms_iou", [0.05, 0.8])
@pytest.mark.parametrize("level_proposals", [None, 200])
@torch.no_grad()
def test_proposals_are_the_best_survivors_of_all(nms_iou, level_proposals):
    torch.manual_seed(0)
    parts = MidpointCoder(), Matcher(hull_iou, 0.7, 0.3), Sampler(8, 0.5), BoxLoss()
    rpn = RPN(
        8, AnchorGrid([4, 8, 16], 4), *parts, nms_iou=nms_iou, level_proposals=level_proposals
    )
    levels = [torch.randn(2, 8, 32 >> n, 32 >> n) * 20 for n in range(3)]
    by_level = rpn.anchors(levels).split([3 * level[0, 0].numel() for level in levels])
    for image, (proposed, count) in enumerate(
        zip(rpn.propose(levels, [40, 15]), [40, 15], strict=True)
    ):
        rows = []
        for n, (level, anchors) in enumerate(zip(levels, by_level, strict=True)):
            logits, offsets = (output[image] for output in rpn(F.pad(level, (1, 1, 1, 1))))
            best = logits.argsort(descending=True)[: level_proposals or count]
            rows.append((rpn.coder.decode(anchors, offsets)[best], logits[best], best * 0 + n))
        boxes, scores, level = map(torch.cat, zip(*rows, strict=True))
        expected = boxes[batched_nms(to_xyxy(boxes), scores, level, nms_iou)[:count]]
        assert_close(proposed, expected, atol=1e-3, rtol=0)


def test_a_box_with_no_width_keeps_its_direction():
    line = MidpointCoder().decode(
        torch.tensor([[0, 0, 8, 6, 0.0]]), torch.tensor([[0, 0, 0, 0, 1, -1.0]])
    )
    assert_close(line, torch.tensor([[0, 0, 10, 0, torch.tensor(-6 / 8).atan()]]))
