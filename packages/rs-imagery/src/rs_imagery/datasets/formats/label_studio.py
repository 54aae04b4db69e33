"""Label Studio: its JSON or JSON-MIN export, which is a list of tasks with their images."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.labels import values
from rs_imagery.datasets.labels.annotations import Label, fitted_corners, turned_corners
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder, subject_of
from rs_imagery.datasets.labels.interface import LabelFormat
from rs_imagery.datasets.labels.listed_images import ImageFinder, ListedImage, splits_by_name
from rs_imagery.datasets.labels.points import point_label
from rs_imagery.files.finding import IMAGE_SUFFIXES, as_path
from rs_imagery.files.text import read_json
from rs_imagery.raster.decoding.opening import image_size
from rs_imagery.words import counted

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

_SHAPE_KEYS = frozenset(("x", "points", "rle", "vertices"))


@dataclass(frozen=True)
class Region:
    """One shape that was drawn on an image, measured in percentages of the image's size."""

    where: str
    fields: dict[str, Any]  # the keys of its result, merged with those of its `value`
    chosen: list[str] = field(default_factory=list)  # what a Choices or Taxonomy tag gave it

    @property
    def tool(self) -> str:
        """The name of the tag that it was drawn with."""
        return str(self.fields.get("from_name"))

    @property
    def target(self) -> str:
        """The name of the image that it is drawn on, which JSON-MIN leaves out."""
        return str(self.fields.get("to_name") or "")

    @property
    def kind(self) -> str:
        """Its type of shape, such as `rectangle` or `keypoint`."""
        return str(self.fields.get("type", "keypoint")).removesuffix("labels")

    def size(self) -> tuple[int, int] | None:
        """Return the width and height of its image in pixels, if the file gives them."""
        return values.size(self.fields.get("original_width"), self.fields.get("original_height"))

    def name(self, tool_has_choices: bool) -> str:
        """Return its class: its label, or else its choice, or else the name of its tool."""
        lists = [names for key, names in self.fields.items() if key.endswith("labels")]
        if not (lists or tool_has_choices):
            return values.class_name(self.fields["from_name"])
        labels = [name for names in lists for name in list.copy(names)] if lists else self.chosen
        if len(names := set(map(values.class_name, labels))) != 1:
            kind = "labels" if lists else "choices"
            raise ValueError(f"this region has {len(names)} {kind}, and an object has one class")
        return names.pop()

    def corners(self, width: int, height: int) -> list[float] | None:
        """Return its box in pixels, or None if it encloses nothing."""

        def pixels(across: str, down: str) -> tuple[float, float]:
            x, y = (values.number(self.fields[key]) for key in (across, down))
            return x * width / 100, y * height / 100

        if "rle" in self.fields:
            raise ValueError("brush strokes are not read, so draw a box or a polygon around it")
        if "points" in self.fields:
            points = values.pairs(self.fields["points"])
            return fitted_corners([(x * width / 100, y * height / 100) for x, y in points])
        angle = math.radians(values.number(self.fields.get("rotation") or 0))
        if "radiusX" in self.fields:
            across, down = pixels("radiusX", "radiusY")
            return turned_corners(*pixels("x", "y"), 2 * across, 2 * down, angle)
        if "height" not in self.fields and self.kind != "rectangle":
            return None
        # A rectangle turns clockwise about its top left corner, which x and y give.
        (x, y), (across, down) = pixels("x", "y"), pixels("width", "height")
        cos, sin = math.cos(angle), math.sin(angle)
        centre = x + (across * cos - down * sin) / 2, y + (across * sin + down * cos) / 2
        return turned_corners(*centre, across, down, angle)


def recognise(folder: Folder) -> list[Path]:
    """Return the JSON files with Label Studio's keys."""
    return folder.json_files(*_KEYS)


def read(folder: Folder, files: list[Path]) -> Dataset:
    """Return the dataset, in the splits that its files' names give."""
    draft, finder = Draft(folder), ImageFinder(folder)
    names = {_as_uploaded(image.name): image.name for image in folder.images}
    names |= {image.name.casefold(): image.name for image in folder.images}
    for file, split in splits_by_name(folder, files).items():
        entries, tasks = [], list(_labelled_tasks(draft, file))
        with_choices = {r.tool for _, _, regions in tasks for r in regions if r.chosen}
        for where, address, regions in tasks:
            entry = ListedImage(_file_name(address, names), None)
            for region in regions:
                position = f"{where}, {region.where}"
                with draft.problems.noting(), values.blaming(file, position):
                    entry.size = entry.size or region.size()
                    # Imported annotations may lack the size that their percentages refer to.
                    entry.size = entry.size or image_size(finder.find(entry.file_name, file, split))
                    if corners := region.corners(*entry.size):
                        name = region.name(region.tool in with_choices)
                        entry.labels.append(Label(corners, name, position))
                    elif "x" not in region.fields:
                        draft.skip_shape(region.kind, file, position)
                    elif draft.takes_points(region.kind, file, position):
                        x, y = (values.number(region.fields[axis]) / 100 for axis in "xy")
                        name, (width, height) = region.name(region.tool in with_choices), entry.size
                        entry.labels.append(point_label(x * width, y * height, name, position))
            entries.append(entry)
        draft.add(split, finder.pair(entries, file, split))
    return draft.dataset("label-studio", all_in_splits=True)


