from dataclasses import replace

import pytest
import torch

from rs_boxes import Detections, Objects, to_corners
from rs_detectors import (
    BackboneSettings,
    BayesDenseSettings,
    DenseOutputSettings,
    DenseSettings,
    DetectorSettings,
    OutputSettings,
    RPNSettings,
    build_detector,
    transfer_weights,
)
from rs_detectors.preset_parts import FAST_FGAA, SMALL_FGAA, SMALL_HEAD

BACKBONE = BackboneSettings("test_resnet", pretrained=False, strides=(8, 16, 32), frozen_stages=0)
PARTS = {"backbone": BACKBONE, "neck": FAST_FGAA, "output": DenseOutputSettings(min_score=0.011)}


def built(settings, classes=3):
    torch.manual_seed(0)
    return build_detector(settings, classes).eval()


def images(count=2):
    return torch.randint(256, (count, 3, 100, 130), generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("kind", [DenseSettings, BayesDenseSettings])
@pytest.mark.parametrize("boxes", ["oriented", "upright"])
def test_the_whole_head_learns_from_a_batch_with_an_empty_image(kind, boxes):
    detector = built(kind(**PARTS, boxes=boxes)).train()
    objects = Objects.from_polygons(
        to_corners(torch.tensor([[50, 40, 40, 12, 0.5]])), torch.tensor([1])
    )
    with torch.autocast("cpu", torch.bfloat16):
        losses = detector.losses(images(), [objects, objects[:0]])
    assert {name: loss.dtype for name, loss in losses.items()} == dict.fromkeys(
        ("class", "box", "foreground"), torch.float32
    )
    sum(losses.values()).backward()
    assert all(0 < weight.grad.abs().sum() < torch.inf for weight in detector.head.parameters())


@torch.no_grad()
def test_a_bayesian_result_has_uncertainty_and_does_not_depend_on_the_batch():
    detector = built(BayesDenseSettings(**PARTS))
    together, (alone,) = detector(images())[1], detector(images()[1:])
    assert len(alone) == len(together) > 10
    torch.testing.assert_close(together.boxes, alone.boxes, atol=1e-2, rtol=0)
    for name in ("epistemic", "aleatoric", "centre_std_px"):
        assert (alone.columns[name] > 0).all()
        torch.testing.assert_close(together.columns[name], alone.columns[name], rtol=0.01, atol=0)


@torch.no_grad()
@pytest.mark.parametrize("boxes", ["oriented", "upright"])
@pytest.mark.parametrize("proposals", [None, 60, 5000])
def test_nms_of_the_candidates_gives_the_detections(boxes, proposals):
    settings = DenseSettings(**PARTS, boxes=boxes)
    if proposals:  # The larger number is more than the RPN can fill.
        rpn = RPNSettings(proposals=proposals, max_proposals=proposals)
        parts = replace(BACKBONE, strides=(4, 8, 16, 32)), SMALL_FGAA, rpn, SMALL_HEAD
        settings = DetectorSettings(*parts, OutputSettings(2, 0.18, 0.3), boxes)
    detector = built(settings)
    (wanted,), (candidates, scores) = detector(images(1)), detector.candidates(images(1))
    offered = scores > detector.min_score
    rows, labels = (
        (offered if proposals else offered & (scores == scores.amax(1, True))).nonzero().T
    )
    found = Detections(candidates[rows], scores[rows, labels], labels).nms(detector.nms_iou)
    assert len(found) == len(wanted) > 5
    assert torch.cdist(found.boxes, wanted.boxes, p=torch.inf).amin(1).max() < 0.01


@torch.no_grad()
@pytest.mark.parametrize(("bias", "rows"), [(0, 60), (5, 300)])
def test_only_a_crowded_image_gets_further_candidates(bias, rows):
    parts = replace(BACKBONE, strides=(4, 8, 16, 32)), SMALL_FGAA, RPNSettings(proposals=60)
    detector = built(DetectorSettings(*parts, SMALL_HEAD))
    detector.rpn.objectness.bias.fill_(-5)
    detector.head.logits.bias[0] = bias
    assert detector.candidates(images(1))[1].any(1).sum() == rows


def test_fine_tuning_keeps_each_class_by_its_name():
    old, new = built(DenseSettings(**PARTS), 2), built(BayesDenseSettings(**PARTS))
    torch.nn.init.normal_(old.head.logits.weight)
    transfer_weights(new, ["new", "b", "a"], old.state_dict(), ["a", "b"], images())
    assert torch.equal(new.head.logits.weight[1:], old.head.logits.weight.flip(0))
