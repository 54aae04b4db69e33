"""What each searched window looks like to the backbone, which later tells if it is familiar.

A window is cut into cells of about 128 pixels. A cell's appearance is the mean and the spread of
some channels of the backbone's two finest maps, and a window's is the mean over its cells.

Shapes: B images in a batch, W windows of a scene, D values in an appearance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from rs_boxes import Detections
from rs_imagery.raster.derived import moved_area

_CELL = 128  # pixels
_MAPS, _CHANNELS = 2, 32
_SAMPLED_CELLS = 4


class Appearance(NamedTuple):
    """The appearance of one window.

    Attributes:
        mean: The mean (D,) over its cells.
        deviations: How a few of its cells (4, D) differ from that.
        cells: How many of its cells have data, counting parts of cells too.
        with_data: The share of its cells that that is.
    """

    mean: Tensor
    deviations: Tensor
    cells: float
    with_data: float = 1

    @classmethod
    def of(cls, cells: Tensor, has_data: NDArray[np.bool_]) -> Self:
        """Return a window's appearance, from its cells (D, rows, columns) and a coarse mask."""
        shares = F.adaptive_avg_pool2d(
            torch.tensor(has_data)[None].float(), (cells.shape[1], cells.shape[2])
        ).flatten()
        weights, cells = (
            shares**4 + 1e-6,
            cells.flatten(1),
        )  # Partly missing cells count for little.
        mean = cells @ weights / weights.sum()
        sampled = torch.linspace(0, len(weights) - 1, _SAMPLED_CELLS + 2)[1:-1].round().long()
        deviations = (cells[:, sampled].T - mean) * weights[sampled, None]
        return cls(mean, deviations, max(float(shares.sum()), 1), float(shares.mean()))


def looked_at(maps: Sequence[Tensor]) -> list[Tensor]:
    """Return the part of the backbone's maps that an appearance is made of."""
    return [level[:, :_CHANNELS] for level in maps[:_MAPS]]


def cells_of(maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
    """Return the cells (B, D, rows, columns) of images of this size, given the backbone's maps."""
    grid = [max(round(side / _CELL), 1) for side in size]

    def by_cell(values: Tensor) -> Tensor:
        kernel = [max(side // cells, 1) for side, cells in zip(values.shape[2:], grid, strict=True)]
        return F.avg_pool2d(values, kernel)[..., : grid[0], : grid[1]]

    parts: list[Tensor] = []
    for level in looked_at(maps):
        stride = 2 ** round(math.log2(max(size) / max(level.shape[2:])))
        rows, columns = (math.ceil(side / stride) for side in size)  # without the padding
        step = 2 if stride < 8 else 1
        values = level[..., :rows:step, :columns:step].float()
        means = by_cell(values)
        parts += means, (by_cell(values.square()) - means.square()).clamp(min=0).sqrt()
    return torch.cat(parts, 1)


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
        gaps: The parts of the regions that have no data, as a shapely geometry, if any do.
    """

    regions: Tensor = field(default_factory=lambda: torch.zeros(0, 4))
    appearances: Sequence[Appearance | None] = ()
    scale: float = 1
    gsd: float | None = None
    gaps: Any = None

    def moved(self, x: float, y: float, scale: float = 1) -> Self:
        """Return the survey shifted by (x, y) pixels, then scaled about the origin."""
        regions = (self.regions + torch.tensor([x, y, x, y])) * scale
        changes: dict[str, Any] = {"regions": regions, "scale": self.scale / scale}
        changes["gaps"] = moved_area(self.gaps, x, y, scale)
        return replace(self, **vars(self[:].moved(x, y, scale)) | changes)

    def stretched(self, x: float, y: float, upright: bool = False) -> Self:
        """Return the survey as it lies in an image `x` times as wide and `y` times as high."""
        regions = self.regions * torch.tensor([x, y, x, y])
        changes: dict[str, Any] = {"regions": regions, "scale": self.scale / math.sqrt(x * y)}
        changes["gaps"] = moved_area(self.gaps, 0, 0, (x, y))
        return replace(self, **vars(self[:].stretched(x, y, upright)) | changes)
