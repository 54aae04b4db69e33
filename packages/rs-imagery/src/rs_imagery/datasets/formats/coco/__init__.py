"""COCO: a JSON file for each split, which lists images, categories and annotations."""

import re
from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.coco import conventions
from rs_imagery.datasets.formats.coco.label_file import CocoFile, read_file
from rs_imagery.datasets.formats.coco.writing import write
from rs_imagery.datasets.labels.annotations import Label, are_fractions
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder
from rs_imagery.datasets.labels.interface import Guessed, LabelFormat
from rs_imagery.datasets.labels.listed_images import ImageFinder, splits_by_name
from rs_imagery.datasets.labels.values import blaming
from rs_imagery.datasets.splits import split_named
from rs_imagery.errors import DataError
from rs_imagery.words import counted

_KEYS = (
    {"images", "file_name"},
    {"images", "categories"},
    {"annotations", "categories"},
    {"annotations", "category_id"},
    {"file_name", "category_id"},
    {"categories", "category_id"},
    {"info", "category_id"},
    {"licenses", "supercategory"},
)
_OTHER_TASK = re.compile(r"(captions|panoptic|person_keypoints|stuff)_", re.IGNORECASE)


def recognise(folder: Folder) -> list[Path]:
    """Return the files with COCO's keys, and beside those any `val.json` that may be damaged."""
    keys = folder.json_keys
    if not (known := set(folder.json_files(*_KEYS))):
        return Guessed(keys if folder.is_file else [])
    return [f for f, seen in keys.items() if f in known or (not seen and split_named(f.stem))]


def read(folder: Folder, files: list[Path]) -> Dataset | None:
    """Return the dataset, or None if none of the files labels any images."""
    # COCO's own download keeps its other tasks' files beside the boxes.
    files = [file for file in files if not _OTHER_TASK.match(file.name)] or files
    contents = {file: coco for file in files if (coco := read_file(file, folder.problems))}
    splits = splits_by_name(folder, list(contents))
    contents = {f: coco for f, coco in contents.items() if coco.annotations or splits[f] != "test"}
    if not contents:
        return None
    # These are decided for all files at once, so that train and val have the same kind of label.
    annotations = [annotation for coco in contents.values() for annotation in coco.annotations]
    declared = folder.options.outlines or all(coco.oriented for coco in contents.values())
    boxes_as_outlines = not declared and conventions.outlines_are_boxes(annotations)
    crowd_masks = not conventions.masks_are_objects(annotations)

    draft, finder = Draft(folder), ImageFinder(folder)
    if boxes_as_outlines:
        draft.notes.append("The outlines are rotated rectangles, so they are read as the boxes.")
    for file, coco in contents.items():
        outlines = folder.options.outlines or coco.oriented or boxes_as_outlines
        _add_labels(draft, file, coco, outlines, crowd_masks)
        draft.add(splits[file], finder.pair(coco.images, file, splits[file]))
    return draft.dataset("coco", all_in_splits=True)


def _add_labels(
    draft: Draft, file: Path, coco: CocoFile, outlines: bool, crowd_masks: bool
) -> None:
    """Give each of a file's images its labels.

    With `outlines`, boxes are fitted to the segmentations. Without `crowd_masks`, a mask that is
    marked `iscrowd` is an ordinary object.
    """
    without_outline = single_masks = 0
    for annotation in coco.annotations:
        with draft.problems.noting(), blaming(file, where := annotation.where):
            crowd = annotation.crowd and (crowd_masks or not annotation.is_mask)
            single_masks += annotation.crowd and not crowd
            fitted = outlines and not (crowd and annotation.is_mask)
            if rotation := annotation.rotation():  # It turns the bbox, unless the outline shows it.
                fitted = conventions.is_turned(annotation)
            elif key := annotation.unknown_turn():
                if not (conventions.is_turned(annotation) or (outlines and annotation.polygons)):
                    raise DataError(
                        f"{file}, {where}: tools mean different things by the key {key}. If it is "
                        "clockwise degrees about the bbox's centre, move it to attributes as "
                        "rotation. Otherwise give the corners as segmentation, or remove it."
                    )
                fitted = True
            corners = annotation.outline_box() if fitted else None
            without_outline += outlines and not (corners or crowd or rotation)
            corners, name = corners or annotation.bbox(), annotation.name
            annotation.image.labels.append(Label(corners, name, where, annotation.difficult, crowd))

    labels = [label for image in coco.images for label in image.labels]
    if are_fractions(labels):
        raise DataError(f"{file} holds fractions of the image's size. Give each bbox in pixels.")
    for count, note in (
        (sum(label.crowd for label in labels), "marked iscrowd. Such regions are ignored"),
        (single_masks, "with a mask. As every mask is marked iscrowd, that flag is ignored"),
        (without_outline, "with no outline. The bbox is used instead"),
    ):
        if count:
            draft.notes.append(f"{file} has {counted(count, 'annotation')} {note}.")


FORMAT = LabelFormat("coco", "COCO's JSON files", recognise, read, write, lists_images=True)
