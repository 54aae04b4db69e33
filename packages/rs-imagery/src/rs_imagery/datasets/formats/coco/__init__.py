"""A dataset in COCO files."""

import re
from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.coco.conventions import (
    is_turned,
    masks_are_objects,
    outlines_are_boxes,
)
from rs_imagery.datasets.formats.coco.label_file import Page, read_page
from rs_imagery.datasets.labels.annotations import Label
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder, Found
from rs_imagery.datasets.labels.listed_images import ImageFinder, splits_by_name
from rs_imagery.datasets.labels.values import blaming
from rs_imagery.datasets.splits import split_named
from rs_imagery.errors import DataError
from rs_imagery.files.problems import ReadOptions

NAME, LISTS_IMAGES = "coco", True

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


def recognise(folder: Folder, options: ReadOptions) -> Found:
    """Return the files with COCO's keys, and beside those any `val.json` that may be damaged."""
    keys = folder.json_keys
    known = {file for file, seen in keys.items() if any(pair <= seen for pair in _KEYS)}
    if not known:
        return Found(list(keys) if folder.is_file else [], sure=False)
    return Found(
        [f for f, seen in keys.items() if f in known or (not seen and split_named(f.stem))]
    )


def read(folder: Folder, files: list[Path], options: ReadOptions) -> Dataset | None:
    # COCO's own download keeps its other tasks' files beside the boxes.
    files = [file for file in files if not _OTHER_TASK.match(file.name)] or files
    pages = {file: page for file in files if (page := read_page(file, options.problems))}
    splits = splits_by_name(folder, list(pages))
    pages = {f: page for f, page in pages.items() if page.annotations or splits[f] != "test"}
    if not pages:
        return None
    # One decision for all files, so that train and val have the same kind of label.
    annotations = [annotation for page in pages.values() for annotation in page.annotations]
    declared = options.outlines or all(page.oriented for page in pages.values())
    boxes_as_outlines = not declared and outlines_are_boxes(annotations)
    crowd_masks = not masks_are_objects(annotations)

    draft, finder = Draft(folder, options.problems), ImageFinder(folder, options)
    if boxes_as_outlines:
        draft.notes.append("The outlines are turned rectangles, so they are read as the boxes.")
    for file, page in pages.items():
        outlines = options.outlines or page.oriented or boxes_as_outlines
        _add_labels(draft, file, page, outlines, crowd_masks)
        draft.add(splits[file], finder.sheets(page.entries, file, splits[file]))
    return draft.dataset(NAME, all_in_splits=True)


def _add_labels(draft: Draft, file: Path, page: Page, outlines: bool, crowd_masks: bool) -> None:
    """Give each of the page's entries its labels."""
    without_outline = single_masks = 0
    for one in page.annotations:
        with draft.problems.noting(), blaming(file, one.where):
            crowd = one.crowd and (crowd_masks or not one.is_mask)
            single_masks += one.crowd and not crowd
            # A rotation turns the bbox, unless the outline already shows the turn.
            fitted = is_turned(one) if one.rotation() else outlines and not (crowd and one.is_mask)
            if not one.rotation() and (key := one.unknown_turn()):
                if not (is_turned(one) or (outlines and one.polygons)):
                    raise DataError(
                        f"{file}, {one.where}: tools mean different things by {key}. If it is "
                        "clockwise degrees about the bbox's centre, move it to attributes as "
                        "rotation. Otherwise give the corners as segmentation, or remove it."
                    )
                fitted = True
            corners = one.outline_box() if fitted else None
            without_outline += outlines and not (corners or crowd or one.rotation())
            label = Label(corners or one.bbox(), one.name, one.where, one.difficult, crowd)
            one.entry.labels.append(label)

    labels = [label for entry in page.entries for label in entry.labels]
    if labels and all(0 < max(map(abs, label.corners)) < 1.5 for label in labels):
        raise DataError(f"{file} holds fractions of the image's size. Give each bbox in pixels.")
    for count, note in (
        (sum(label.crowd for label in labels), "marked iscrowd, which count as regions to ignore"),
        (single_masks, "masks are read as single objects, since every mask is marked iscrowd"),
        (without_outline, "have no outline, so their bbox is used"),
    ):
        if count:
            draft.notes.append(f"{file}: {count} {note}.")
