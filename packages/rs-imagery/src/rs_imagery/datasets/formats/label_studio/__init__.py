"""Label Studio's JSON export, in full or as JSON-MIN: a list of tasks, each with its images."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.coco.label_file import MAX_BYTES
from rs_imagery.datasets.formats.label_studio.regions import Region, regions_of
from rs_imagery.datasets.labels import values
from rs_imagery.datasets.labels.annotations import Label
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder, Found, subject_of
from rs_imagery.datasets.labels.listed_images import Entry, ImageFinder, splits_by_name
from rs_imagery.files.finding import IMAGE_SUFFIXES, as_path
from rs_imagery.files.problems import ReadOptions
from rs_imagery.files.text import read_json
from rs_imagery.raster.decoding.opening import image_size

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
        entries, tasks = [], list(_labelled_tasks(draft, file))
        with_choices = {one.tool for _, _, regions in tasks for one in regions if one.chosen}
        for where, address, regions in tasks:
            entry = Entry(_file_name(address, names), None)
            for region in regions:
                place = f"{where}, {region.where}"
                with draft.problems.noting(), values.blaming(file, place):
                    entry.size = entry.size or region.size()
                    # Annotations that were imported may lack the size that their percents are of.
                    entry.size = entry.size or image_size(finder.find(entry.file_name, file, split))
                    if corners := region.corners(*entry.size):
                        name = region.name(region.tool in with_choices)
                        entry.labels.append(Label(corners, name, place))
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
    submitted = []
    for number, task in enumerate(page if isinstance(page, list) else [page]):
        with draft.problems.noting(), values.blaming(file, where := f"tasks[{number}]"):
            annotations = [one for one in _annotations(task) if not one.get("was_cancelled")]
            unlabelled += not annotations
            submitted += [(where, task, one, regions_of(one)) for one in annotations]
    # A task may show an image only for comparison. One that is drawn on elsewhere is labelled.
    targets = sorted({region.target for *_, regions in submitted for region in regions}) or [""]
    by_image: dict[str, list[tuple[tuple[bool, str, int], str, list[Region]]]] = {}
    for where, task, one, regions in submitted:
        with draft.problems.noting(), values.blaming(file, where):
            changed = str(one.get("updated_at") or one.get("created_at") or "")
            for address, drawn in _by_address(task, regions, targets).items():
                rivals = by_image.setdefault(address, [])
                rivals.append(((bool(one.get("ground_truth")), changed, len(rivals)), where, drawn))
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


def _by_address(
    task: dict[str, Any], regions: list[Region], targets: list[str]
) -> dict[str, list[Region]]:
    """Return the regions on each of the task's images that one of the `targets` names."""
    images = _images(task)
    addresses = {target: _address(images, target) for target in targets}
    found: dict[str, list[Region]] = {address: [] for address in addresses.values() if address}
    for region in regions:
        if not (address := addresses[region.target]):
            raise ValueError(
                f"no to_name says which of {', '.join(images)[:60]} is drawn on; export as JSON, "
                "with each Image tag named as its key in data"
            )
        found[address].append(region)
    return found


def _images(task: dict[str, Any]) -> dict[str, str]:
    """Return the task's images. Their keys are the project's choice, so their suffixes tell."""
    data, images = task["task"]["data"] if "result" in task else task.get("data", task), {}
    for key, text in data.items():
        if isinstance(text, str):
            local = unquote(text.partition("?d=")[2])
            path = local or (text.partition("?")[0] if "://" in text else text)
            if as_path(path).suffix.lower() in IMAGE_SUFFIXES:
                images[key] = path
    if not images:
        raise ValueError("its data names no image file")
    return images


def _address(images: dict[str, str], target: str) -> str | None:
    """Return the only image, or the one whose key is `target` or like it: `left` for `img-left`."""
    alike = {path for key, path in images.items() if subject_of(key) == subject_of(target)}
    paths = alike or set(images.values())
    return images.get(target) or (paths.pop() if len(paths) == 1 else None)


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
