"""Label Studio's JSON export, in full or as JSON-MIN: a list of tasks, each with one image."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rs_imagery.dataset import Dataset
from rs_imagery.datasets.draft import Draft
from rs_imagery.datasets.folder import Folder, Found
from rs_imagery.datasets.formats import values
from rs_imagery.datasets.formats.coco_labels import MAX_BYTES
from rs_imagery.datasets.formats.label_studio_regions import Region, regions_of
from rs_imagery.datasets.listed_images import Entry, ImageFinder, splits_by_name
from rs_imagery.decoding import image_size
from rs_imagery.files import IMAGE_SUFFIXES, as_path
from rs_imagery.problems import ReadOptions
from rs_imagery.sheets import Label
from rs_imagery.text import read_json

NAME, LISTS_IMAGES = "label-studio", True

_KEYS = (
    {"from_name", "value"},
    {"original_width", "original_height", "x"},
    {"original_width", "original_height", "points"},
    {"annotations", "result"},
    {"annotations", "data", "predictions"},
    {"annotations", "data", "project"},
    {"annotation_id", "annotator"},
)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def recognise(folder: Folder, options: ReadOptions) -> Found:
    return Found([f for f, seen in folder.json_keys.items() if any(k <= seen for k in _KEYS)])


def read(folder: Folder, files: list[Path], options: ReadOptions) -> Dataset | None:
    draft, finder = Draft(folder, options.problems), ImageFinder(folder, options)
    names = {_as_uploaded(image.name): image.name for image in folder.images}
    names |= {image.name.casefold(): image.name for image in folder.images}
    for file, split in splits_by_name(folder, files).items():
        entries = []
        for where, address, regions in _labelled_tasks(draft, file):
            entry = Entry(_file_name(address, names), None)
            for region in regions:
                place = f"{where}, {region.where}"
                with draft.problems.noting(), values.blaming(file, place):
                    entry.size = entry.size or region.size()
                    # Annotations that were imported may lack the size that their percents are of.
                    entry.size = entry.size or image_size(finder.find(entry.file_name, file, split))
                    if corners := region.corners(*entry.size):
                        entry.labels.append(Label(corners, region.name(), place))
                    else:
                        draft.pass_over(region.kind, file, place)
            entries.append(entry)
        draft.add(split, finder.sheets(entries, file, split))
    return draft.dataset(NAME, all_in_splits=True)


def _labelled_tasks(draft: Draft, file: Path) -> Iterator[tuple[str, str, list[Region]]]:
    """Return each image's place in the file, its address, and the regions of one annotation.

    That is the one marked as ground truth, or else the last to be changed. A task that was skipped
    or has only predictions is not labelled, so it is no background either.
    """
    page, unlabelled = read_json(file, MAX_BYTES), 0
    by_image: dict[str, list[tuple[tuple[bool, str, int], str, list[Region]]]] = {}
    for number, task in enumerate(page if isinstance(page, list) else [page]):
        with draft.problems.noting(), values.blaming(file, where := f"tasks[{number}]"):
            annotations = [one for one in _annotations(task) if not one.get("was_cancelled")]
            unlabelled += not annotations
            for one in annotations:
                regions = regions_of(one)
                rivals = by_image.setdefault(_address(task), [])
                changed = str(one.get("updated_at") or one.get("created_at") or "")
                rank = bool(one.get("ground_truth")), changed, len(rivals)
                rivals.append((rank, where, regions))
    if unlabelled:
        draft.notes.append(f"{file}: tasks with no annotation are passed over: {unlabelled}.")
    if repeated := sum(len(rivals) > 1 for rivals in by_image.values()):
        draft.notes.append(
            f"{file}: images with several annotations: {repeated}. The one that is marked as "
            "ground truth is read, or else the latest."
        )
    for address, rivals in by_image.items():
        _, where, regions = max(rivals, key=lambda rival: rival[0])
        yield where, address, regions


def _annotations(task: dict[str, Any]) -> list[dict[str, Any]]:
    if "data" in task:
        return list(task.get("annotations") or task.get("completions") or [])
    # In JSON-MIN, and in the files that go to cloud storage, each entry is one annotation.
    return [task] if "result" in task or task.get("annotation_id") or regions_of(task) else []


def _address(task: dict[str, Any]) -> str:
    """Return the task's image. Its key is the project's choice, so it is known by its suffix."""
    data = task["task"]["data"] if "result" in task else task.get("data", task)
    texts = [value for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    for text in texts:
        local = unquote(text.partition("?d=")[2])
        path = local or (text.partition("?")[0] if "://" in text else text)
        if as_path(path).suffix.lower() in IMAGE_SUFFIXES:
            return path
    raise ValueError("its data names no image file")


def _file_name(address: str, names: dict[str, str]) -> str:
    """Return the address with the name that the image had before it was uploaded, if need be."""
    path = as_path(address)
    spellings = (path.name, unquote(path.name))
    for name in (*spellings, *(_UPLOAD_PREFIX.sub("", name) for name in spellings)):
        if name.casefold() in names:
            return str(as_path(unquote(str(path.parent))) / names[name.casefold()])
    return (
        str(path.parent / _UPLOAD_PREFIX.sub("", path.name)) if "upload" in path.parts else address
    )


def _as_uploaded(name: str) -> str:
    """Return a name as the server stores it, with no spaces or marks."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_")).casefold()
