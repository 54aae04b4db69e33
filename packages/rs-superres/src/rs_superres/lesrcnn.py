"""Bayesian LESRCNN with CSAM (Bayes R-CNN §5, Eq. 22–24), after Tian et al.'s LESRCNN (2020).

The network extracts features at the input's size, enlarges them by a sub-pixel convolution
(Eq. 23), and refines them into a correction (Eq. 24) that is added to the bicubic enlargement.

Shapes: B images of H × W pixels, enlarged s times, C feature channels. Pixel values run from 0 to
1.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_backbones import CSAM
from rs_bayes import BayesConv2d, DrawBank, bayes_layers

SCALES = (2, 3, 4)
"""The factors by which the network can enlarge."""
DRAWS = 8
"""The default number of draws of the weights for a spread."""
_PAIRS, _REFINEMENTS = 8, 5
_CSAM_REACH = 4
_MID_GREY = 128 / 255  # With this subtracted, 8-bit pixels are exact in bfloat16.

Conv = Callable[..., nn.Conv2d | BayesConv2d]
"""A function or class that makes a convolution from the arguments of `nn.Conv2d`."""


class IEEB(nn.Module):
    """The information extraction and enhancement block: LESRCNN's first 17 layers, then CSAM."""

    def __init__(self, channels: int, csam: bool, conv: Conv) -> None:
        super().__init__()
        self.first = conv(3, channels, 3, padding=1, bias=False)
        self.pairs = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(),
                conv(channels, channels, 3, padding=1, bias=False),
                nn.ReLU(inplace=True),
                conv(channels, channels, 1, bias=False),
            )
            for _ in range(_PAIRS)
        )
        self.attention = CSAM(channels, reach=_CSAM_REACH) if csam else nn.Identity()

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features O₁ and O₁₇ (B, C, H, W) of layers 1 and 17, for `x` (B, 3, H, W)."""
        first = total = self.first(x)
        for pair in self.pairs:
            total = total + pair(total)
        return first.relu(), self.attention(total.relu())


class LESRCNN(nn.Module):
    """A network that enlarges RGB images by adding learned detail to their bicubic enlargement.

    Training mode draws the weights, and evaluation mode uses their means. With `bayesian` and
    `csam` off, it is the plain LESRCNN, the baseline of the paper's Table 6.

    Arguments:

    - `scale`: the factor s, which is 2, 3 or 4.
    - `channels`: the width C of the hidden layers.
    - `bayesian`: whether the convolutions have Gaussian weights.
    - `csam`: whether the attention module CSAM follows the 17th layer.
    - `prior_scale` and `sigma_start`: as in `rs_bayes.BayesLayer`.

    Attributes:

    - `scale`: the factor s.
    - `reach`: the distance, in input pixels, beyond which an input cannot affect an output. Windows
      that are computed with this margin join without seams.
    """

    def __init__(
        self,
        scale: int = 2,
        channels: int = 64,
        bayesian: bool = True,
        csam: bool = True,
        prior_scale: float = 1,
        sigma_start: float = 0.01,
    ) -> None:
        super().__init__()
        if scale not in SCALES:
            raise ValueError(f"The scale must be 2, 3 or 4, not {scale}.")
        self.scale = scale
        self.reach = 1 + _PAIRS + _CSAM_REACH * csam + 1 + math.ceil(_REFINEMENTS / scale)
        gaussian = partial(BayesConv2d, prior_scale=prior_scale, sigma_start=sigma_start)
        conv: Conv = gaussian if bayesian else nn.Conv2d
        self.ieeb = IEEB(channels, csam, conv)
        self.sub_pixel = conv(channels, channels * scale**2, 3, padding=1)
        self.irb = nn.Sequential()
        for _ in range(_REFINEMENTS - 1):
            self.irb.append(conv(channels, channels, 3, padding=1, bias=False))
            self.irb.append(nn.ReLU(inplace=True))
        self.irb.append(last := conv(channels, 3, 3, padding=1, bias=False))
        nn.init.zeros_(last.weight)  # So an untrained network gives the bicubic enlargement.

    def forward(self, images: Tensor) -> Tensor:
        """Return the enlargement (B, 3, sH, sW) of images (B, 3, H, W) with values from 0 to 1."""
        o1, o17 = self.ieeb(images - _MID_GREY)
        # Eq. 23. The sub-pixel layer is shared and linear, so it runs once, on the sum.
        o_rb = F.pixel_shuffle(self.sub_pixel(o1 + o17).relu_(), self.scale)
        return bicubic(images, self.scale) + self.irb(o_rb)  # Eq. 24, 22

    @torch.no_grad()
    def spread(self, images: Tensor, draws: int = DRAWS, seed: int = 0) -> Tensor:
        """Return each output value's standard deviation (B, 3, sH, sW) over draws of the weights.

        The same `seed` gives the same draws. It runs the network once for each draw.
        """
        if not bayes_layers(self) or draws < 2:
            raise ValueError("A spread needs a Bayesian network and at least two draws.")
        mean = squares = images.new_zeros(())
        for count, draw in enumerate(DrawBank(self, draws, seed), 1):
            with draw:
                deviation = self(images) - mean
            mean = mean + deviation / count
            squares = squares + deviation.square() * (1 - 1 / count)
        return (squares / (draws - 1)).sqrt()


def bicubic(images: Tensor, scale: int) -> Tensor:
    """Return the bicubic enlargement (B, C, sH, sW) of images (B, C, H, W), where s is `scale`.

    It uses the kernel of MATLAB and Pillow, as published results do. In torch, `antialias` selects
    that kernel.
    """
    return F.interpolate(images, scale_factor=scale, mode="bicubic", antialias=True)
