"""FGAA-FPN, a feature pyramid with foreground-guided modulation and angle-aware attention (§3.1).

FGFM (Eq. 1–11) strengthens the foreground on the fine levels, and AAMHA (Eq. 12–23) attends over
the coarse ones. A foreground loss (Eq. 24–26) trains FGFM's foreground maps from the labelled
boxes. We name pyramid levels by stride: the paper's P3–P7 are strides 4, 8, 16, 32 and 64.

Shapes: B images, Cᵢ channels in input map i, C channels in every level, H × W cells.
"""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn

from rs_necks.aamha import AAMHA
from rs_necks.fgfm import FGFM
from rs_necks.foreground_loss import foreground_loss
from rs_necks.fpn import FPN, Pyramid
from rs_necks.tiles import in_tiles, tile_cells

FGFM_STRIDES, AAMHA_STRIDES = (4, 8, 16), (16, 32, 64)
"""The strides of the levels on which the paper puts FGFM, and those on which it puts AAMHA."""


class FGAAFPN(FPN):
    """An FPN with FGFM on its fine levels and AAMHA on its coarse ones, by default as in the paper.

    Each of `fgfm_strides` has a separate FGFM, which acts on the lateral map before the top-down
    sum. An extra level has no lateral map, so its FGFM acts on the level itself. One AAMHA serves
    all the `aamha_strides`, after the output convolutions. It has a foreground bias on the levels
    that have both modules.

    The first five arguments and the attributes are those of `FPN`. Further arguments:

    - `fgfm_strides`: the levels with FGFM. The default is those of 4, 8 and 16 that the pyramid
      has, or else its finest level.
    - `aamha_strides`: the levels with AAMHA. The default is those of 16, 32 and 64 that the pyramid
      has, or else its coarsest level. With both lists empty, the neck is exactly `FPN`.
    - `foreground_channels`, `generator_channels` and `alpha`: the `head_channels`,
      `generator_channels` and `alpha` of `FGFM`.
    - `foreground_weight`: the weight of the foreground loss in the total loss (Eq. 26).
    - `dice_weight`: the weight of the Dice term within the foreground loss (Eq. 25).
    - `attention_channels`, `heads`, `gamma`, `beta` and `dropout`: those of `AAMHA`, which calls
      the first `embed_channels`.
    - `residual`: whether both modules take their residual form, in which a new neck computes the
      same as `FPN`.
    - `before_fusion`: whether AAMHA acts on the lateral maps instead. The top-down sum then takes
      its result to the fine levels, from which small objects are read.
    - `guide_features`: whether the foreground loss also trains the laterals and the backbone.
    - `tile`: if given, AAMHA attends within tiles of this many pixels, not over the whole window.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 256,
        in_strides: Sequence[int] | None = None,
        extra_levels: int = 1,
        extra_by: Literal["subsample", "conv"] = "subsample",
        *,
        fgfm_strides: Sequence[int] | None = None,
        foreground_channels: int = 64,
        generator_channels: int | None = None,
        alpha: float = 0.8,
        foreground_weight: float = 0.7,
        dice_weight: float = 0.6,
        aamha_strides: Sequence[int] | None = None,
        attention_channels: int | None = None,
        heads: int = 4,
        gamma: float = 0.7,
        beta: float = 0.6,
        dropout: float = 0.1,
        residual: bool = False,
        before_fusion: bool = False,
        guide_features: bool = False,
        tile: int | None = None,
    ) -> None:
        super().__init__(in_channels, channels, in_strides, extra_levels, extra_by)
        if fgfm_strides is None:
            fgfm_strides = [s for s in FGFM_STRIDES if s in self.strides] or self.strides[:1]
        if aamha_strides is None:
            aamha_strides = [s for s in AAMHA_STRIDES if s in self.strides] or self.strides[-1:]
        if missing := {*fgfm_strides, *aamha_strides} - set(self.strides):
            raise ValueError(
                f"The pyramid has no level at stride {min(missing)}. Choose fgfm_strides and "
                f"aamha_strides from {list(self.strides)}."
            )
        self.foreground_weight, self.dice_weight = foreground_weight, dice_weight
        self.aamha_strides, self.tile = tuple(aamha_strides), tile
        self.residual, self.before_fusion = residual, before_fusion
        self.fgfm = nn.ModuleDict(
            {
                str(stride): FGFM(
                    channels,
                    foreground_channels,
                    generator_channels,
                    alpha,
                    residual,
                    guide_features,
                )
                for stride in fgfm_strides
            }
        )
        if aamha_strides:
            self.aamha = AAMHA(channels, attention_channels, heads, gamma, beta, dropout, residual)

    def forward(self, features: Sequence[Tensor]) -> Pyramid:
        """Return the levels (B, C, H, W) and the foreground logits for maps (B, Cᵢ, H, W)."""
        foreground: dict[int, Tensor] = {}

        def modulate(maps: list[Tensor], strides: Sequence[int]) -> list[Tensor]:
            for n, stride in enumerate(strides):
                if str(stride) in self.fgfm:
                    maps[n], foreground[stride] = self.fgfm[str(stride)](maps[n])
            return maps

        def attend(maps: list[Tensor], strides: Sequence[int]) -> list[Tensor]:
            for n, stride in enumerate(strides):
                if stride in self.aamha_strides:
                    m = [foreground[stride].detach().sigmoid()] if stride in foreground else []
                    maps[n] = in_tiles(self.aamha, tile_cells(self.tile, stride), maps[n], *m)
            return maps

        inputs = len(features)
        early = inputs if self.before_fusion else 0
        laterals = attend(
            modulate(self.project(features), self.strides[:inputs]), self.strides[:early]
        )
        levels = self.fuse(laterals, features[-1])
        levels[inputs:] = modulate(levels[inputs:], self.strides[inputs:])
        levels[early:] = attend(levels[early:], self.strides[early:])
        return Pyramid(levels, foreground)

    def losses(
        self, pyramid: Pyramid, boxes: Sequence[Tensor], ignore: Sequence[Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Return the weighted foreground loss (Eq. 26) as "foreground", or nothing without FGFM.

        The arguments are those of `FPN.losses`. No other loss trains FGFM's foreground heads.
        """
        if not pyramid.foreground:
            return {}
        loss = foreground_loss(pyramid.foreground, boxes, self.dice_weight, ignore)
        return {"foreground": self.foreground_weight * loss}
