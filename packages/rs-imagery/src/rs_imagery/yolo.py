"""A dataset in YOLO's layout: upright boxes, oriented ones or outlines, as shares of the image."""

from collections.abc import Iterator
from pathlib import Path

from rs_imagery.dataset import Dataset
from rs_imagery.decoding import image_size
from rs_imagery.files import IMAGE_SUFFIXES, by_stem
from rs_imagery.problems import Problems, ReadOptions
from rs_imagery.sheets import Label, Sheet, assemble, fitted_corners, upright_corners
from rs_imagery.text import Row, read_rows
from rs_imagery.yolo_layout import find_description

_LARGEST_SHARE = 2  # Real corners pass 1, but pixels pass this.
_SIZE_IF_UNKNOWN = (1000, 1000)


def read_yolo(root: Path, options: ReadOptions) -> Dataset | None:
    """None if `root` neither is nor has a YAML file of class names, or a classes.txt."""
    if (description := find_description(root, options.labels)) is None:
        return None
    problems, sheets, unlabelled, widths = options.problems, dict[str, list[Sheet]](), 0, set[int]()
    for split, (images, files) in description.splits.items():
        named, labelled = by_stem(images), by_stem(files)
        for stem, path in sorted((labelled | named).items()):
            image, file, size = named.get(stem), labelled.get(stem), _SIZE_IF_UNKNOWN
            if file and not image:
                expected = ", ".join(IMAGE_SUFFIXES[:3])
                problems.fault(f"{file} has no image ({expected}, ...) to give its size. Add it.")
            elif file and image:
                with problems.noting():
                    size = image_size(image)
            labels = list(_labels(file, description.names, size, problems, widths)) if file else []
            sheets.setdefault(split, []).append(Sheet(path.stem, image, file, labels))
            unlabelled += file is None
    notes = [f"Images with no label file count as background: {unlabelled}."] if unlabelled else []
    layout = "yolo-obb" if widths == {9} else "yolo"
    return assemble(root, layout, sheets, problems, [*description.notes, *notes])


def _labels(
    file: Path, names: dict[int, str], size: tuple[int, int], problems: Problems, widths: set[int]
) -> Iterator[Label]:
    with problems.noting():
        for row in read_rows(file, least_fields=5):
            with problems.noting():
                label = _label(row, names, size)
                widths.add(len(row.fields))
                yield label


def _label(row: Row, names: dict[int, str], size: tuple[int, int]) -> Label:
    if len(row.fields) < 5 or len(row.fields) % 2 == 0:
        raise row.error(
            f"{len(row.fields)} fields. Expected a class number, then either a centre, a width "
            "and a height or the corners, with no score."
        )
    number, *shares = row.numbers(row.fields)
    if number not in names:
        raise row.error(f"the class {number:g} has no name. Add it to the dataset's names.")
    if max(map(abs, shares)) > _LARGEST_SHARE:
        raise row.error("these are not shares of the image's size. Divide them by it.")
    pixels = [share * size[n % 2] for n, share in enumerate(shares)]
    if len(pixels) == 4:
        x, y, width, height = pixels
        corners = upright_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    else:
        corners = fitted_corners(list(zip(pixels[::2], pixels[1::2], strict=True)))
    return Label(corners, names[int(number)], f"line {row.line}")
