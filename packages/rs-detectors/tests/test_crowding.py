"""Crowded images and broken weights, with a detector whose weights are set by hand.

Its RPN rates a cell of 4 px by its red, and its head rates a box by its green.
"""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from rs_detectors import (
    BackboneSettings,
    DetectorSettings,
    HeadSettings,
    NeckSettings,
    OutputSettings,
    RPNSettings,
    build_detector,
)

PITCH = 16


def dot_finder(proposals=2000, max_proposals=2000, level_proposals=None, **output):
    caps = {"proposals": proposals, "max_proposals": max_proposals}
    settings = DetectorSettings(
        BackboneSettings("test_resnet", pretrained=False, strides=(4,), frozen_stages=0),
        NeckSettings(3, extra_levels=0, fgfm_strides=(), aamha_strides=()),
        RPNSettings(anchor_scale=2, anchor_ratios=(1,), level_proposals=level_proposals, **caps),
        HeadSettings(pooled_size=2, width=1),
        OutputSettings(nms_iou=0.1, **output),
        boxes="upright",
    )
    detector = build_detector(settings, 1).eval().requires_grad_(False)
    detector.features = lambda images: [F.avg_pool2d(images / 255, 4)]
    detector.neck.lateral[0] = detector.neck.output[0] = nn.Identity()
    rpn, head = detector.rpn, detector.head
    for parameter in (*rpn.parameters(), *head.parameters()):
        parameter.zero_()
    nn.init.dirac_(rpn.hidden.weight)
    rpn.objectness.weight[0, 0], rpn.objectness.bias[0] = 10, -5
    head.first.weight[0, 1::3], head.second.weight[0] = 1, 1
    head.logits.weight[0], head.logits.bias[0] = 16, -6
    return detector


def dots(count, side=60):
    """Return an image of `side`² grid points, of which the first `count` hold a yellow dot."""
    places = (torch.arange(side**2) < count).view(side, side) * 255.0
    image = torch.zeros(1, 3, side, PITCH, side, PITCH)
    image[0, :2, :, 8:12, :, 8:12] = places[:, None, :, None]
    return image.flatten(4).flatten(2, 3)


def places(found, side=60):
    x, y = (found.boxes[found.scores > 0.5, :2] // PITCH).long().T
    return sorted((y * side + x).tolist())


def searches(detector):
    """Return a list that gets the number of proposals for each image of each search."""
    counts, search = [], detector.rpn.search
    detector.rpn.search = lambda *given: counts.append(given[1]) or search(*given)
    return counts


@pytest.mark.parametrize(
    "caps",
    [
        {},
        {"proposals": 100, "max_proposals": 500, "passes": 2},
        {"proposals": 50_000, "level_proposals": 1000, "max_detections": 50_000},
        {"proposals": 50_000, "max_detections": 100},
    ],
    ids=["paper", "proposals", "level", "detections"],
)
def test_no_cap_costs_a_crowd_its_objects(caps):
    assert places(dot_finder(**caps)(dots(2500, 50))[0], 50) == list(range(2500))


def test_faint_objects_are_found_behind_what_the_rpn_likes_better():
    image = dots(2500, 50)
    image[:, 1, PITCH : 45 * PITCH] = 0  # The head rejects these rows,
    image[:, 0, 45 * PITCH :] *= 0.6  # and the RPN ranks these after them.
    image[:, 0, :PITCH] *= 2
    assert places(dot_finder()(image)[0], 50) == [*range(50), *range(2250, 2500)]


def test_only_the_full_images_of_a_batch_are_searched_again():
    counts = searches(detector := dot_finder(200, 200))
    found = detector(torch.cat([dots(count, 30) for count in (5, 900, 0, 300)]))
    assert [places(image, 30) for image in found] == [list(range(n)) for n in (5, 900, 0, 300)]
    assert list(map(len, counts))[:2] == [4, 2]
    counts.clear()
    detector(dots(20, 30))
    assert counts == [[200]]


def test_a_search_that_shows_no_more_objects_changes_nothing():
    counts = searches(detector := dot_finder(200, 200, min_score=0))
    (found,) = detector(dots(100, 30))
    assert counts == [[200], [2000]]
    assert len(found) <= 200


@pytest.mark.parametrize(("bias", "expected"), [(-0.7, [100]), (9, [100, 1024])])
def test_a_model_that_sees_objects_anywhere_gets_bounded_work(bias, expected):
    """The first head guesses, as an untrained one of two classes does."""
    counts = searches(detector := dot_finder(100, 100))
    detector.rpn.objectness.bias[0], detector.head.logits.bias[0] = 9, bias
    detector(torch.rand(1, 3, 128, 128, generator=torch.Generator().manual_seed(0)))
    assert [count for (count,) in counts] == expected


def test_the_head_pools_a_few_thousand_boxes_of_an_image_at_a_time():
    torch.manual_seed(0)
    head, sizes = dot_finder().head, []
    levels, boxes = (
        [torch.rand(3, 3, 9, 9)],
        list((torch.rand(14_000, 5) * 30).split([9000, 0, 5000])),
    )
    expected = head.first(head.pooler(levels, boxes))
    pool = head.pooler
    head.pooler = lambda levels, boxes: sizes.append(max(map(len, boxes))) or pool(levels, boxes)
    assert_close(head.embed(levels, boxes), expected)
    assert max(sizes) < 5000


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("layer", ["rpn.objectness", "rpn.offsets", "head.logits", "head.offsets"])
def test_outputs_that_are_not_finite_are_an_error(layer, value):
    detector = dot_finder(20, 20, passes=2)
    detector.get_submodule(layer).bias[0] = value
    with pytest.raises(FloatingPointError):
        detector(dots(1, 4))


def test_one_cell_that_is_not_finite_is_an_error():
    image = dots(1, 4)
    image[0, 0, 50, 50] = torch.nan
    with pytest.raises(FloatingPointError):
        dot_finder(20, 20)(image)
