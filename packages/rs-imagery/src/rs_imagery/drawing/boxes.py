"""Drawing objects' outlines on an image, with captions, any uncertainty and a legend."""

import colorsys
from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from rs_boxes import ANY_CLASS

Colour = tuple[int, ...]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_GREY = (190, 190, 190)
_MOST_CAPTIONS = 40


_BARS = {"epistemic": (255, 80, 255), "aleatoric": (255, 255, 255)}
_LARGEST_VARIANCE = 0.25  # of a probability
_EPISTEMIC_DECADES = 10
_HALO_STDS = 2

_UNCERTAINTY_LEGEND: list[tuple[str, Colour]] = [
    ("upper bar: epistemic (log)", _BARS["epistemic"]),
    ("lower bar: aleatoric", _BARS["aleatoric"]),
    (f"thin outline: +{_HALO_STDS} std", _GREY),
]


def draw_boxes(
    image: Image.Image,
    polygons: Tensor,
    labels: Tensor,
    classes: Sequence[str],
    scores: Tensor | None = None,
    ignore: Tensor | None = None,
    columns: Mapping[str, Tensor] | None = None,
    column_classes: Mapping[str, Sequence[str]] | None = None,
) -> Image.Image:
    """Return a copy of `image` with outlines (N, K, 2) coloured by class, and a legend beneath it.

    Objects marked in `ignore` are grey. Up to 40 objects get their score as a caption, or their
    probability if `columns` has one. A Bayesian detector's uncertainty `columns`, in this image's
    pixels, are drawn too. `column_classes` names the values of columns that hold labels, which are
    added to the captions and counted in the legend.
    """
    font = ImageFont.load_default(max(12, max(image.size) // 70))
    width = max(2, max(image.size) // 600)
    picture = image.convert("RGB")
    pen = ImageDraw.Draw(picture)
    colours = [class_colour(label) for label in labels.tolist()]
    for n, points in enumerate(polygons.tolist()):
        colour = _GREY if ignore is not None and ignore[n] else colours[n]
        pen.line([tuple(point) for point in (*points, *points[:2])], colour, width, joint="curve")
    notes: list[tuple[str, Colour]] = []
    if columns and "epistemic" in columns:
        _draw_uncertainty(pen, polygons, columns, colours, width)
        notes += _UNCERTAINTY_LEGEND
    words = []
    for name, names in (column_classes or {}).items():
        words.append([names[label] for label in (columns or {})[name].tolist()])
        notes += [(f"{name}: {word} ({n})", _GREY) for word, n in Counter(words[-1]).most_common()]
    if scores is not None and len(scores) <= _MOST_CAPTIONS:
        if columns and "probability" in columns:
            scores = columns["probability"]
            unknown = ", or ? in unfamiliar imagery" if scores.isnan().any() else ""
            notes.append((f"numbers: probability{unknown}", _GREY))
        numbers = (f"{score:.2f}".replace("nan", "?") for score in scores.tolist())
        captions = zip(numbers, *words, strict=True)
        _write_above(picture, polygons, [" ".join(parts) for parts in captions], colours, font)
    counts = enumerate(labels[labels != ANY_CLASS].bincount().tolist())
    entries = [
        (f"{classes[label]} ({count})", class_colour(label)) for label, count in counts if count
    ]
    return _with_legend(picture, entries + notes, font)


def as_circles(corners: Tensor) -> Tensor:
    """Return small circles (N, 12, 2) on the centres of boxes (N, 4, 2), to draw them as points."""
    centres, angles = corners.mean(1, keepdim=True), torch.arange(12) * torch.pi / 6
    radii = (corners - centres).norm(dim=2).mean(1) / 5
    return centres + radii[:, None, None] * torch.stack([angles.cos(), angles.sin()], 1)


def _write_above(
    picture: Image.Image, polygons: Tensor, captions: list[str], colours: list[Colour], font: Font
) -> None:
    """Write each caption above its polygon, unless it would cover an earlier caption."""
    pen = ImageDraw.Draw(picture)
    taken: list[tuple[float, float, float]] = []
    for points, caption, colour in zip(polygons.tolist(), captions, colours, strict=True):
        caption = " ".join(caption.split())
        _, _, wide, high = font.getbbox(f"{caption}0")
        x, y = min(points, key=lambda point: point[1])
        x, y = min(max(x, wide / 2), picture.width - wide / 2), max(y - 2, high)
        if all(2 * abs(x - u) > wide + span or abs(y - v) > high for u, v, span in taken):
            taken.append((x, y, wide))
            pen.text((x, y), caption, colour, font, "mb", stroke_width=2, stroke_fill=0)


def class_colour(label: int) -> Colour:
    """Return the red, green and blue in which a class is drawn, the same in every picture."""
    # Golden-ratio steps keep neighbouring classes far apart in hue, however many there are.
    hue = (0.13 + label * 0.618034) % 1
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.62, 1))


def _with_legend(
    picture: Image.Image, entries: list[tuple[str, Colour]], font: Font
) -> Image.Image:
    """Return the picture with a strip beneath it that lists the entries in their colours."""
    line = round(font.getbbox("Ag")[3] * 1.4)
    positions: list[tuple[float, float]] = []
    x, y = line / 2, picture.height
    for text, _ in entries:
        length = font.getlength(text)
        if x + length > picture.width and positions:
            x, y = line / 2, y + line
        positions.append((x, y + line / 2))
        x += length + line
    framed = Image.new("RGB", (picture.width, y + line), (24, 24, 24))
    framed.paste(picture)
    pen = ImageDraw.Draw(framed)
    for position, (text, colour) in zip(positions, entries, strict=True):
        pen.text(position, text, colour, font, "lm")
    return framed


def _draw_uncertainty(
    pen: ImageDraw.ImageDraw,
    corners: Tensor,
    columns: Mapping[str, Tensor],
    colours: list[Colour],
    line: int,
) -> None:
    """Draw a bar for each variance under each box (N, 4, 2), and its spread around it.

    `line` is the width of the boxes' outlines, in pixels.
    """
    halos = _halos(corners, columns).tolist() if corners.shape[1] == 4 else []  # Points have none.
    for points, colour in zip(halos, colours, strict=False):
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
