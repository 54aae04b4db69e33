"""Fast paths must not go around a layer that `rs_bayes` has replaced."""

import pytest
import torch

from rs_bayes import bayes_layers, to_bayesian
from rs_bayes.bayesian_torch import to_bayesian_torch
from rs_boxes import Objects, Targets, to_corners
from rs_detectors import (
    BackboneSettings,
    DetectorSettings,
    HeadSettings,
    NeckSettings,
    build_detector,
)


def test_every_layer_of_a_converted_detector_is_drawn():
    torch.manual_seed(0)
    backbone = BackboneSettings("test_resnet", pretrained=False)
    settings = DetectorSettings(backbone, NeckSettings(32), head=HeadSettings(width=16))
    detector, image = build_detector(settings, 2), torch.rand(1, 3, 96, 96) * 255
    with pytest.warns(match=r"stay plain: aamha \(AAMHA\)\.$"):  # its orientation vectors
        detector.neck = to_bayesian(detector.neck)
    detector.rpn, detector.head = to_bayesian(detector.rpn), to_bayesian(detector.head)
    assert detector.head.first in bayes_layers(detector)

    levels = detector.pyramid(image).levels
    boxes = torch.tensor([[40, 40, 30, 20, 0.3]])
    objects = Objects.from_polygons(to_corners(boxes), torch.tensor([0]))
    sum(
        detector.head.losses(
            levels, detector.rpn.propose(levels, 500), Targets.of([objects])
        ).values()
    ).backward()
    assert detector.neck.fgfm["4"].generator[0].rho_kernel.grad.abs().max() > 0
    assert detector.head.first.rho_weight.grad.abs().max() > 0
    with torch.no_grad():
        assert len(to_bayesian_torch(detector).eval()(image)[0]) > 0
