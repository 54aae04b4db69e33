"""BFPN, the Bayesian feature pyramid network of Bayes R-CNN (§4.2.2).

It is an FPN of Bayesian layers, with MLFFM as its lateral connections, and BDLAM (Eq. 15–17) on its
outputs.

Shapes: B images, Cᵢ channels in input map i, C channels in every level, H × W cells.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from torch import Tensor, nn

from rs_bayes import BayesConv2d, BayesLinear
from rs_necks.bdlam import BDLAM
from rs_necks.fpn import FPN, ConvClass, Pyramid
from rs_necks.mlffm import MLFFM
from rs_necks.tiles import tile_cells


class BFPN(FPN):
    """An FPN of Bayesian layers, with MLFFM laterals and one BDLAM that all levels share.

    Add `rs_bayes.kl_divergence` to the loss when training it. The first five arguments and the
    attributes are those of `FPN`.

    Further arguments:

    - `mlffm` and `bdlam`: whether each module is used, as in the paper's Table 5. With both off,
      the neck computes the same as `FPN` at its weights' means.
    - `reduction`: how many times narrower BDLAM's hidden layers are than the pyramid.
    - `bdlam_from`: the smallest stride that gets BDLAM. The finest level is most of its cost.
    - `residual`: whether both modules take their residual form, in which each starts by changing
      nothing.
    - `before_fusion`: whether BDLAM acts on the lateral maps instead of the outputs. The top-down
      sum then takes its result to the finer levels.
    - `tile`: if given, BDLAM's global gate looks at tiles of this many pixels, not the window.
    - `conv` and `linear`: the classes of the layers.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 256,
        in_strides: Sequence[int] | None = None,
        extra_levels: int = 1,
        extra_by: Literal["subsample", "conv"] = "subsample",
        *,
        mlffm: bool = True,
        bdlam: bool = True,
        reduction: int = 4,
        bdlam_from: int = 1,
        residual: bool = False,
        before_fusion: bool = False,
        tile: int | None = None,
        conv: ConvClass = BayesConv2d,
        linear: Callable[..., Any] = BayesLinear,
    ) -> None:
        super().__init__(in_channels, channels, in_strides, extra_levels, extra_by, conv=conv)
        if mlffm:
            self.lateral = nn.ModuleList(
                MLFFM(width, channels, conv, residual) for width in in_channels
            )
        self.bdlam = BDLAM(channels, reduction, linear, residual) if bdlam else None
        self.bdlam_from, self.before_fusion, self.tile = bdlam_from, before_fusion, tile

    def forward(self, features: Sequence[Tensor]) -> Pyramid:
        """Return the pyramid of levels (B, C, H, W) for maps (B, Cᵢ, H, W), both finest first."""
        if self.before_fusion:
            return Pyramid(self.fuse(self._gated(self.project(features)), features[-1]), {})
        return Pyramid(self._gated(super().forward(features).levels), {})

    def _gated(self, maps: list[Tensor]) -> list[Tensor]:
        return [
            self.bdlam(x, tile_cells(self.tile, stride))
            if self.bdlam and stride >= self.bdlam_from
            else x
            for x, stride in zip(maps, self.strides, strict=False)
        ]
