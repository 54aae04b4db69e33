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
_NOISE_CHANNELS = 32
_LEAST_NOISE, _USUAL_NOISE = 0.25 / 255, 2 / 255  # The least is the mean error of rounding.
_MID_GREY = 128 / 255  # With this subtracted, 8-bit pixels are exact in bfloat16.

Conv = Callable[..., nn.Conv2d | BayesConv2d]
"""A function or class that makes a convolution from the arguments of `nn.Conv2d`."""
Restore = bool | Tensor
"""Whether to undo blur and compression too: for all the images, or as 1 or 0 (B,) for each."""


class IEEB(nn.Module):
    """The information extraction and enhancement block: LESRCNN's first 17 layers, then CSAM."""

    def __init__(self, channels: int, csam: bool, conv: Conv, restores: bool = False) -> None:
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
        self.restoring = nn.Parameter(torch.zeros(_PAIRS, channels)) if restores else None

    def forward(self, x: Tensor, restore: Restore = False) -> tuple[Tensor, Tensor]:
        """Return the features O₁ and O₁₇ (B, C, H, W) of layers 1 and 17, for `x` (B, 3, H, W)."""
        first = total = self.first(x)
        for number, pair in enumerate(self.pairs):
            total = total + pair(total)
            if self.restoring is not None and restore is not False:
                shifts = (restore * self.restoring[number, :, None]).T.reshape(
                    -1, total.shape[1], 1, 1
                )
                total = total + shifts.to(total.dtype)
        return first.relu(), self.attention(total.relu())


class NoiseBranch(nn.Sequential):
    """Two convolutions that predict the scale of each output pixel's error, as a Laplace's b.

    They work at the input's size, on features and on how much detail the network has added.
    """

    def __init__(self, channels: int, scale: int) -> None:
        first = nn.Conv2d(channels + scale**2, _NOISE_CHANNELS, 1)
        last = nn.Conv2d(_NOISE_CHANNELS, scale**2, 3, padding=1)
        super().__init__(first, nn.ReLU(inplace=True), last, nn.PixelShuffle(scale))
        self.scale = scale

    def predict(self, features: Tensor, detail: Tensor) -> Tensor:
        """Return b (B, 1, sH, sW) for features (B, C, H, W) and the added detail (B, 3, sH, sW)."""
        size = (detail.float().abs().mean(1, keepdim=True) + _LEAST_NOISE).log()
        size = F.pixel_unshuffle(size - math.log(_USUAL_NOISE), self.scale).to(features.dtype)
        logs = self(torch.cat([features, size], 1).detach()).float()
        return _LEAST_NOISE + _USUAL_NOISE * logs.clamp(max=4).exp()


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
    - `noise`: whether a small branch predicts the size of each output pixel's error. That error is
      mostly detail which the input has lost, and draws of the weights do not show it.
    - `restores`: whether it has a second mode, which a call chooses by `restore`, for images that
      are also blurred or compressed. That mode adds a learned vector after each pair of layers. A
      network that had to guess the mode would do far worse on images that are only shrunk.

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
        noise: bool = False,
        restores: bool = False,
    ) -> None:
        super().__init__()
        if scale not in SCALES:
            raise ValueError(f"The scale must be 2, 3 or 4, not {scale}.")
        self.scale = scale
        self.reach = 1 + _PAIRS + _CSAM_REACH * csam + 1 + math.ceil(_REFINEMENTS / scale) + noise
        gaussian = partial(BayesConv2d, prior_scale=prior_scale, sigma_start=sigma_start)
        conv: Conv = gaussian if bayesian else nn.Conv2d
        self.ieeb = IEEB(channels, csam, conv, restores)
        self.sub_pixel = conv(channels, channels * scale**2, 3, padding=1)
        self.irb = nn.Sequential()
        for _ in range(_REFINEMENTS - 1):
            self.irb.append(conv(channels, channels, 3, padding=1, bias=False))
            self.irb.append(nn.ReLU(inplace=True))
        self.irb.append(last := conv(channels, 3, 3, padding=1, bias=False))
        nn.init.zeros_(last.weight)  # So an untrained network gives the bicubic enlargement.
        self.noise = NoiseBranch(channels, scale) if noise else None

    def forward(self, images: Tensor, restore: Restore = False) -> Tensor:
        """Return the enlargement (B, 3, sH, sW) of images (B, 3, H, W) with values from 0 to 1."""
        return bicubic(images, self.scale) + self._detail(images, restore)[0]  # Eq. 22

    def with_noise(self, images: Tensor, restore: Restore = False) -> tuple[Tensor, Tensor | None]:
        """Return the enlargement, and the mean absolute error (B, 1, sH, sW) that it expects.

        The second is None without `noise`. Its gradient trains only the branch that predicts it.
        """
        detail, features = self._detail(images, restore)
        noise = None if self.noise is None else self.noise.predict(features, detail)
        return bicubic(images, self.scale) + detail, noise

    @torch.no_grad()
    def spread(
        self, images: Tensor, draws: int = DRAWS, seed: int = 0, restore: Restore = False
    ) -> Tensor:
        """Return each output value's standard deviation (B, 3, sH, sW).

        Its variance is that over draws of the weights, plus that of any predicted `noise`. The same
        `seed` gives the same draws. It runs the network once for each draw.
        """
        if not bayes_layers(self) or draws < 2:
            raise ValueError("A spread needs a Bayesian network and at least two draws.")
        mean = squares = aleatoric = images.new_zeros(())
        for count, draw in enumerate(DrawBank(self, draws, seed), 1):
            with draw:
                enlarged, noise = self.with_noise(images, restore)
            deviation = enlarged - mean
            mean = mean + deviation / count
            squares = squares + deviation.square() * (1 - 1 / count)
            if noise is not None:
                aleatoric = aleatoric + 2 * noise.square() / draws  # A Laplace's variance is 2b².
        return (squares / (draws - 1) + aleatoric).sqrt()

    def _detail(self, images: Tensor, restore: Restore) -> tuple[Tensor, Tensor]:
        """Return what is added to the bicubic enlargement, and the features that it comes from."""
        o1, o17 = self.ieeb(images - _MID_GREY, restore)
        # Eq. 23. The sub-pixel layer is shared and linear, so it runs once, on the sum.
        o_rb = F.pixel_shuffle(self.sub_pixel(features := o1 + o17).relu_(), self.scale)
        return self.irb(o_rb), features  # Eq. 24


def bicubic(images: Tensor, scale: int) -> Tensor:
    """Return the bicubic enlargement (B, C, sH, sW) of images (B, C, H, W), where s is `scale`.

    It uses the kernel of MATLAB and Pillow, as published results do. In torch, `antialias` selects
    that kernel.
    """
    return F.interpolate(images, scale_factor=scale, mode="bicubic", antialias=True)
