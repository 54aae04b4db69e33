"""The foreground loss of FGAA-FPN, which learns a mask from the labelled boxes (§3.4, Eq. 24–25).

A cell is foreground if its centre lies in a box, or if it holds a box's centre.

Shapes: B images, H × W cells in a level, N boxes in an image.
"""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from rs_boxes import box_marks

_MAX_FOREGROUND_WEIGHT = 20
_IGNORED, _OBJECT = 1, 2  # An object inside an ignored region is still foreground.


def foreground_loss(
    logits: Mapping[int, Tensor],
    boxes: Sequence[Tensor],
    dice_weight: float = 0.6,
    ignore: Sequence[Tensor] | None = None,
) -> Tensor:
    """Return the scalar loss of Eq. 25: weighted binary cross-entropy (BCE) plus the Dice loss.

    It is the mean over the pyramid levels at which the batch has any foreground. BCE weights a
    foreground cell by the ratio of background to foreground cells, limited to between 1 and 20.

    Arguments:

    - `logits`: the foreground logits (B, 1, H, W) of each level, by stride.
    - `boxes`: each image's labelled boxes (N, 5), in pixels.
    - `dice_weight`: the weight of the Dice loss.
    - `ignore`: each image's flags (N,). Cells that lie only in flagged boxes count as neither
      foreground nor background.
    """
    grids = [(level.shape[2], level.shape[3], stride) for stride, level in logits.items()]
    x = torch.cat([level.flatten(1) for level in logits.values()], 1).float()
    ignore = ignore or [rows.new_zeros(len(rows), dtype=torch.bool) for rows in boxes]
    marks = torch.where(torch.cat(list(ignore)), _IGNORED, _OBJECT)
    cell_marks = torch.cat([level.flatten(1) for level in box_marks(boxes, grids, marks)], 1)
    truth, known = (cell_marks == _OBJECT).float(), (cell_marks != _IGNORED).float()
    m, entropy = x.sigmoid(), F.binary_cross_entropy_with_logits(x, truth, reduction="none")
    terms = [known, truth, entropy * known, entropy * truth, m * known, m * truth]
    by_level = torch.stack(terms).sum(1).split([height * width for height, width, _ in grids], 1)
    # Each of these has one sum for each level.
    cells, count, bce, bce_inside, marked, shared = torch.stack([t.sum(1) for t in by_level], 1)
    cells, count = cells.detach().clamp(min=1), count.detach()
    weight = ((cells - count) / count.clamp(min=1)).clamp(1, _MAX_FOREGROUND_WEIGHT)
    dice = 1 - 2 * shared / (marked + count).clamp(min=1e-6)
    losses = (bce + (weight - 1) * bce_inside) / cells + dice_weight * dice  # Eq. 25
    # Masking, not skipping, keeps every head in the graph, which distributed training needs.
    return (losses * (count > 0)).sum() / (count > 0).sum().clamp(min=1)
