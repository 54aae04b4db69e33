"""Backbones whose maps do not lie on the grid of their strides."""

import pytest
import torch

from rs_backbones import TimmPyramid


@pytest.mark.parametrize("name", ["inception_v3", "legacy_xception", "mobilevitv2_050"])
def test_offset_maps_are_refused(name):
    with pytest.raises(ValueError, match=f"{name} gives maps that are offset"):
        TimmPyramid(name, pretrained=False)


@pytest.mark.filterwarnings("error:.*offset")
@pytest.mark.parametrize("strides", [(4, 8, 16, 32), (8, 16, 32, 64)])
@pytest.mark.parametrize("name", ["tf_mobilenetv3_small_075", "crossvit_9_240", "test_vit"])
def test_uneven_padding_and_resampled_maps_are_not_refused(name, strides):
    maps = TimmPyramid(name, strides, pretrained=False)(torch.zeros(1, 3, 64, 128))
    assert [m.shape[2:] for m in maps] == [(64 // s, 128 // s) for s in strides]
