"""Drawing a Bayesian detector's uncertainty about each detection."""

from collections.abc import Mapping

import torch
from PIL import ImageDraw
from torch import Tensor

Colour = tuple[int, ...]

_BARS = {"epistemic": (255, 80, 255), "aleatoric": (255, 255, 255)}
_LARGEST_VARIANCE = 0.25  # of a probability
_EPISTEMIC_DECADES = 5
_HALO_STDS = 2

LEGEND: list[tuple[str, Colour]] = [
    ("upper bar: epistemic (log)", _BARS["epistemic"]),
    ("lower bar: aleatoric", _BARS["aleatoric"]),
    (f"thin outline: +{_HALO_STDS} std", (190, 190, 190)),
]


def draw_uncertainty(
    pen: ImageDraw.ImageDraw,
    corners: Tensor,
    columns: Mapping[str, Tensor],
    colours: list[Colour],
    line: int,
) -> None:
    """Draw a bar for each variance under each box (N, 4, 2), and its spread around it.

    `line` is the width of the boxes' outlines, in pixels.
    """
    for points, colour in zip(_halos(corners, columns).tolist(), colours, strict=True):
        pen.line([tuple(point) for point in (*points, points[0])], colour, max(1, line // 2))
    low, high = corners.amin(1), corners.amax(1)
    lengths = ((high - low)[:, 0] * 0.8).clamp(6 * line, 20 * line)
    lefts = (low[:, 0] + high[:, 0] - lengths) / 2
    epistemic, aleatoric = (columns[name] / _LARGEST_VARIANCE for name in _BARS)
    filled = 1 + epistemic.log10() / _EPISTEMIC_DECADES, aleatoric
    for row, (shares, colour) in enumerate(zip(filled, _BARS.values(), strict=True)):
        tops = high[:, 1] + (1 + 1.5 * row) * line
        shares = shares.clamp(0, 1)
        for left, top, length, share in torch.stack([lefts, tops, lengths, shares], 1).tolist():
            pen.rectangle((left, top, left + length, top + line - 1), (30, 30, 30))
            pen.rectangle((left, top, left + length * share, top + line - 1), colour)


def _halos(corners: Tensor, columns: Mapping[str, Tensor]) -> Tensor:
    """Return the corners (N, 4, 2) with each side moved out by two standard deviations.

    The deviation of a side's ends combines those of the centre, the size and the angle.
    """
    sides = torch.stack([corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0]], 1)
    lengths = sides.norm(dim=2).clamp(min=1e-6)
    sizes = torch.stack([columns["width_std_px"], columns["height_std_px"]], 1)
    swing = columns["angle_std"][:, None] * lengths.flip(1)
    std = (columns["centre_std_px"][:, None] ** 2 / 2 + (sizes**2 + swing**2) / 4).sqrt()
    outward = corners.new_tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    return corners + outward @ (sides * (_HALO_STDS * std / lengths)[..., None])
