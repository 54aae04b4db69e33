"""BDLAM, the Bayesian distributed lightweight attention module of Bayes R-CNN (Eq. 15–17).

It multiplies a feature map by the sum of two gates. The local gate s₁ comes from each cell's
neighbours (Eq. 15), and the global gate s₂ from whole rows and columns (Eq. 16). Where the paper
has BatchNorm, we use a LayerNorm over each cell's channels, which works with any batch and map
size.

Shapes: B images, C channels, H × W cells. `BDLAM` takes (B, C, H, W), and its parts (B, H, W, C).
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rs_bayes import BayesLinear
from rs_necks.involution import Involution
from rs_necks.tiles import in_tiles

_TYPICAL_GATE = 0.75  # s₁ + s₂ when every sigmoid gives ½
_GAIN_UNIT = 10  # In this unit the gain can reach 1 within a short run.


class LocalAttention(nn.Module):
    """The local gate s₁ (Eq. 15): three involutions, then a norm and a linear layer."""

    def __init__(self, channels: int, hidden: int, linear: Callable[..., Any]) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Involution(channels, 1, hidden, linear),
            nn.LayerNorm(hidden),
            nn.LeakyReLU(),
            Involution(hidden, 3, linear=linear),
            nn.LayerNorm(hidden),
            nn.LeakyReLU(),
            Involution(hidden, 1, linear=linear),
            nn.LayerNorm(hidden),
            linear(hidden, channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return s₁ (B, H, W, C), from 0 to 1, for a map of the same shape."""
        return self.layers(x).sigmoid()


class GlobalAttention(nn.Module):
    """The global gate s₂ (Eq. 16), from the Fourier spectra of the row and column means."""

    def __init__(self, channels: int, hidden: int, linear: Callable[..., Any]) -> None:
        super().__init__()
        involution = partial(Involution, size=1, linear=linear)
        self.norm = nn.LayerNorm(channels)
        self.spectrum_h = involution(2 * channels, out_channels=2 * channels)
        self.spectrum_w = involution(2 * channels, out_channels=2 * channels)
        self.join = nn.Sequential(
            involution(channels, out_channels=hidden), nn.LayerNorm(hidden), nn.LeakyReLU()
        )
        self.gate_h = involution(hidden, out_channels=channels)
        self.gate_w = involution(hidden, out_channels=channels)
        for spectrum in (self.spectrum_h, self.spectrum_w):
            spectrum.project.weight.data *= 0.1  # No sigmoid bounds z, so it starts small.

    def forward(self, x: Tensor) -> Tensor:
        """Return s₂ (B, H, W, C) for a map of the same shape."""
        rows, columns = (x.mean(axis)[:, :, None].to(self.norm.weight) for axis in (2, 1))
        with torch.autocast(x.device.type, enabled=False):  # There is no half-precision DFT.
            z_h = _filtered(self.norm(rows), self.spectrum_h)
            z_w = _filtered(self.norm(columns), self.spectrum_w)
            f_h, f_w = self.join(torch.cat([z_h, z_w], 1)).split(x.shape[1:3], 1)
            s_h, s_w = self.gate_h(f_h).sigmoid(), self.gate_w(f_w).sigmoid()
        return (s_h + z_h).to(x.dtype) * (s_w + z_w).to(x.dtype).transpose(1, 2)


class BDLAM(nn.Module):
    """An attention module that scales a map of any size by a local plus a global gate (Eq. 17).

    Arguments:

    - `channels`: C.
    - `reduction`: the hidden layers have C / `reduction` channels, and at least 8.
    - `linear`: the class of the linear layers. `nn.Linear` makes the module non-Bayesian.
    - `residual`: whether the map is scaled by 1 + g · (s₁ + s₂ − ¾) instead, with a learned gain g
      for each channel that starts at 0. The module then starts by changing nothing.
    """

    def __init__(
        self,
        channels: int,
        reduction: int = 4,
        linear: Callable[..., Any] = BayesLinear,
        residual: bool = False,
    ) -> None:
        super().__init__()
        hidden = max(channels // reduction, 8)
        self.nearby = LocalAttention(channels, hidden, linear)
        self.overall = GlobalAttention(channels, hidden, linear)
        self.gain = nn.Parameter(torch.zeros(channels)) if residual else None

    def forward(self, x: Tensor, tile: int | None = None) -> Tensor:
        """Return the map `x` (B, C, H, W) multiplied by its gates.

        If `tile` is given, s₂ comes from the rows and columns of tiles of that many cells.
        """
        overall = in_tiles(lambda part: self.overall(part.movedim(1, 3)).movedim(3, 1), tile, x)
        x = x.movedim(1, 3)
        gate = self.nearby(x) + overall.movedim(1, 3)
        if self.gain is None:
            return (x * gate).movedim(3, 1)
        gain = (_GAIN_UNIT * self.gain).to(x.dtype)
        return x.addcmul(x, (gate - _TYPICAL_GATE) * gain).movedim(3, 1)


def _filtered(strip: Tensor, mix: nn.Module) -> Tensor:
    """Return a strip (B, L, 1, C) of L cells after `mix` has transformed its spectrum.

    `mix` gets the real and imaginary parts as 2C channels.
    """
    if torch.compiler.is_exporting():  # Runtimes differ on complex numbers, but not on matrices.
        return _filtered_by_matrices(strip, mix)
    spectrum = torch.fft.rfft(strip, dim=1, norm="ortho")
    real, imaginary = mix(torch.cat([spectrum.real, spectrum.imag], 3)).chunk(2, 3)
    return torch.fft.irfft(torch.complex(real, imaginary), strip.shape[1], dim=1, norm="ortho")


def _filtered_by_matrices(strip: Tensor, mix: nn.Module) -> Tensor:
    """Return what `_filtered` does, with the transforms written as products of real matrices."""
    length = strip.shape[1]
    frequency = torch.arange(length // 2 + 1)[:, None]
    angles = frequency * torch.arange(length) % length * (-math.tau / length)
    cos, sin = angles.cos() / length**0.5, angles.sin() / length**0.5
    spectrum = torch.cat([cos @ strip[:, :, 0], sin @ strip[:, :, 0]], 2)
    real, imaginary = mix(spectrum[:, :, None])[:, :, 0].chunk(2, 2)
    twice = 1 + (2 * frequency % length > 0)  # Most frequencies stand for their mirror too.
    return ((twice * cos).T @ real + (twice * sin).T @ imaginary)[:, :, None]
