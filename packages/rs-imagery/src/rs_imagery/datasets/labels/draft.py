"""What a reader has found, and the rules that make a dataset of it in every format."""

import filecmp
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.labels.annotations import LabelledImage, assemble
from rs_imagery.datasets.labels.background import Placed, without_unlabelled
from rs_imagery.datasets.labels.folder import Folder, Subject
from rs_imagery.datasets.splits import UNSPLIT, splits_of_folders
from rs_imagery.errors import DataError
from rs_imagery.files.finding import distinct_stems
from rs_imagery.files.problems import Problems


@dataclass
class Draft:
    """A reader adds its sheets in their final order, with one for each image that has no file."""

    folder: Folder
    problems: Problems
    sheets: list[Placed] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    other_shapes: Counter[str] = field(default_factory=Counter)
    set_aside: set[tuple[str | None, Path]] = field(default_factory=set)

    def add(
        self, split: str | None, sheets: Sequence[LabelledImage], set_aside: bool = False
    ) -> None:
        """Add sheets to a split. `set_aside` says that the dataset itself put the images there."""
        self.sheets += [(split, sheet) for sheet in sheets]
        if set_aside:
            self.set_aside.update((split, sheet.image) for sheet in sheets if sheet.image)

    def add_by_folder(self, sheets: Sequence[LabelledImage]) -> None:
        """Add each to the split that its label file's folder names, or else its image's."""

        def folders(sheet: LabelledImage) -> list[PurePath]:
            paths = (path for path in (sheet.file, sheet.image) if path)
            return [PurePath(*self.folder.inside(path)[:-1]) for path in paths]

        places = list(map(folders, sheets))
        splits = splits_of_folders(folder for place in places for folder in place)
        for sheet, place in zip(sheets, places, strict=True):
            self.sheets.append((next(filter(None, map(splits.get, place)), None), sheet))

    def pass_over(self, kind: str, file: Path, where: str) -> None:
        """Count a shape that encloses nothing, such as a point or a line."""
        self.other_shapes[kind[:40]] += 1
        self.problems.doubts.append(f"{file}, {where}: a shape of the kind {kind[:40]} is skipped.")

    def dataset(self, layout: str, all_in_splits: bool = False) -> Dataset:
        """Return the dataset. With `all_in_splits`, labels beside the splits are an error."""
        if self.other_shapes:
            counts = ", ".join(f"{kind} {count}" for kind, count in self.other_shapes.items())
            if not any(sheet.labels for _, sheet in self.sheets):
                self.problems.fault(
                    f"{self.folder.root} has only shapes that give no box ({counts}). Draw the "
                    "objects as boxes or polygons."
                )
            self.notes.append(f"Shapes that give no box are skipped: {counts}.")
        sheets = without_unlabelled(self.sheets, self.set_aside, self.folder, self.notes)
        splits = self._by_split(self._without_copies(sheets), all_in_splits)
        named = {split: _named_apart(sheets) for split, sheets in splits.items()}
        return assemble(self.folder.root, layout, named, self.problems, self.notes)

    def _without_copies(self, sheets: Sequence[Placed]) -> list[Placed]:
        """Return each picture once in each of its splits, and outside them only if it has none.

        A copy is the same file, or an equal one in a folder for a part of the first one's images,
        as `JPEGImages_test` is for `JPEGImages`.
        """
        repeats = Counter(sheet.name.casefold() for _, sheet in sheets)
        subjects = {
            number: self.folder.subject((sheet.image or sheet.file or Path()).parent)
            for number, (_, sheet) in enumerate(sheets)
            if repeats[sheet.name.casefold()] > 1
        }
        pictures: dict[tuple[str, Subject], list[list[int]]] = {}
        for number in sorted(subjects, key=lambda number: len(subjects[number])):
            sheet, subject = sheets[number][1], subjects[number]
            name = sheet.name.casefold()
            wider = (pictures.get((name, subject[:n]), []) for n in range(len(subject) + 1))
            alike = (picture for found in wider for picture in found)
            if same := next((p for p in alike if _same_pixels(sheets[p[0]][1], sheet)), None):
                same.append(number)
            else:
                pictures.setdefault((name, subject), []).append([number])

        copies = set[int]()
        for numbers in (picture for found in pictures.values() for picture in found):
            kept: dict[str | None, LabelledImage] = {}
            for number in sorted(numbers, key=lambda n: (not sheets[n][1].file, not sheets[n][0])):
                split, sheet = sheets[number]
                rivals = [s for name, s in kept.items() if name == split or not split]
                if (kept and not sheet.file) or any(_same_labels(sheet, s) for s in rivals):
                    copies.add(number)
                elif split in kept:
                    raise DataError(
                        f"{kept[split].file} and {sheet.file} give {sheet.image or sheet.name} "
                        "different labels. Choose with --labels and a part of the file's or the "
                        "folder's name, or remove one."
                    )
                else:
                    kept[split] = sheet
        return [placed for number, placed in enumerate(sheets) if number not in copies]

    def _by_split(
        self, sheets: Sequence[Placed], all_in_splits: bool
    ) -> dict[str, list[LabelledImage]]:
        splits: dict[str, list[LabelledImage]] = {}
        for split, sheet in sheets:
            splits.setdefault(split or UNSPLIT, []).append(sheet)
        if len(splits) == 1 or UNSPLIT not in splits:
            return splits
        loose = splits.pop(UNSPLIT)
        some = f"{len(loose)}, such as {loose[0].file or loose[0].image}"
        if splits.keys().isdisjoint(("train", "trainval")):
            self.notes.append(f"Labelled images in no split count as train: {some}.")
            return {"train": loose} | splits
        if all_in_splits:
            raise DataError(
                f"{loose[0].file} holds labels that are in no split. Put train or val in its "
                "name, merge it into one of the other files, or give that file alone."
            )
        self.notes.append(f"Labelled images in no split are passed over: {some}.")
        return splits


