"""A crowd region is neither background in training nor a source of false detections."""

import torch

from rs_boxes import Detections, Objects, from_xyxy, hull_iou, to_corners
from rs_eval import Outcome, Outlines, outcomes
from rs_heads.matching import BACKGROUND, UNUSED, Matcher
from rs_imagery.cutting import Cut

LABELLED = from_xyxy(torch.tensor([[0.0, 0, 100, 100], [10, 10, 20, 20]]))
CROWD = torch.tensor([True, False])
TRUTH = Objects(LABELLED, torch.tensor([0, 0]), to_corners(LABELLED), CROWD, CROWD)
# The one labelled object, another inside the crowd, and one that is mostly outside.
BOXES = from_xyxy(torch.tensor([[10.0, 10, 20, 20], [50, 50, 60, 60], [98, 50, 108, 60]]))


def test_in_training():
    in_window = Cut(64, 64, 128).objects(TRUTH)
    assert Matcher(hull_iou, 0.5, 0.5)(BOXES, in_window).tolist() == [1, UNUSED, BACKGROUND]


def test_in_scoring():
    found = Detections(BOXES[[0, 1, 2, 1]], torch.ones(4), torch.tensor([0, 0, 0, 1]))
    at_half = outcomes(Outlines.of([found]), [TRUTH])[:, 0].tolist()
    assert at_half == [Outcome.HIT, Outcome.IGNORED, Outcome.FALSE, Outcome.FALSE]
