from dataclasses import replace

import pytest
import torch

from rs_boxes import ANY_CLASS, Objects, to_corners
from rs_detectors import (
    BackboneSettings,
    BayesSettings,
    BFPNSettings,
    DetectorSettings,
    HeadSettings,
    NeckSettings,
    OutputSettings,
    RPNSettings,
    build_detector,
)

TINY = DetectorSettings(
    BackboneSettings("resnet10t", pretrained=False),
    NeckSettings(channels=64, foreground_channels=8),
    RPNSettings(training_proposals=50, proposals=50),
    HeadSettings(width=32, samples=32),
)


@pytest.fixture
def detector():
    torch.manual_seed(0)
    return build_detector(TINY, classes=3)


def sample(count, size=(100, 130)):
    reach = torch.tensor([size[1], size[0], 12, 12, 3])
    boxes = torch.rand(count, 5) * reach + torch.tensor([0, 0, 16, 16, 0])
    objects = Objects.from_polygons(to_corners(boxes), torch.randint(3, (count,)))
    return torch.randint(256, (1, 3, *size), dtype=torch.uint8), [objects]


def test_plain_oriented_rcnn_has_mmrotates_parameter_count():
    plain = DetectorSettings(neck=NeckSettings(fgfm_strides=(), aamha_strides=()))
    detector = build_detector(plain, classes=15, fetch_weights=False)
    assert sum(parameter.numel() for parameter in detector.parameters()) == 41_365_098


def test_the_detection_loss_sends_no_gradient_into_the_foreground_head(detector):
    losses = detector.losses(*sample(5))
    del losses["foreground"]
    sum(losses.values()).backward()
    for name, parameter in detector.neck.named_parameters():
        assert (parameter.grad is None) == (".head." in name), name


@pytest.mark.parametrize("bayesian", [False, True])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=["float32", "bfloat16"])
def test_every_parameter_gets_a_gradient(dtype, bayesian):
    """torch 2.10 keeps a weight that was first cast under no_grad, and so loses its gradient."""
    torch.manual_seed(0)
    settings = (
        BayesSettings(TINY.backbone, BFPNSettings(64), TINY.rpn, TINY.head) if bayesian else TINY
    )
    detector = build_detector(settings, classes=3)
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        losses = detector.losses(*sample(5))
    sum(losses.values()).backward()
    learning = {name: p for name, p in detector.named_parameters() if p.requires_grad}
    assert [name for name, p in learning.items() if p.grad is None] == []
    assert all(p.grad.any() for name, p in learning.items() if name.startswith(("rpn", "head")))


def test_an_image_without_objects_trains_as_background(detector):
    losses = detector.losses(*sample(0))
    assert {name for name, loss in losses.items() if loss > 0} == {"rpn_class", "class"}
    sum(losses.values()).backward()
    assert all(p.grad.isfinite().all() for p in detector.parameters() if p.requires_grad)


@pytest.mark.parametrize("label", [0, ANY_CLASS])
def test_a_crowd_is_learned_neither_as_object_nor_as_background(detector, label):
    """It covers the window, and every anchor and proposal that reaches out of it."""
    region, flag = torch.tensor([[60.0, 50, 4000, 4000, 0]]), torch.tensor([True])
    crowd = Objects(region, torch.tensor([label]), to_corners(region), flag, flag)
    losses = detector.losses(sample(0)[0], [crowd])
    assert losses == dict.fromkeys(["rpn_class", "rpn_box", "class", "box", "foreground"], 0)
    sum(losses.values()).backward()
    assert not any(p.grad.any() for p in detector.parameters() if p.requires_grad)


@pytest.mark.parametrize(("strides", "fgfm"), [((8, 16, 32), ["8", "16"]), ((16, 32), ["16"])])
def test_the_default_neck_fits_a_backbone_of_fewer_maps(strides, fgfm):
    torch.manual_seed(0)
    detector = build_detector(replace(TINY, backbone=replace(TINY.backbone, strides=strides)), 3)
    assert list(detector.neck.fgfm) == fgfm
    assert 0 < detector.losses(*sample(5))["foreground"] < 100


def test_a_window_with_5000_objects_trains(detector):
    losses = detector.losses(*sample(5000, (1024, 1024)))
    sum(losses.values()).backward()
    assert all(0 < loss < 100 for loss in losses.values())


def test_losses_and_boxes_stay_float32_under_mixed_precision(detector):
    images, targets = sample(5)
    with torch.autocast("cpu", torch.bfloat16):
        losses = detector.losses(images, targets)
        (found,) = detector.eval()(images)
    assert {value.dtype for value in [*losses.values(), found.boxes, found.scores]} == {
        torch.float32
    }


@torch.no_grad()
def test_a_result_does_not_depend_on_the_batch(detector):
    first, second = sample(0)[0].double(), sample(0)[0].double()
    detector.eval()
    together = detector.pyramid(torch.cat([first, second]).float()).levels
    alone = detector.pyramid(second.float()).levels
    torch.testing.assert_close([level[1:] for level in together], alone, atol=1e-4, rtol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("passes", [1, 2])
def test_output_limits(passes):
    def detect(**output):
        settings = replace(TINY, output=OutputSettings(passes, **output))
        return build_detector(settings, 3).eval()(sample(0)[0])[0]

    found = detect(max_detections=4)
    assert len(found) == 4
    assert found.scores.tolist() == sorted(found.scores.tolist(), reverse=True)
    assert len(detect(min_score=0.99)) == 0


def test_the_foreground_map_has_the_images_size(detector):
    assert detector.foreground(sample(0)[0]).shape == (1, 100, 130)


@torch.no_grad()
def test_only_a_crowded_image_gets_more_proposals(detector):
    image = sample(0, (160, 160))[0]
    detector.eval().nms_iou = 0.9
    detector.head.logits.bias[0] = 20
    assert len(detector(image)[0]) > 1000
    detector.head.logits.bias[0] = 0
    assert len(detector(image)[0]) <= 50 * 3


@torch.no_grad()
def test_an_image_of_one_pixel():
    settings = replace(TINY, neck=NeckSettings(channels=32, fgfm_strides=(16, 32, 64)))
    (found,) = build_detector(settings, 3).eval()(torch.zeros(1, 3, 1, 1))
    assert found.boxes.isfinite().all()
