"""A custom neck gets the backbone's strides, however its constructor is written."""

from functools import partial

import pytest
from torch import nn

from rs_detectors.custom import custom_neck
from rs_necks import FPN

CHANNELS, STRIDES = (4, 4), (32, 64)


class Plain(nn.Module):
    def __init__(self, channels, strides):
        super().__init__()
        self.strides, self.lazy = strides, nn.LazyConv2d(4, 1)

    def forward(self, maps):
        return [self.lazy(level) for level in maps]


class Forwarding(Plain):
    def __init__(self, *arguments, **named):
        super().__init__(*arguments, **named)


class Narrow(FPN):
    def __init__(self, in_channels, **named):
        super().__init__(in_channels, 4, **named)


@pytest.mark.parametrize(
    "make",
    [
        Plain,
        Forwarding,
        FPN,
        Narrow,
        partial(FPN, channels=4),
        lambda c, s: Plain(c, s),
        lambda c, strides, /: Plain(c, strides),
        lambda c, width=4, featmap_strides=(8, 16): Plain(c, featmap_strides),
        lambda *arguments: Plain(*arguments),
    ],
)
def test_the_strides_arrive(make):
    neck, _, strides = custom_neck(make, CHANNELS, STRIDES)
    assert neck.strides[:2] == strides[:2] == STRIDES


def test_an_optional_width_keeps_its_default():
    assert custom_neck(lambda c, width=6: FPN(c, width), CHANNELS, STRIDES)[1] == 6
