"""Drawing objects' outlines on an image, with captions and a legend."""

import colorsys
from collections import Counter
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from rs_boxes import ANY_CLASS
from rs_imagery.drawing.uncertainty import LEGEND, Colour, draw_uncertainty

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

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
    colours = [_colour(label) for label in labels.tolist()]
    for n, points in enumerate(polygons.tolist()):
        colour = _GREY if ignore is not None and ignore[n] else colours[n]
        pen.line([tuple(point) for point in (*points, *points[:2])], colour, width, joint="curve")
    notes: list[tuple[str, Colour]] = []
    if columns and "epistemic" in columns:
        draw_uncertainty(pen, polygons, columns, colours, width)
        notes += LEGEND
    words = []
    for name, names in (column_classes or {}).items():
        words.append([names[label] for label in (columns or {})[name].tolist()])
        notes += [(f"{name}: {word} ({n})", _GREY) for word, n in Counter(words[-1]).most_common()]
    if scores is not None and len(scores) <= _MOST_CAPTIONS:
        if columns and "probability" in columns:
            scores = columns["probability"]
            notes.append(("numbers: probability", _GREY))
        captions = zip((f"{score:.2f}" for score in scores.tolist()), *words, strict=True)
        _write_above(picture, polygons, [" ".join(parts) for parts in captions], colours, font)
    counts = enumerate(labels[labels != ANY_CLASS].bincount().tolist())
    entries = [(f"{classes[label]} ({count})", _colour(label)) for label, count in counts if count]
    return _with_legend(picture, entries + notes, font)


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


def _colour(label: int) -> Colour:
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
