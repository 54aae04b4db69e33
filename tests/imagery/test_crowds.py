"""A crowd region is neither background in training nor a source of false detections."""

from pathlib import Path

import numpy as np
import torch

from bayes_rcnn.app import APP, PAPER
from rs_boxes import Detections, Objects, Targets, from_xyxy, hull_iou, to_corners
from rs_engine.detection.training.task import DetectionTask
from rs_engine.hardware import Hardware
from rs_eval import Outcome, Outlines, outcomes
from rs_heads.matching import BACKGROUND, UNUSED, Matcher
from rs_imagery import Raster, Scene

LABELLED = from_xyxy(torch.tensor([[0.0, 0, 100, 100], [10, 10, 20, 20]]))
CROWD = torch.tensor([True, False])
TRUTH = Objects(LABELLED, torch.tensor([0, 0]), to_corners(LABELLED), CROWD, CROWD)
# The one labelled object, another inside the crowd, and one that is mostly outside.
BOXES = from_xyxy(torch.tensor([[10.0, 10, 20, 20], [50, 50, 60, 60], [98, 50, 108, 60]]))


def test_in_training():
    assert Matcher(hull_iou, 0.5, 0.5)(BOXES, Targets.of([TRUTH])).tolist() == [
        [1, UNUSED, BACKGROUND]
    ]


def test_a_preset_that_learns_difficult_objects_does_not_learn_crowds():
    assert PAPER.data.learn_difficult
    model = APP.assemble(
        torch.nn.Identity(), APP.resolved(PAPER, {}), ("a",), Hardware.choose("cpu")
    )
    scenes = [(Scene("a", Path("a.png"), TRUTH), Raster.of(np.zeros((128, 128), np.uint8)))]
    _, objects = DetectionTask(model, scenes, scenes).samples[0]
    assert objects.ignore.tolist() == objects.crowds.tolist() == [True, False]


def test_in_scoring():
    found = Detections(BOXES[[0, 1, 2, 1]], torch.ones(4), torch.tensor([0, 0, 0, 1]))
    at_half = outcomes(Outlines.of([found]), [TRUTH])[:, 0].tolist()
    assert at_half == [Outcome.HIT, Outcome.IGNORED, Outcome.FALSE, Outcome.FALSE]
