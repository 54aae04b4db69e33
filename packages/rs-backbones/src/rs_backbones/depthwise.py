"""Depthwise convolutions whose kernels learn several times faster on a CPU.

torch has no quick CPU gradient for a depthwise kernel wider than 3. That gradient is itself a
depthwise convolution, of the input by the output's gradient, and torch does those quickly.

Shapes: B images, C channels, H × W cells, K × K kernels.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SLOW_FROM = 5  # a kernel's side


class DepthwiseConv2d(nn.Conv2d):
    """An `nn.Conv2d` with one odd, square kernel for each channel, that keeps a map's size."""

    def forward(self, x: Tensor) -> Tensor:
        """Return the convolved map (B, C, H, W)."""
        if not (x.is_cpu and self.weight.requires_grad and torch.is_grad_enabled()):
            return super().forward(x)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        bias = None if self.bias is None else self.bias.to(dtype)
        return _Depthwise.apply(x.to(dtype), self.weight.to(dtype), bias)


def speed_up_depthwise(model: nn.Module) -> None:
    """Turn each wide depthwise convolution of `model` into a `DepthwiseConv2d`, in place."""
    for conv in model.modules():
        if type(conv) is nn.Conv2d and conv.groups == conv.in_channels == conv.out_channels:
            side = conv.kernel_size[0]
            shape = conv.kernel_size, conv.padding, conv.stride, conv.dilation, conv.padding_mode
            plain = (side, side), (side // 2, side // 2), (1, 1), (1, 1), "zeros"
            if side >= _SLOW_FROM and side % 2 and shape == plain:
                conv.__class__ = DepthwiseConv2d


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, kernels)
        return F.conv2d(x, kernels, bias, padding=kernels.shape[2] // 2, groups=len(kernels))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        x, kernels = ctx.saved_tensors
        (images, channels, height, width), reach = x.shape, kernels.shape[2] // 2
        of_x = of_bias = None
        if ctx.needs_input_grad[0]:
            of_x = F.conv2d(gradient, kernels.flip(2, 3), padding=reach, groups=channels)
        if ctx.needs_input_grad[2]:
            of_bias = gradient.sum((0, 2, 3))
        # The images become further channels of one map, each with its gradient as the kernel.
        joined = x.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
        by_image = F.conv2d(
            joined, gradient.reshape(-1, 1, height, width), padding=reach, groups=images * channels
        )
        return of_x, by_image.reshape(images, *kernels.shape).sum(0), of_bias
