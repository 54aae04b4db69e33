"""The feature pyramid network (FPN) of Lin et al. (2017), and the interface of every neck.

An FPN brings each of a backbone's maps to the same number of channels, adds each coarser map into
the next finer one, and smooths the sums. A level's *stride* is the side of one of its cells, in the
image's pixels.

Shapes: B images, Cᵢ channels in input map i, C channels in every level, H × W cells, which differ
from level to level, N boxes in an image.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

ConvClass = Callable[..., Any]
"""A class that takes `nn.Conv2d`'s arguments, and whose layers have a `weight` and a `bias`."""


class Pyramid(NamedTuple):
    """The output of a neck: its feature maps, and any foreground maps that it predicts.

    Attributes:

    - `levels`: one map (B, C, H, W) for each of the neck's `strides`, finest first.
    - `foreground`: logits (B, 1, H, W) that a cell lies on an object, by stride. A neck that
      predicts none gives `{}`.
    """

    levels: list[Tensor]
    foreground: dict[int, Tensor]


class FPN(nn.Module):
    """The standard feature pyramid network, and the base class of the other necks.

    It has a lateral 1×1 convolution on each input map, a top-down sum with nearest-neighbour
    upsampling, and a 3×3 output convolution on each sum.

    Arguments:

    - `in_channels`: the channels Cᵢ of each of the backbone's maps, finest first.
    - `channels`: the channels C of every output level.
    - `in_strides`: the stride of each of the backbone's maps. By default, four maps have 4, 8, 16
      and 32, fewer maps have the last of those, and further maps continue with 64, 128 and so on.
    - `extra_levels`: the number of coarser levels to add, each at twice the stride of the one
      before.
    - `extra_by`: how to make those. "subsample" takes every second cell of the last output, as in
      Oriented R-CNN. "conv" convolves the last input, as in RetinaNet.
    - `conv`: the class of the convolutions.

    Attributes:

    - `channels`: C. A detector sizes its heads by it.
    - `strides`: the stride of each output level, finest first, including the extra levels. A
      detector lays its anchors out by them.
    - `lateral` and `output`: the 1×1 and the 3×3 convolutions, one for each input map.
    - `extra`: the layers that make the extra levels, one for each.

    To write your own neck, subclass this one and override `forward`. It must return a `Pyramid`
    with one level of `channels` channels for each of `strides`. To change only one step, override
    `project` or `fuse`, which `forward` calls in turn. To add a term to the training loss, override
    `losses`. This neck puts a learned gate on every level:

    ```python
    from torch import nn
    from rs_necks import FPN, Pyramid

    class GatedFPN(FPN):
        def __init__(self, in_channels, in_strides):
            super().__init__(in_channels, channels=64, in_strides=in_strides)
            self.gate = nn.Conv2d(self.channels, 1, 1)

        def forward(self, features):
            levels = super().forward(features).levels
            return Pyramid([level * self.gate(level).sigmoid() for level in levels], {})
    ```
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 256,
        in_strides: Sequence[int] | None = None,
        extra_levels: int = 1,
        extra_by: Literal["subsample", "conv"] = "subsample",
        *,
        conv: ConvClass = nn.Conv2d,
    ) -> None:
        super().__init__()
        usual = [4 * 2**level for level in range(max(len(in_channels), 4))]
        in_strides = in_strides or usual[-len(in_channels) :]
        if len(in_strides) != len(in_channels):
            raise ValueError(
                f"in_strides is {list(in_strides)}, but it must have one stride for each of "
                f"in_channels, which is {list(in_channels)}."
            )
        if extra_by not in ("subsample", "conv"):
            raise ValueError(f"extra_by must be 'subsample' or 'conv', not {extra_by!r}.")
        self.channels = channels
        self.strides = (*in_strides, *(in_strides[-1] * 2 ** (n + 1) for n in range(extra_levels)))
        self.extra_by = extra_by
        self.lateral = nn.ModuleList(same_conv(conv, width, channels, 1) for width in in_channels)
        self.output = nn.ModuleList(same_conv(conv, channels, channels, 3) for _ in in_channels)
        self.extra = nn.ModuleList(
            same_conv(conv, channels if n else in_channels[-1], channels, 3, stride=2)
            if extra_by == "conv"
            else nn.MaxPool2d(1, stride=2)
            for n in range(extra_levels)
        )

    def forward(self, features: Sequence[Tensor]) -> Pyramid:
        """Return the pyramid of levels (B, C, H, W) for maps (B, Cᵢ, H, W), both finest first."""
        return Pyramid(self.fuse(self.project(features), features[-1]), {})

    def losses(
        self, pyramid: Pyramid, boxes: Sequence[Tensor], ignore: Sequence[Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Return the neck's loss terms by name. The plain FPN has none.

        Each term is a scalar that is already weighted, and a detector adds it to its training loss.

        Arguments:

        - `pyramid`: what `forward` returned for the batch.
        - `boxes`: each image's labelled boxes (N, 5), as `(cx, cy, w, h, angle)` in pixels and
          radians.
        - `ignore`: each image's flags (N,) for boxes that are neither object nor background, such
          as crowds.
        """
        return {}

    def project(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Return the lateral maps (B, C, H, W), one for each input map (B, Cᵢ, H, W)."""
        return [conv(feature) for conv, feature in zip(self.lateral, features, strict=True)]

    def fuse(self, laterals: Sequence[Tensor], last_input: Tensor) -> list[Tensor]:
        """Return all the output levels (B, C, H, W) for the lateral maps, both finest first.

        `last_input` is the backbone's coarsest map, which the extra levels start from if `extra_by`
        is "conv".
        """
        fused = [laterals[-1]]
        for lateral in reversed(laterals[:-1]):
            fused.insert(0, F.interpolate(fused[0], size=lateral.shape[-2:]).add_(lateral))
        levels = [conv(level) for conv, level in zip(self.output, fused, strict=True)]
        source = last_input if self.extra_by == "conv" else levels[-1]
        for shrink in self.extra:
            source = shrink(source)
            levels.append(source)
        return levels


def same_conv(
    conv: ConvClass, in_channels: int, channels: int, kernel: int, stride: int = 1
) -> nn.Module:
    """Return a convolution with "same" padding, Xavier-uniform weights and zero bias."""
    layer = conv(in_channels, channels, kernel, stride, padding=kernel // 2)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
