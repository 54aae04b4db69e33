"""What each searched window looks like to the backbone, which later tells if it is familiar.

A window is cut into cells of about 128 pixels. A cell's appearance is the mean and the spread of
some channels of the backbone's two finest maps, and a window's is the mean over its cells.

Shapes: B images in a batch, W windows of a scene, D values in an appearance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from rs_boxes import Detections

_CELL = 128  # pixels
_MAPS, _CHANNELS = 2, 32
_SAMPLED_CELLS = 4


class Appearance(NamedTuple):
    """The appearance of one window.

    Attributes:
        mean: The mean (D,) over its cells.
        deviations: How a few of its cells (4, D) differ from that.
        cells: How many of its cells have data.
    """

    mean: Tensor
    deviations: Tensor
    cells: float


def appearances(images: Tensor, maps: Sequence[Tensor]) -> list[Appearance]:
    """Return the appearance of each of the images (B, bands, H, W), given the backbone's maps."""
    size = images.shape[2:]
    grid = [max(round(side / _CELL), 1) for side in size]

    def by_cell(values: Tensor) -> Tensor:
        kernel = [max(side // cells, 1) for side, cells in zip(values.shape[2:], grid, strict=True)]
        return F.avg_pool2d(values, kernel)[..., : grid[0], : grid[1]].flatten(2)

    parts: list[Tensor] = []
    for level in maps[:_MAPS]:
        stride = 2 ** round(math.log2(max(size) / max(level.shape[2:])))
        rows, columns = (math.ceil(side / stride) for side in size)  # without the padding
        step = 2 if stride < 8 else 1
        values = level[:, :_CHANNELS, :rows:step, :columns:step].float()
        means = by_cell(values)
        parts += means, (by_cell(values.square()) - means.square()).clamp(min=0).sqrt()
    has_data = by_cell((images[..., ::8, ::8].amax(1, keepdim=True) > 0).float())
    both = torch.cat([has_data, *parts], 1).cpu()  # as one tensor, which waits for a GPU once
    has_data, cells = both[:, :1], both[:, 1:]
    weights = has_data**4 + 1e-6  # A cell that is partly black fill counts for little.
    means = (cells * weights).sum(2) / weights.sum(2)
    sampled = torch.linspace(0, cells.shape[2] - 1, _SAMPLED_CELLS + 2)[1:-1].round().long()
    deviations = ((cells - means[..., None]) * weights)[..., sampled].mT
    counts = has_data.sum((1, 2)).clamp(min=1).tolist()
    return [
        Appearance(m.clone(), d.clone(), n)
        for m, d, n in zip(means, deviations, counts, strict=True)
    ]


@dataclass(frozen=True)
class Survey(Detections):
    """A scene's detections, with the windows that were searched for them.

    Selecting rows gives plain `Detections`.

    Attributes:
        regions: The left, top, right and bottom (W, 4) of the part of the scene that each window
            is nearest to. They do not overlap. Windows without data are left out.
        appearances: Each window's appearance. One of a single colour, like thick cloud, has None.
        scale: The network's pixels for each of the scene's.
        gsd: The scene's resolution in metres a pixel, if it is known.
    """

    regions: Tensor = field(default_factory=lambda: torch.zeros(0, 4))
    appearances: Sequence[Appearance | None] = ()
    scale: float = 1
    gsd: float | None = None

    def moved(self, x: float, y: float, scale: float = 1) -> Self:
        """Return the survey shifted by (x, y) pixels, then scaled about the origin."""
        regions = (self.regions + torch.tensor([x, y, x, y])) * scale
        changes: dict[str, Any] = {"regions": regions, "scale": self.scale / scale}
        return replace(self, **vars(self[:].moved(x, y, scale)) | changes)

    def stretched(self, x: float, y: float, upright: bool = False) -> Self:
        """Return the survey as it lies in an image `x` times as wide and `y` times as high."""
        regions = self.regions * torch.tensor([x, y, x, y])
        changes: dict[str, Any] = {"regions": regions, "scale": self.scale / math.sqrt(x * y)}
        return replace(self, **vars(self[:].stretched(x, y, upright)) | changes)
