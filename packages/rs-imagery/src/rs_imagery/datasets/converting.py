"""Writing a dataset in another label format, with copies of its images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rs_imagery.datasets import formats
from rs_imagery.datasets.classes import class_key
from rs_imagery.datasets.dataset import DONT_CARE, Dataset
from rs_imagery.datasets.image_copies import NewDataset, copy_images, needs_rendering
from rs_imagery.datasets.splits import UNSPLIT
from rs_imagery.errors import DataError
from rs_imagery.files.atomic import require_utf8_name, whole
from rs_imagery.raster.bands.layout import Reading
from rs_imagery.raster.store import RasterStore
from rs_imagery.words import counted


def writable_formats() -> list[str]:
    """Return the names of the label formats that `write_dataset` can write."""
    writable = (label_format for label_format in formats.FORMATS if label_format.write)
    return [name for known in writable for name in (known.name, *known.other_names)]


def write_dataset(
    dataset: Dataset, out: Path, format_name: str, bands: Sequence[int] | None = None
) -> list[str]:
    """Write a dataset with copies of its images, and return a note on each thing that changed.

    Args:
        dataset: The dataset to write. For YOLO, `val` is held out as in training if it is missing.
        out: A new or empty folder. It appears whole or not at all.
        format_name: One of `writable_formats()`, in any letter case.
        bands: The bands to write for VRTs and for parts of images, which cannot be copied.
    """
    chosen = next((found for found in formats.FORMATS if found.is_called(format_name)), None)
    if not (chosen and chosen.write):
        choices = ", ".join(writable_formats())
        raise DataError(f"Labels cannot be written as {format_name!r}. Choose from: {choices}.")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise DataError(f"{out} is not empty. Choose a new folder.")
    require_utf8_name(out.resolve())
    divided = _with_val(dataset) if chosen.needs_val else dataset
    notes = [note for note in divided.notes if note not in dataset.notes]
    with whole(out.resolve()) as root, RasterStore(0, reading=Reading(bands)) as store:
        splits = divided.splits.items()
        copies = {split: copy_images(scenes, root, split, store) for split, scenes in splits}
        new = NewDataset(root, dataset.classes, copies)
        return [*notes, *(chosen.write(new) or ()), *_shared_notes(new)]


def _with_val(dataset: Dataset) -> Dataset:
    """Return the dataset with `train` and `val` splits, held out as for training if possible."""
    source = next((name for name in ("train", "trainval", UNSPLIT) if name in dataset.splits), None)
    if source is None or {"train", "val"} <= dataset.splits.keys():
        return dataset
    try:
        held = dataset.for_training([source], "val" if "val" in dataset.splits else None)
    except DataError as error:
        return replace(dataset, notes=(*dataset.notes, f"No val split can be made: {error}"))
    train, val = ({(s.image, s.name) for s in held.splits[name]} for name in ("train", "val"))
    if val <= train:
        return dataset
    others = {name: scenes for name, scenes in dataset.splits.items() if name != source}
    return replace(held, splits=others | held.splits)


def _shared_notes(dataset: NewDataset) -> Iterator[str]:
    """Yield the notes that do not depend on the format."""
    if renamed := [image for image in dataset.images if image.path.stem != image.scene.name]:
        yield (
            f"Renamed {counted(len(renamed), 'image')}, since file names must be valid and unique. "
            f"For example, {renamed[0].scene.name!r} became {renamed[0].path}."
        )
    if missing := sum(image.scene.image is None for image in dataset.images):
        yield f"Wrote the labels of {counted(missing, 'missing image')}. Add each image yourself."
    if any(class_key(name) in DONT_CARE for name in dataset.classes):
        yield "DontCare is written as an ordinary class, so other tools may try to learn it."
    if any(needs_rendering(image.scene) for image in dataset.images):
        yield (
            "VRTs and parts of images were written as 8-bit images with three bands, which --bands "
            "chooses. The parts are not georeferenced. They come from labelled areas, and from "
            "tiles that overlap."
        )
