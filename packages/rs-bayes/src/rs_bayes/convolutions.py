"""Convolutions and transposed convolutions with Gaussian weights.

Each class takes the arguments of its torch counterpart, then `prior_scale` and `sigma_start`, which
`BayesLayer` describes. The fan-in is the input channels of one group times the kernel's size.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_bayes.layers import PRIOR_SCALE, SIGMA_START, BayesLayer, Weights

Sides = int | tuple[int, ...]
"""A size in cells: one number for all the spatial axes, or one for each."""


class _Convolution(BayesLayer):
    """The base of all six convolutions. `plain_kind` is the torch class that a subclass mirrors."""

    weight_name = "kernel"
    plain_kind: ClassVar[Any]

    def __init__(self, plain: Any, prior_scale: float, sigma_start: float) -> None:
        fan_in = plain.in_channels // plain.groups * math.prod(plain.kernel_size)
        super().__init__(plain, prior_scale, sigma_start, fan_in)
        self.in_channels, self.out_channels = plain.in_channels, plain.out_channels
        self.kernel_size, self.stride, self.groups = plain.kernel_size, plain.stride, plain.groups
        self.padding, self.padding_mode = plain.padding, plain.padding_mode
        self.dilation = plain.dilation

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {self.kernel_size}, stride={self.stride}"


class _Conv(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sides,
        stride: Sides = 1,
        padding: Sides | str = 0,
        dilation: Sides = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Any = "zeros",
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        prior_scale: float = PRIOR_SCALE,
        sigma_start: float = SIGMA_START,
    ) -> None:
        geometry = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        plain = self.plain_kind(*geometry, bias, padding_mode, device, dtype)
        super().__init__(plain, prior_scale, sigma_start)

    def compute(self, x: Tensor, weights: Weights) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            x, padding = F.pad(x, self._margins(), self.padding_mode), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[len(self.kernel_size) - 1]
        return convolve(x, *weights, self.stride, padding, self.dilation, self.groups)

    def _margins(self) -> list[int]:
        """Return the padding before and after each axis, last axis first, as `F.pad` takes it."""
        if isinstance(self.padding, str):
            sides = zip(self.kernel_size, self.dilation, strict=True)
            totals = [(size - 1) * step * (self.padding == "same") for size, step in sides]
        else:
            totals = [2 * margin for margin in self.padding]
        return [margin for total in totals[::-1] for margin in (total // 2, total - total // 2)]


class _ConvTranspose(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sides,
        stride: Sides = 1,
        padding: Sides = 0,
        output_padding: Sides = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sides = 1,
        padding_mode: Any = "zeros",
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        prior_scale: float = PRIOR_SCALE,
        sigma_start: float = SIGMA_START,
    ) -> None:
        geometry = in_channels, out_channels, kernel_size, stride, padding, output_padding, groups
        plain = self.plain_kind(*geometry, bias, dilation, padding_mode, device, dtype)
        super().__init__(plain, prior_scale, sigma_start)
        self.output_padding = plain.output_padding

    def forward(self, x: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """Return the layer's output. As in torch, `output_size` overrides `output_padding`."""
        if output_size is None:
            return super().forward(x)
        return self._convolve(x, self._weights_for_call(), self._padding_for(x, output_size))

    def compute(self, x: Tensor, weights: Weights) -> Tensor:
        return self._convolve(x, weights, self.output_padding)

    def _convolve(self, x: Tensor, weights: Weights, output_padding: Sequence[int]) -> Tensor:
        functions = F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d
        geometry = self.stride, self.padding, output_padding, self.groups, self.dilation
        return functions[len(self.kernel_size) - 1](x, *weights, *geometry)

    def _padding_for(self, x: Tensor, output_size: Sequence[int]) -> list[int]:
        """Return the output padding that gives an output of `output_size` for the input `x`."""
        axes = len(self.kernel_size)
        sizes = x.shape[-axes:], output_size[-axes:], self.kernel_size
        return [
            wanted - ((given - 1) * stride - 2 * padding + dilation * (kernel - 1) + 1)
            for given, wanted, kernel, stride, padding, dilation in zip(
                *sizes, self.stride, self.padding, self.dilation, strict=True
            )
        ]


class BayesConv1d(_Conv):
    """An `nn.Conv1d` with Gaussian weights. `BayesLayer` describes its prior and its modes."""

    plain_kind = nn.Conv1d


class BayesConv2d(_Conv):
    """An `nn.Conv2d` with Gaussian weights. `BayesLayer` describes its prior and its modes."""

    plain_kind = nn.Conv2d


class BayesConv3d(_Conv):
    """An `nn.Conv3d` with Gaussian weights. `BayesLayer` describes its prior and its modes."""

    plain_kind = nn.Conv3d


class BayesConvTranspose1d(_ConvTranspose):
    """An `nn.ConvTranspose1d` with Gaussian weights, which behave as `BayesLayer` describes."""

    plain_kind = nn.ConvTranspose1d


class BayesConvTranspose2d(_ConvTranspose):
    """An `nn.ConvTranspose2d` with Gaussian weights, which behave as `BayesLayer` describes."""

    plain_kind = nn.ConvTranspose2d


class BayesConvTranspose3d(_ConvTranspose):
    """An `nn.ConvTranspose3d` with Gaussian weights, which behave as `BayesLayer` describes."""

    plain_kind = nn.ConvTranspose3d


CONVOLUTIONS: tuple[type[_Convolution], ...] = (
    BayesConv1d,
    BayesConv2d,
    BayesConv3d,
    BayesConvTranspose1d,
    BayesConvTranspose2d,
    BayesConvTranspose3d,
)
