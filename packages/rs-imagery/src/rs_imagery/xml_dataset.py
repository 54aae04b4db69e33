"""A dataset with an XML file for each image, beside it or in a folder of their own."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rs_imagery.dataset import Dataset
from rs_imagery.errors import DataError
from rs_imagery.files import IMAGE_SUFFIXES, as_path, find_files, shared_folder
from rs_imagery.problems import ReadOptions
from rs_imagery.sheets import Sheet, assemble
from rs_imagery.splits import SPLIT_NAMES, UNSPLIT, split_named
from rs_imagery.text import MAX_BYTES, read_text
from rs_imagery.xml_labels import Annotation, read_annotation

# DIOR has both kinds of box, and HRSC2016 repeats its full set as Train and Test.
_PREFERRED = ("oriented bounding boxes", "fulldataset")
_SIZE_SLACK = 0.05  # DIOR's two sets of labels differ on some images' sizes.
_OUR_ROOT = re.compile(rb"<(annotation|hrsc_image|!entity)[\s>]", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"segmentation.*|.*masks?", re.IGNORECASE)


def read_xml_dataset(root: Path, options: ReadOptions) -> Dataset | None:
    """None if `root` has no such files."""
    files = [root] if root.is_file() else find_files(root, [".xml"])
    files = [f for f in files if f.suffix.lower() == ".xml" and not f.match("*.aux.xml")]
    if not any(map(_starts_as_labels, files)):
        return None
    folder = root.parent if root.is_file() else root
    files, notes = _chosen(files, folder, options.labels)
    problems, content, faults = options.problems, {}, len(options.problems.faults)
    for file in files:
        with problems.noting():
            if annotation := read_annotation(file, problems):
                content[file] = annotation
    if not content and len(problems.faults) == faults:
        return None

    images, sheets = _Images(folder), dict[str, list[Sheet]]()
    for file, split in _splits(folder, list(content), notes).items():
        image, own = None, content[file]
        with problems.noting():
            image = images.of(file, own)
        if image is None and options.images:
            raise DataError(f"{file} has no image of that name. Add the image or remove the file.")
        name = (image or file).stem
        sheets.setdefault(split, []).append(Sheet(name, image, file, own.labels, own.size))
    for own_sheets in sheets.values():
        _refuse_repeats(own_sheets)
    unused = images.count - len({one.image for own in sheets.values() for one in own} - {None})
    if unused and root.is_dir():
        notes.append(f"Images with no XML file are passed over: {unused}.")
    layouts = Counter(own.layout for own in content.values())
    layout = next((name for name, _ in layouts.most_common() if name != "voc"), "voc")
    if layout == "voc" and any("horizontal bounding boxes" in str(f).lower() for f in content):
        layout = "dior"
    dataset = assemble(root, layout, sheets, problems, notes)
    return dataset.with_scenes(lambda scene: [replace(scene, size_slack=_SIZE_SLACK)])


def _starts_as_labels(file: Path) -> bool:
    """Imagery comes with XML of its own, whose faults are none of our business."""
    with file.open("rb") as stream:
        return bool(_OUR_ROOT.search(stream.read(2**16).replace(b"\0", b"")))


def _chosen(files: list[Path], root: Path, wanted: str | None) -> tuple[list[Path], list[str]]:
    def within(word: str) -> list[Path]:
        return [
            file for file in files if word in "/".join(file.parts[len(root.parts) : -1]).lower()
        ]

    if wanted and files:
        if not (chosen := within(wanted.lower())):
            raise DataError(f"{root}: --labels {wanted} is part of no XML folder's name.")
        return chosen, []
    for word in _PREFERRED:
        if 0 < len(chosen := within(word)) < len(files):
            return chosen, [f"Reading {chosen[0].parent}. --labels chooses another folder."]
    return files, []


def _splits(root: Path, files: Sequence[Path], notes: list[str]) -> dict[Path, str]:
    """By the lists in ImageSets, or else by the folders' names."""
    lists = {
        SPLIT_NAMES[file.stem.lower()]: file
        for file in find_files(root, [".txt"])
        if file.stem.lower() in SPLIT_NAMES
        and re.fullmatch(r"(.*/)?imagesets(/main)?", file.parent.as_posix().lower())
    }
    if {"train", "val"} <= lists.keys():
        lists.pop("trainval", None)
    elif "trainval" in lists:
        lists = {name: file for name, file in lists.items() if name not in ("train", "val")}
    if not lists:
        by_folder = {p: split_named(str(p.relative_to(root))) for p in {f.parent for f in files}}
        splits = {file: by_folder[file.parent] for file in files}
    else:
        listed: dict[str, str] = {}
        for split, file in sorted(lists.items()):
            for name in filter(None, map(_listed_name, read_text(file, MAX_BYTES).splitlines())):
                if (other := listed.setdefault(name, split)) != split:
                    raise DataError(f"{file} and {lists[other]} both list {name}. Keep it in one.")
        splits = {file: listed.get(file.stem.casefold()) for file in files}
        if absent := len(listed.keys() - {file.stem.casefold() for file in files}):
            notes.append(f"Names in ImageSets that have no XML file: {absent}.")
    if not any(splits.values()) and not lists:
        return dict.fromkeys(files, UNSPLIT)
    if loose := [file for file, split in splits.items() if not split]:
        notes.append(f"XML files in no split are passed over: {len(loose)}, such as {loose[0]}.")
    return {file: split for file, split in splits.items() if split}


def _listed_name(line: str) -> str:
    path = as_path(line.strip().casefold())
    return path.stem if path.suffix in (".xml", *IMAGE_SUFFIXES) else path.name


def _refuse_repeats(sheets: Sequence[Sheet]) -> None:
    seen: dict[object, Sheet] = {}
    for sheet in sheets:
        if (other := seen.setdefault(sheet.name.casefold(), sheet)) is not sheet:
            raise DataError(
                f"{other.file} and {sheet.file} label images of one name. Choose with --labels "
                "and a part of the folder's name, or rename one."
            )


class _Images:
    def __init__(self, root: Path) -> None:
        self._by_stem: dict[str, list[Path]] = {}
        found = find_files(root, IMAGE_SUFFIXES)
        found = [path for path in found if not _MASK_FOLDER.fullmatch(path.parent.name)] or found
        for path in found:
            self._by_stem.setdefault(path.stem.casefold(), []).append(path)
        self.count = len(found)

    def of(self, file: Path, annotation: Annotation) -> Path | None:
        """Its namesake, since files get renamed and the name inside does not; else that name."""
        inside = _listed_name(annotation.image_name)
        found = self._by_stem.get(file.stem.casefold()) or self._by_stem.get(inside, [])
        if len(found) < 2:
            return next(iter(found), None)

        def nearness(image: Path) -> tuple[bool, int, bool]:
            return (
                split_named(str(image.parent)) == split_named(str(file.parent)),
                len(shared_folder([image, file]).parts),
                image.name.casefold() == as_path(annotation.image_name).name.casefold(),
            )

        best, second = sorted(found, key=nearness, reverse=True)[:2]
        if nearness(best) == nearness(second):
            raise DataError(f"{file} could label {best} or {second}. Move one of them away.")
        return best
