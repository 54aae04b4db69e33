from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from rs_boxes import Detections, from_corners, from_xyxy, paired_iou, to_corners, to_xyxy
from rs_engine.detection.inference.tta import EveryOrientation
from rs_engine.hardware import Hardware

TRUTH = torch.tensor([[70.0, 40, 60, 20, 0.5]])


@dataclass
class Outliner:
    """Boxes the bright pixels, always 3 px too far right. It may miss them in tall images."""

    upright: bool = False
    blind_if_tall: bool = False
    nms_iou: float = 0.1

    def search(self, images):
        return [self.found(image[0]) for image in images], [images]

    def found(self, image):
        points = image.nonzero().flip(1) + 0.5
        directions = torch.linspace(0, 6.28, 40)
        extremes = points[(points @ torch.stack([directions.cos(), directions.sin()])).argmax(0)]
        box = from_corners(extremes)[None]
        box = (from_xyxy(to_xyxy(box)) if self.upright else box) + torch.tensor([3, 0, 0, 0, 0])
        sides = {"width_std_px": box[:, 2], "height_std_px": box[:, 3]}
        found = Detections(box, torch.tensor([0.8]), torch.tensor([2]), sides)
        return found[:0] if self.blind_if_tall and image.shape[0] > image.shape[1] else found


def search(network):
    picture = Image.new("L", (200, 120))
    ImageDraw.Draw(picture).polygon((to_corners(TRUTH) - 0.5).flatten().tolist(), 255)
    images = torch.from_numpy(np.array(picture)).expand(2, 3, -1, -1)
    (first, second), maps = EveryOrientation(
        network, Hardware.choose("cpu"), network.search
    ).search(images)
    assert maps[0] is images
    torch.testing.assert_close(first.boxes, second.boxes)
    return first, network.search(images)[0][0]


@pytest.mark.parametrize("upright", [False, True])
def test_a_bias_in_one_direction_cancels(upright):
    fused, single = search(Outliner(upright))
    assert (fused.labels.tolist(), fused.scores.tolist()) == ([2], [pytest.approx(0.8)])
    torch.testing.assert_close(
        fused.boxes, single.boxes - torch.tensor([3, 0, 0, 0, 0]), atol=0.3, rtol=0
    )
    assert paired_iou(fused.boxes, from_xyxy(to_xyxy(TRUTH)) if upright else TRUTH) > 0.9
    assert (fused.boxes[0, 4] == 0) == upright


def test_an_orientation_that_misses_the_object_counts_as_0():
    assert search(Outliner(blind_if_tall=True))[0].scores.tolist() == [pytest.approx(0.4)]


def test_the_spreads_of_an_upright_box_follow_its_sides_through_a_quarter_turn():
    network = Outliner(upright=True)
    only_turned = type(
        "Turned",
        (Outliner,),
        {"found": lambda self, image: network.found(image)[: int(len(image) > 150)]},
    )
    fused, _ = search(only_turned(upright=True))
    torch.testing.assert_close(fused.columns["width_std_px"], fused.boxes[:, 2])


def test_an_empty_image_gives_no_detections():
    blind = Outliner(blind_if_tall=True)
    blind.found = lambda image: Detections(torch.zeros(0, 5), torch.zeros(0), torch.zeros(0).long())
    assert len(search(blind)[0]) == 0
