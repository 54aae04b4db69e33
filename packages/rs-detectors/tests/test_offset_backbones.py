from dataclasses import replace

import pytest
import torch

from rs_detectors import DetectorSettings, build_detector


def test_offset_maps_are_refused_in_a_new_model_and_kept_in_a_stored_one():
    usual = DetectorSettings()
    backbone = replace(usual.backbone, name="inception_v3", pretrained=False)
    settings = replace(usual, backbone=backbone)
    with pytest.raises(ValueError, match="offset"):
        build_detector(settings, 2)
    with pytest.warns(UserWarning, match="offset"):
        stored = build_detector(settings, 2, fetch_weights=False).backbone.eval()
    images = torch.randn(1, 3, 96, 96)
    torch.testing.assert_close(stored(images), stored.body(images)[1:], rtol=0, atol=0)
