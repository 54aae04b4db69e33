import copy

import pytest
import torch
from torch import nn

from rs_backbones import TimmPyramid
from rs_backbones.depthwise import DepthwiseConv2d, speed_up_depthwise


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("side", "size", "bias"), [(7, (9, 14), True), (5, (2, 1), False)])
def test_values_and_gradients_are_those_of_torch(side, size, bias, layout):
    torch.manual_seed(0)
    plain = nn.Conv2d(6, 6, side, padding=side // 2, groups=6, bias=bias).double()
    speed_up_depthwise(quick := copy.deepcopy(plain))
    assert type(quick) is DepthwiseConv2d
    x = torch.randn(3, 6, *size).double().contiguous(memory_format=layout).requires_grad_()
    weights = torch.randn_like(x)
    ours, theirs = (
        [y := conv(x), *torch.autograd.grad(y, [x, *conv.parameters()], weights)]
        for conv in (quick, plain)
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    "change",
    [{"stride": 2}, {"dilation": 2}, {"padding": 0}, {"groups": 2}, {"padding_mode": "reflect"}],
)
def test_other_convolutions_are_left_alone(change):
    speed_up_depthwise(conv := nn.Conv2d(4, 4, 5, **{"padding": 2, "groups": 4} | change))
    assert type(conv) is nn.Conv2d


def test_normalised_maps_have_mean_0_and_variance_1_in_each_cell():
    torch.manual_seed(0)
    backbone, images = TimmPyramid("mrenet_tiny", pretrained=False), torch.randn(1, 3, 64, 64)
    raw, backbone.normalise = backbone.eval()(images), True
    for before, after in zip(raw, backbone(images), strict=True):
        spread, mean = torch.std_mean(before, 1, correction=0, keepdim=True)
        torch.testing.assert_close(after, (before - mean) / spread, atol=1e-3, rtol=0)
