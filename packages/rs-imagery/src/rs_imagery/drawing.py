"""Pictures of objects over their image, for people to look at."""

import colorsys
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from rs_imagery.uncertainty_marks import LEGEND, draw_uncertainty

_GREY = (190, 190, 190)
_MOST_CAPTIONS = 40


def draw_boxes(
    image: Image.Image,
    polygons: Tensor,
    labels: Tensor,
    classes: Sequence[str],
    scores: Tensor | None = None,
    ignore: Tensor | None = None,
    columns: Mapping[str, Tensor] | None = None,
) -> Image.Image:
    """A copy of `image` with outlines (N, K, 2) coloured by class, and a legend beneath it.

    Ignored objects are grey. Scores are written beside the outlines unless they would crowd.
    A Bayesian detector's `columns`, in this image's pixels, are drawn too.
    """
    font = ImageFont.load_default(max(12, max(image.size) // 70))
    width = max(2, max(image.size) // 600)
    picture = image.convert("RGB")
    pen = ImageDraw.Draw(picture)
    colours = [_colour(label) for label in labels.tolist()]
    for n, points in enumerate(polygons.tolist()):
        colour = _GREY if ignore is not None and ignore[n] else colours[n]
        pen.line([tuple(point) for point in (*points, *points[:2])], colour, width, joint="curve")
    notes = []
    if columns and "epistemic" in columns:
        draw_uncertainty(pen, polygons, columns, colours, width)
        notes = LEGEND
    if scores is not None and len(scores) <= _MOST_CAPTIONS:
        _, _, wide, high = font.getbbox("0.000")
        taken: list[tuple[float, float]] = []
        for points, score, colour in zip(polygons.tolist(), scores.tolist(), colours, strict=True):
            x, y = min(points, key=lambda point: point[1])
            x, y = min(max(x, wide / 2), picture.width - wide / 2), max(y - 2, high)
            if all(abs(x - u) > wide or abs(y - v) > high for u, v in taken):
                taken.append((x, y))
                pen.text((x, y), f"{score:.2f}", colour, font, "mb", stroke_width=2, stroke_fill=0)
    counts = enumerate(labels.bincount().tolist())
    entries = [(f"{classes[label]} ({count})", _colour(label)) for label, count in counts if count]
    return _with_legend(picture, entries + notes, font)


def _colour(label: int) -> tuple[int, ...]:
    # Golden-ratio steps keep neighbouring classes far apart in hue, however many there are.
    hue = (0.13 + label * 0.618034) % 1
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.62, 1))


def _with_legend(
    picture: Image.Image,
    entries: list[tuple[str, tuple[int, ...]]],
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont,
) -> Image.Image:
    line = round(font.getbbox("Ag")[3] * 1.4)
    places: list[tuple[float, float]] = []
    x, y = line / 2, picture.height
    for text, _ in entries:
        length = font.getlength(text)
        if x + length > picture.width and places:
            x, y = line / 2, y + line
        places.append((x, y + line / 2))
        x += length + line
    framed = Image.new("RGB", (picture.width, y + line), (24, 24, 24))
    framed.paste(picture)
    pen = ImageDraw.Draw(framed)
    for place, (text, colour) in zip(places, entries, strict=True):
        pen.text(place, text, colour, font, "lm")
    return framed
