"""Bayesian LESRCNN with CSAM (Bayes R-CNN §5, Eq. 22–24), after Tian et al.'s LESRCNN (2020).

Shapes: B images of H × W pixels, enlarged s times. Pixel values run from 0 to 1.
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
DRAWS = 8
_PAIRS, _REFINEMENTS = 8, 5
_CSAM_REACH = 4
_MID_GREY = 128 / 255  # Less this, 8-bit pixels are exact in bfloat16.

Conv = Callable[..., nn.Conv2d | BayesConv2d]


class IEEB(nn.Module):
    """The 17 layers that extract features. Returns O₁ and O₁₇, each (B, C, H, W)."""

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
        first = total = self.first(x)
        for pair in self.pairs:
            total = total + pair(total)
        return first.relu(), self.attention(total.relu())


class LESRCNN(nn.Module):
    """Enlarges images (B, 3, H, W) to (B, 3, sH, sW), by learning what bicubic leaves out.

    With `bayesian` and `csam` off it is the plain LESRCNN, Table 6's baseline. Evaluation mode
    uses the posterior's means. No output depends on an input more than `reach` pixels away, so
    windows with that margin join exactly.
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
            raise ValueError(f"scale must be 2, 3 or 4, not {scale}")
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
        nn.init.zeros_(last.weight)  # An untrained network is bicubic.

    def forward(self, images: Tensor) -> Tensor:
        o1, o17 = self.ieeb(images - _MID_GREY)
        # Eq. 23. S is shared and linear, so one call on the sum does the work of two.
        o_rb = F.pixel_shuffle(self.sub_pixel(o1 + o17).relu_(), self.scale)
        return bicubic(images, self.scale) + self.irb(o_rb)  # Eq. 24, 22

    @torch.no_grad()
    def spread(self, images: Tensor, draws: int = DRAWS, seed: int = 0) -> Tensor:
        """The output's standard deviation (B, 3, sH, sW) over seeded draws of the weights."""
        if not bayes_layers(self) or draws < 2:
            raise ValueError("a spread needs a Bayesian network and at least two draws")
        mean = squares = images.new_zeros(())
        for count, draw in enumerate(DrawBank(self, draws, seed), 1):
            with draw:
                deviation = self(images) - mean
            mean = mean + deviation / count
            squares = squares + deviation.square() * (1 - 1 / count)
        return (squares / (draws - 1)).sqrt()


def bicubic(images: Tensor, scale: int) -> Tensor:
    """`antialias` picks the kernel that MATLAB and Pillow use, and the literature with them."""
    return F.interpolate(images, scale_factor=scale, mode="bicubic", antialias=True)