def unlabelled_sheets(
    images: Iterable[Path], labelled: Iterable[LabelledImage]
) -> list[LabelledImage]:
    """Return a sheet for each of the images that none of the `labelled` sheets has."""
    taken = {sheet.image for sheet in labelled}
    return [LabelledImage(image.stem, image, None, []) for image in images if image not in taken]


def by_name(sheets: Iterable[LabelledImage]) -> list[LabelledImage]:
    return sorted(sheets, key=lambda sheet: sheet.name.casefold())


def _same_pixels(first: LabelledImage, second: LabelledImage) -> bool:
    if first.image == second.image or not (first.image and second.image):
        return first.image == second.image
    both_exist = first.image.is_file() and second.image.is_file()
    return both_exist and filecmp.cmp(first.image, second.image, shallow=False)


def _same_labels(first: LabelledImage, second: LabelledImage) -> bool:
    def content(sheet: LabelledImage) -> list[tuple[list[float], str, bool]]:
        return sorted((list(label.corners), label.name, label.crowd) for label in sheet.labels)

    return content(first) == content(second)


def _named_apart(sheets: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Return the sheets with repeated names replaced by those that their results would get."""
    repeats = Counter(sheet.name.casefold() for sheet in sheets)
    if len(repeats) == len(sheets):
        return list(sheets)
    paths = [sheet.image or _stand_in(sheet) for sheet in sheets]
    names = distinct_stems(sorted(paths))
    return [
        replace(sheet, name=names[path]) if repeats[sheet.name.casefold()] > 1 else sheet
        for sheet, path in zip(sheets, paths, strict=True)
    ]


def _stand_in(sheet: LabelledImage) -> Path:
    """Return a path to name a sheet by when its image is missing."""
    file = sheet.file or Path()
    return file.parent / f"{sheet.name.replace('/', '-')}{file.suffix}"
