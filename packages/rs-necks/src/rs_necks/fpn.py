"""The feature pyramid network of Lin et al. (2017)."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

ConvClass = Callable[..., Any]
"""Takes `nn.Conv2d`'s arguments; its layers have a `weight` and a `bias`."""


class Pyramid(NamedTuple):
    """A neck's result."""

    levels: list[Tensor]  # (B, C, H, W), finest first
    foreground: dict[int, Tensor]  # logits (B, 1, H, W) by stride, where the neck has any


class FPN(nn.Module):
    """Lateral 1×1 convolutions, a nearest-neighbour top-down sum, and 3×3 output convolutions.

    `in_strides` are those of the input maps. Unless given, up to four maps are the last of 4, 8,
    16 and 32, and further maps go on from there. `extra_levels` coarser levels follow, each at
    twice the stride. They subsample the last output, as in Oriented R-CNN, or with
    `extra_by="conv"` convolve the last input, as in RetinaNet.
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
            raise ValueError(f"{len(in_channels)} input maps cannot have strides {in_strides}")
        if extra_by not in ("subsample", "conv"):
            raise ValueError(f"extra_by is 'subsample' or 'conv', not {extra_by!r}")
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
        return Pyramid(self.fuse(self.project(features), features[-1]), {})

    def losses(
        self, pyramid: Pyramid, boxes: Sequence[Tensor], ignore: Sequence[Tensor] | None = None
    ) -> dict[str, Tensor]:
        """The neck's own weighted loss terms, given each image's true boxes (N, 5).

        `ignore` (N,) marks those that are neither object nor background, such as crowds.
        """
        return {}

    def project(self, features: Sequence[Tensor]) -> list[Tensor]:
        """The lateral maps."""
        return [conv(feature) for conv, feature in zip(self.lateral, features, strict=True)]

    def fuse(self, laterals: Sequence[Tensor], last_input: Tensor) -> list[Tensor]:
        """Every output level, from the lateral maps."""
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
    """A convolution padded to keep the size, with Xavier's weights and zero bias."""
    layer = conv(in_channels, channels, kernel, stride, padding=kernel // 2)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
