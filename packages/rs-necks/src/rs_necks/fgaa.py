"""FGAA-FPN: an FPN with FGFM on its fine levels and AAMHA on its coarse ones (§3.1).

Levels are named by stride. The paper's P3–P7 are strides 4, 8, 16, 32 and 64.
Maps (B, width, H, W) of any widths give levels (B, C, H, W), finest first.
"""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn

from rs_necks.aamha import AAMHA
from rs_necks.fgfm import FGFM
from rs_necks.foreground_loss import foreground_loss
from rs_necks.fpn import FPN, Pyramid

FGFM_STRIDES, AAMHA_STRIDES = (4, 8, 16), (16, 32, 64)
"""Where the paper places its two modules."""


class FGAAFPN(FPN):
    """The defaults are the paper's. With neither module placed, this is exactly `FPN`.

    Each of `fgfm_strides` has an FGFM of its own, before top-down fusion; an extra level has no
    lateral map, so its FGFM acts on the level itself. One AAMHA serves all `aamha_strides`,
    after the output convolutions, with the foreground bias where a level has both modules.
    Unless placed, a module goes on those of the paper's strides that the pyramid has. If it has
    none, FGFM goes on the finest level and AAMHA on the coarsest.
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
    ) -> None:
        super().__init__(in_channels, channels, in_strides, extra_levels, extra_by)
        if fgfm_strides is None:
            fgfm_strides = [s for s in FGFM_STRIDES if s in self.strides] or self.strides[:1]
        if aamha_strides is None:
            aamha_strides = [s for s in AAMHA_STRIDES if s in self.strides] or self.strides[-1:]
        if missing := {*fgfm_strides, *aamha_strides} - set(self.strides):
            raise ValueError(
                f"a module is placed at stride {min(missing)}, "
                f"but the levels have strides {list(self.strides)}"
            )
        self.foreground_weight, self.dice_weight = foreground_weight, dice_weight
        self.aamha_strides = tuple(aamha_strides)
        self.fgfm = nn.ModuleDict(
            {
                str(stride): FGFM(channels, foreground_channels, generator_channels, alpha)
                for stride in fgfm_strides
            }
        )
        if aamha_strides:
            self.aamha = AAMHA(channels, attention_channels, heads, gamma, beta, dropout)

    def forward(self, features: Sequence[Tensor]) -> Pyramid:
        foreground: dict[int, Tensor] = {}

        def modulate(maps: list[Tensor], strides: Sequence[int]) -> list[Tensor]:
            for n, stride in enumerate(strides):
                if str(stride) in self.fgfm:
                    maps[n], foreground[stride] = self.fgfm[str(stride)](maps[n])
            return maps

        inputs = len(features)
        levels = self.fuse(modulate(self.project(features), self.strides[:inputs]), features[-1])
        levels[inputs:] = modulate(levels[inputs:], self.strides[inputs:])
        for n, stride in enumerate(self.strides):
            if stride in self.aamha_strides:
                m = foreground[stride].detach().sigmoid() if stride in foreground else None
                levels[n] = self.aamha(levels[n], m)
        return Pyramid(levels, foreground)

    def losses(
        self, pyramid: Pyramid, boxes: Sequence[Tensor], ignore: Sequence[Tensor] | None = None
    ) -> dict[str, Tensor]:
        """The second term of Eq. 26."""
        if not pyramid.foreground:
            return {}
        loss = foreground_loss(pyramid.foreground, boxes, self.dice_weight, ignore)
        return {"foreground": self.foreground_weight * loss}
