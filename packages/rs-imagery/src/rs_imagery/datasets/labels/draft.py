"""The images that a reader has found so far, and the rules that make a dataset of them."""

import filecmp
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.labels.annotations import LabelledImage, assemble
from rs_imagery.datasets.labels.background import without_unlabelled
from rs_imagery.datasets.labels.folder import Folder, Subject
from rs_imagery.datasets.labels.points import NEEDS_SIZE
from rs_imagery.datasets.splits import UNSPLIT, splits_of_folders
from rs_imagery.errors import DataError
from rs_imagery.files.names import distinct_stems
from rs_imagery.grouping import grouped
from rs_imagery.words import counted


class Draft:
    """A dataset that is being read.

    A reader adds images in their final order, including those with no label file, and appends to
    `notes` what the user should know. `dataset` then applies the rules that all formats share for
    background images, duplicates, splits and repeated names.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder, self.problems = folder, folder.problems
        self.images: list[LabelledImage] = []
        self.notes: list[str] = []
        self._skipped_shapes, self._skipped_points = Counter[str](), False

    def add(self, split: str | None, images: Iterable[LabelledImage], listed: bool = False) -> None:
        """Add images to a split, or to none. `LabelledImage` explains `listed`."""
        self.images += [image._replace(split=split, listed=listed) for image in images]

    def add_by_folder(self, images: Sequence[LabelledImage]) -> None:
        """Add each image to the split that its label file's folder names, or else its folder."""
        paths = [filter(None, (image.label_file, image.path)) for image in images]
        folders = [[PurePath(*self.folder.inside(path)[:-1]) for path in pair] for pair in paths]
        splits = splits_of_folders(folder for pair in folders for folder in pair)
        for image, pair in zip(images, folders, strict=True):
            self.add(next(filter(None, map(splits.get, pair)), None), [image])

    def skip_shape(self, kind: str, file: Path, where: str) -> None:
        """Report a shape that gives no box, such as a point or a line."""
        self._skipped_shapes[kind[:40]] += 1
        self.problems.doubts.append(f"{file}, {where}: a shape of type {kind[:40]} is skipped.")

    def takes_points(self, kind: str, file: Path, where: str) -> bool:
        """Return whether points have a size. If not, this reports the shape as skipped."""
        if not (sized := self.folder.options.point_size is not None):
            self.skip_shape(kind, file, where)
            self._skipped_points = True
        return sized

    def dataset(self, format_name: str, all_in_splits: bool = False) -> Dataset:
        """Return the finished dataset, which `inspect` shows as having the format `format_name`.

        Where there is a training split, labelled images in no split are skipped, or with
        `all_in_splits` are a `DataError`.
        """
        if shapes := self._skipped_shapes.items():
            counts = ", ".join(f"{count:,} of type {kind}" for kind, count in shapes)
            remedy = (
                NEEDS_SIZE if self._skipped_points else "Draw the objects as boxes or polygons."
            )
            if not any(image.labels for image in self.images):
                self.problems.fault(
                    f"{self.folder.root} has only shapes that give no box ({counts}). {remedy}"
                )
            for_points = " To use points too, give --point-size." * self._skipped_points
            self.notes.append(f"Shapes that give no box are skipped ({counts}).{for_points}")
        kept = _without_copies(
            without_unlabelled(self.images, self.folder, self.notes), self.folder
        )
        if size := self.folder.options.point_size:
            kept = [size.applied_to(image) for image in kept]
        splits = self._by_split(kept, all_in_splits)
        named = {split: _with_unique_names(images) for split, images in splits.items()}
        return assemble(self.folder.root, format_name, named, self.problems, self.notes)

    def _by_split(
        self, images: Sequence[LabelledImage], all_in_splits: bool
    ) -> dict[str, list[LabelledImage]]:
        splits = grouped((image.split or UNSPLIT, image) for image in images)
        if len(splits) == 1 or UNSPLIT not in splits:
            return splits
        loose = splits.pop(UNSPLIT)
        first = loose[0].label_file or loose[0].path
        which = f"{counted(len(loose), 'labelled image')} outside the splits, starting with {first}"
        if splits.keys().isdisjoint(("train", "trainval")):
            self.notes.append(f"There is no train split, so one is made of {which}.")
            return {"train": loose} | splits
        if all_in_splits:
            raise DataError(
                f"{first} holds labels that are in no split. Put train or val in its name, merge "
                "it into one of the other files, or give that file alone."
            )
        self.notes.append(f"Skipped {which}.")
        return splits


def _without_copies(images: Sequence[LabelledImage], folder: Folder) -> list[LabelledImage]:
    """Return each image once in each of its splits, and outside the splits only if it has none."""
    dropped = set[int]()
    for copies in _groups_of_copies(images, folder):
        kept: dict[str | None, LabelledImage] = {}
        for number in sorted(copies, key=lambda n: (not images[n].label_file, not images[n].split)):
            image = images[number]
            rivals = [rival for split, rival in kept.items() if image.split in (split, None)]
            if (kept and not image.label_file) or any(_same_labels(image, r) for r in rivals):
                dropped.add(number)
            elif image.split in kept:
                raise DataError(
                    f"{kept[image.split].label_file} and {image.label_file} give "
                    f"{image.path or image.name} different labels. Remove one, or choose with "
                    "--labels and a part of the file's or the folder's name."
                )
            else:
                kept[image.split] = image
    return [image for number, image in enumerate(images) if number not in dropped]


def _groups_of_copies(images: Sequence[LabelledImage], folder: Folder) -> list[list[int]]:
    """Return the indices of the images whose names repeat, with copies of one image grouped.

    A copy is the same file, or an equal file in a folder that holds a part of the first one's
    images, as `JPEGImages_test` does for `JPEGImages`.
    """
    repeats = Counter(image.name.casefold() for image in images)
    subjects = {
        number: folder.subject((image.path or image.label_file or Path()).parent)
        for number, image in enumerate(images)
        if repeats[image.name.casefold()] > 1
    }
    groups: dict[tuple[str, Subject], list[list[int]]] = {}
    for number in sorted(subjects, key=lambda number: len(subjects[number])):
        image, subject = images[number], subjects[number]
        name = image.name.casefold()
        wider = (g for n in range(len(subject) + 1) for g in groups.get((name, subject[:n]), []))
        if group := next((g for g in wider if _same_content(images[g[0]].path, image.path)), None):
            group.append(number)
        else:
            groups.setdefault((name, subject), []).append([number])
    return [group for found in groups.values() for group in found]


def _same_content(first: Path | None, second: Path | None) -> bool:
    if first == second or not (first and second):
        return first == second
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _same_labels(first: LabelledImage, second: LabelledImage) -> bool:
    def content(image: LabelledImage) -> list[tuple[list[float], str, bool]]:
        return sorted((list(label.corners), label.name, label.crowd) for label in image.labels)

    return content(first) == content(second)


def _with_unique_names(images: list[LabelledImage]) -> list[LabelledImage]:
    """Return the images with repeated names replaced by the names that their results would get."""
    repeats = Counter(image.name.casefold() for image in images)
    if len(repeats) == len(images):
        return images
    paths = [image.path or _stand_in_path(image) for image in images]
    names = distinct_stems(paths)
    return [
        image._replace(name=names[path]) if repeats[image.name.casefold()] > 1 else image
        for image, path in zip(images, paths, strict=True)
    ]


def _stand_in_path(image: LabelledImage) -> Path:
    """Return a path that a missing image can be named after."""
    file = image.label_file or Path()
    return file.parent / f"{image.name.replace('/', '-')}{file.suffix}"