def _labelled_tasks(draft: Draft, file: Path) -> Iterator[tuple[str, str, list[Region]]]:
    """Yield each image's position in the file, its address, and the regions of one annotation.

    That is the annotation marked as ground truth, or else the last to be changed. A task that was
    skipped or has only predictions is not labelled, so it is not background either.
    """
    content, unlabelled = read_json(file), 0
    submitted = []
    for number, task in enumerate(content if isinstance(content, list) else [content]):
        with draft.problems.noting(), values.blaming(file, where := f"tasks[{number}]"):
            annotations = [a for a in _annotations(task) if not a.get("was_cancelled")]
            unlabelled += not annotations
            submitted += [(where, task, a, _regions_of(a)) for a in annotations]
    # A task may show an image only for comparison, so only those that regions name are read.
    targets = sorted({region.target for *_, regions in submitted for region in regions}) or [""]
    by_image: dict[str, list[tuple[tuple[bool, str, int], str, list[Region]]]] = {}
    for where, task, annotation, regions in submitted:
        with draft.problems.noting(), values.blaming(file, where):
            changed = str(annotation.get("updated_at") or annotation.get("created_at") or "")
            for address, drawn in _by_address(task, regions, targets).items():
                rivals = by_image.setdefault(address, [])
                rank = bool(annotation.get("ground_truth")), changed, len(rivals)
                rivals.append((rank, where, drawn))
    if unlabelled:
        draft.notes.append(f"Skipped {counted(unlabelled, 'task')} with no annotation in {file}.")
    if repeated := sum(len(rivals) > 1 for rivals in by_image.values()):
        draft.notes.append(
            f"{file} has several annotations for {counted(repeated, 'image')}. The one that is "
            "marked as ground truth is read, or else the latest."
        )
    for address, rivals in by_image.items():
        _, where, regions = max(rivals, key=lambda rival: rival[0])
        yield where, address, regions


def _regions_of(annotation: dict[str, Any]) -> list[Region]:
    """Return the drawn regions. A shape and its label may be two results that share an id."""
    if "result" not in annotation:  # JSON-MIN keeps each tool's values under the tool's name.
        found = [
            Region(f"{tool}[{number}]", {"from_name": tool} | value, _chosen(value))
            for tool, listed in annotation.items()
            if isinstance(listed, list)
            for number, value in enumerate(listed)
            if isinstance(value, dict) and not _SHAPE_KEYS.isdisjoint(value)
        ]
        labelled = [r for r in found if any(key.endswith("labels") for key in r.fields)]
        return labelled or [region for region in found if region.chosen] or found
    regions: dict[tuple[str, str], Region] = {}
    chosen: dict[str, list[str]] = {}
    for number, result in enumerate(annotation["result"] or []):
        value, name = result.get("value") or {}, str(result.get("id") or f"#{number}")
        chosen.setdefault(name, []).extend(_chosen(value))
        if not _SHAPE_KEYS.isdisjoint(value):
            shape = str([value.get(key) for key in ("x", "y", "points")])
            new = Region(f"result[{number}]", {}, chosen[name])
            region = regions.setdefault((name, shape), new)
            region.fields.update(result | value | region.fields)
    return list(regions.values())


def _chosen(value: dict[str, Any]) -> list[str]:
    """Return the choices in a result's value. Of a path through a taxonomy, the last is taken."""
    choices = [*list.copy(value.get("choices") or []), *list.copy(value.get("taxonomy") or [])]
    return [str(choice[-1] if isinstance(choice, list) else choice) for choice in choices]


def _annotations(task: dict[str, Any]) -> list[dict[str, Any]]:
    if "data" in task:
        return list(task.get("annotations") or task.get("completions") or [])
    # In JSON-MIN, and in the files that go to cloud storage, each entry is one annotation.
    return [task] if "result" in task or task.get("annotation_id") or _regions_of(task) else []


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
                f"no to_name says which of {', '.join(images)[:60]} is drawn on. Export as JSON, "
                "with each Image tag named as its key in data"
            )
        found[address].append(region)
    return found


def _images(task: dict[str, Any]) -> dict[str, str]:
    """Return the paths of a task's images by key. Keys can be anything, so suffixes decide."""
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
    """Return a file name as Label Studio stores it, without spaces or punctuation."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_")).casefold()


FORMAT = LabelFormat("label-studio", "Label Studio's JSON", recognise, read, lists_images=True)
