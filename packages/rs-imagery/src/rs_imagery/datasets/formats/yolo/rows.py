"""The rows of YOLO's label files: a class number, then a box or an outline, and any keypoints."""

from collections.abc import Sequence

from rs_imagery.datasets.formats.yolo.layout import Description
from rs_imagery.datasets.labels.annotations import Label, fitted_corners, upright_corners
from rs_imagery.files.text import Row, is_number
from rs_imagery.words import counted

_LARGEST_FRACTION = 2  # Corners just outside the image pass 1, but only pixels pass this.
_OVERHANG = 0.05  # of the image's side
_REACH = 0.75  # of a box's side, from its centre


def count_keypoint_fields(rows: Sequence[Row]) -> int:
    """Return how many fields follow each box if they are keypoints (x, y, visibility), else 0."""
    longer = [row.fields for row in rows if len(row.fields) > 5]
    if len({len(fields) for fields in longer}) != 1 or len(longer[0]) % 3 != 2:
        return 0
    if not all(is_number(field) for fields in longer for field in fields):
        return 0
    numbers = [list(map(float, fields)) for fields in longer]
    flags = {flag for row in numbers for flag in row[7::3]}
    # An outline at the image's edge has 0 and 1 too, but it does not start with a box around it.
    in_boxes = 2 in flags or 2 * sum(map(_has_keypoints_in_box, numbers)) > len(numbers)
    return len(longer[0]) - 5 if flags <= {0, 1, 2} and in_boxes else 0


def _has_keypoints_in_box(row: Sequence[float]) -> bool:
    """Return whether a row's box is in the image, and each keypoint is near it or is 0 0."""
    x, y, width, height = row[1:5]
    overhang = max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) - 0.5
    return overhang <= _OVERHANG and all(
        u == v == 0 or (abs(u - x) <= _REACH * width and abs(v - y) <= _REACH * height)
        for u, v in zip(row[5::3], row[6::3], strict=True)
    )


def label_of(row: Row, description: Description, size: tuple[int, int]) -> Label:
    """Return the object in a row, in the pixels of an image whose width and height are `size`."""
    fields = row.fields
    if description.keypoint_fields:
        if len(fields) not in (5, 5 + description.keypoint_fields):
            raise row.error(
                f"this row has {len(fields)} fields, but kpt_shape asks for a class number, a box "
                f"and {description.keypoint_fields} more numbers. Correct the row or kpt_shape."
            )
        fields = fields[:5]
    if len(fields) < 5 or len(fields) % 2 == 0:
        raise row.error(
            f"this row has {counted(len(fields), 'field')}. Expected a class number, then either "
            "a centre, a width and a height, or the corners. Leave out any score."
        )
    number, *fractions = row.numbers(fields)
    if number not in description.names:
        raise row.error(f"the class {number:g} has no name. Add it to the dataset's names.")
    if max(map(abs, fractions)) > _LARGEST_FRACTION:
        raise row.error("these are not fractions of the image's size. Divide the pixels by it.")
    pixels = [fraction * size[n % 2] for n, fraction in enumerate(fractions)]
    if len(pixels) == 4:
        x, y, width, height = pixels
        corners = upright_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    else:
        corners = fitted_corners(pixels)
    return Label(corners, description.names[int(number)], f"line {row.line}")
