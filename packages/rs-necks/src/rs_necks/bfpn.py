"""BFPN, the Bayesian feature pyramid of Bayes R-CNN (§4.2.2).

Maps (B, width, H, W) of any widths give levels (B, C, H, W), finest first.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from torch import Tensor, nn

from rs_bayes import BayesConv2d, BayesLinear
from rs_necks.bdlam import BDLAM
from rs_necks.fpn import FPN, ConvClass, Pyramid
from rs_necks.mlffm import MLFFM


class BFPN(FPN):
    """An FPN of Bayesian layers, with MLFFM laterals and one BDLAM that serves every level.

    `mlffm` and `bdlam` are Table 5's switches. With both off, the posterior mean is `FPN`.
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
        conv: ConvClass = BayesConv2d,
        linear: Callable[..., Any] = BayesLinear,
    ) -> None:
        super().__init__(in_channels, channels, in_strides, extra_levels, extra_by, conv=conv)
        if mlffm:
            self.lateral = nn.ModuleList(MLFFM(width, channels, conv) for width in in_channels)
        self.bdlam = BDLAM(channels, reduction, linear) if bdlam else nn.Identity()

    def forward(self, features: Sequence[Tensor]) -> Pyramid:
        return Pyramid([self.bdlam(level) for level in super().forward(features).levels], {})
