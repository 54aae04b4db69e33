"""Writing a dataset as YOLO: a text file for each image, and `data.yaml`."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import yaml

from rs_imagery.datasets.dataset import are_upright
from rs_imagery.datasets.image_copies import ImageCopy, NewDataset
from rs_imagery.datasets.splits import UNSPLIT
from rs_imagery.words import counted

_ROUNDING = 0.01  # pixels


def write(dataset: NewDataset) -> Iterator[str]:
    """Write upright boxes if all are upright, or else corners, and yield notes on what changed."""
    upright, changes = are_upright(dataset.objects), Counter[str]()
    for image in dataset.images:
        dataset.write_lines(image.label_path("labels", ".txt"), _rows(image, upright, changes))
    folders = {
        s: images[0].path.parent.as_posix() for s, images in dataset.splits.items() if images
    }
    train = [folders.pop(name) for name in ("train", "trainval", UNSPLIT) if name in folders]
    content = ({"train": train[0]} if train else {}) | folders
    names = {"names": dict(enumerate(dataset.classes))}
    text = yaml.safe_dump(content | names, sort_keys=False, allow_unicode=True)
    (dataset.root / "data.yaml").write_text(text, encoding="utf-8")
    for count, noun, note in (
        (dataset.count_difficult(), "object", "has no difficult objects, so {} became ordinary"),
        (dataset.count_crowds(), "region", "has no regions to ignore, so {} had to be left out"),
        (changes["cut"], "box", "allows no corner outside the image, so {} had to be cut"),
        (changes["outside"], "box", "allows no box outside the image, so {} had to be left out"),
    ):
        if count:
            yield f"YOLO {note.format(counted(count, noun))}."
    if train and "val" not in folders:
        yield "No image can be held out, so data.yaml names no val. Add one before you train on it."


def _rows(image: ImageCopy, upright: bool, changes: Counter[str]) -> Iterator[str]:
    """Yield a row for each object, and count in `changes` the boxes that are cut or outside.

    Ultralytics skips a whole image if one corner lies outside it.
    """
    from rs_imagery.datasets.formats.yolo.clipping import clipped  # Only writing needs shapely.

    objects, size = image.scene.objects[~image.scene.objects.crowds], image.require_size()
    polygons = objects.polygons.double().numpy()
    nearest = polygons.clip(0, size)
    beyond = np.abs(polygons - nearest).max((1, 2)) > _ROUNDING
    for n, label in enumerate(objects.labels.tolist()):
        if (corners := clipped(polygons[n], size) if beyond[n] else nearest[n]) is None:
            changes["outside"] += 1
            continue
        changes["cut"] += int(beyond[n])
        fractions = corners / size + 0.0  # Adding zero turns -0 into 0.
        low, high = fractions.min(0), fractions.max(0)
        row = np.hstack([(low + high) / 2, high - low]) if upright else fractions.flatten()
        yield " ".join([str(label), *(f"{number:.9f}" for number in row)])
