"""Pairing each label file with the image of its name, where names may repeat across folders."""

from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rs_imagery.datasets.labels.annotations import Label, LabelledImage
from rs_imagery.datasets.labels.folder import Folder, Subject
from rs_imagery.datasets.splits import SPLIT_NAMES, words_of
from rs_imagery.files.finding import IMAGE_SUFFIXES, as_path, shared_folder

DERIVED_WORDS = frozenset(
    (
        *("detections", "drawn", "gt", "landmask", "mask", "masks", "overlay", "overlays"),
        *("preview", "previews", "segmentation", "segmentationclass", "segmentationobject"),
        *("segmentations", "thumb", "thumbnails", "thumbs", "visualization", "viz"),
    )
)
"""Words that mark a picture as derived from an image, such as a mask or one with boxes drawn on."""


class LabelFile(NamedTuple):
    """What one image's label file holds: its objects, and perhaps the image's name and size."""

    labels: Sequence[Label]
    image_name: str = ""
    size: tuple[int, int] | None = None  # width and height in pixels


def read_per_image(
    folder: Folder, files: Sequence[Path], read_file: Callable[[Path], LabelFile]
) -> list[LabelledImage]:
    """Read a label file for each image with `read_file`, and pair it with the image of its name.

    The folder's images that have no label file follow, since they may be background. A `DataError`
    from `read_file` is reported to `folder.problems`.
    """
    finder, images = ImagesByName(folder, folder.images, files), []
    for file in files:
        with folder.problems.noting():
            images.append(finder.pair(file, read_file(file)))
    return images if folder.is_file else images + finder.unlabelled(images)


def stem_of(name: str) -> str:
    """Return the case-folded stem of a name that may or may not have its suffix."""
    path = as_path(name.strip().casefold())
    return path.stem if path.suffix in (".xml", *IMAGE_SUFFIXES) else path.name


def is_within(part: Subject, whole: Subject) -> bool:
    """Return whether `whole` has the words of `part` in order, each number after the same word."""
    rest = pairwise(("", *whole))
    return all(
        any(word == w and (not word.isdecimal() or before in ("", b)) for b, w in rest)
        for before, word in pairwise(("", *part))
    )


def _are_related(first: Subject, second: Subject) -> bool:
    return is_within(first, second) or is_within(second, first)


@lru_cache(2**14)
def _likeness(subject: Subject, image_subject: Subject) -> tuple[int, bool]:
    """Return a score of how alike two subjects are.

    Words that match in a row count for more, so `site1/flight2` is not much like `site2/flight1`.
    """
    runs = SequenceMatcher(None, subject, image_subject).get_matching_blocks()
    return sum(run.size**2 for run in runs), is_within(image_subject, subject)


def nearest(
    folder: Folder, images: Sequence[Path], file: Path, subject: Subject, name: str = ""
) -> list[Path]:
    """Return the image that best fits a label file about `subject`, or several if they tie.

    The names of their folders decide first, then how near they are to the file, and then whether
    they have the file name `name`.
    """

    def likeness(image: Path) -> tuple[int, ...]:
        return _likeness(subject, folder.subject(image.parent))

    def nearness(image: Path) -> tuple[int, ...]:
        same_name = image.name.casefold() == as_path(name).name.casefold()
        return len(shared_folder([image, file]).parts), same_name

    for measure in (likeness, nearness):
        best = max(scores := list(map(measure, images)))
        images = [image for image, score in zip(images, scores, strict=True) if score == best]
    return list(images)


class ImagesByName:
    """An index of images by name, for pairing them with the label `files`."""

    def __init__(self, folder: Folder, images: Iterable[Path], files: Sequence[Path]) -> None:
        self._files = files
        self._labelled = {folder.subject(parent) for parent in {file.parent for file in files}}
        self.images, self._folder = list(images), folder
        self._by_stem: dict[str, list[Path]] = {}
        self._by_subject: dict[Subject, dict[str, list[Path]]] = {}
        derived = {
            parent: not DERIVED_WORDS.isdisjoint(words_of(parent.name))
            for parent in {image.parent for image in self.images}
        }
        all_derived = all(derived.values())
        for image in self.images:
            stem, subject = image.stem.casefold(), folder.subject(image.parent)
            self._by_subject.setdefault(subject, {}).setdefault(stem, []).append(image)
            if all_derived or not derived[image.parent]:
                self._by_stem.setdefault(stem, []).append(image)

    def pair(self, file: Path, content: LabelFile) -> LabelledImage:
        """Return a label file's content together with its image.

        That is the image with the file's name, or else the one that the file names inside, which
        goes out of date when files are renamed. Its path is None only where images need not exist
        or problems are gathered.
        """
        folder, inner_name = self._folder, content.image_name
        found = self._named(file.stem.casefold(), file) or self._named(stem_of(inner_name), file)
        if not found and folder.options.images:
            folder.problems.fault(f"{file} has no image of that name. Add one, or remove the file.")
        if len(found) > 1:
            found = nearest(folder, found, file, folder.subject(file.parent), inner_name)
        if len(found) > 1:
            folder.problems.fault(
                f"{file} could label {found[0]} or {found[1]}. Move one of them away, or keep "
                "labels and images in folders of the same names."
            )
        path = found[0] if len(found) == 1 else None
        return LabelledImage((path or file).stem, path, file, content.labels, content.size)

    def unlabelled(self, labelled: Iterable[LabelledImage]) -> list[LabelledImage]:
        """Return the images that are not among the `labelled` ones."""
        taken = {image.path for image in labelled}
        return [LabelledImage(path.stem, path) for path in self.images if path not in taken]

    def _named(self, stem: str, file: Path) -> list[Path]:
        """Return the images with this stem that the label file may belong to."""
        subject = self._folder.subject(file.parent)
        alike = self._by_subject.get(subject, {})
        if stem in alike:
            return alike[stem]
        images = self._by_stem.get(stem, [])
        if self._folder.options.first_release or not (alike or self._folders_mirror):
            return images
        # Labels and images are kept folder by folder, so another flight's image must not be taken.
        return [i for i in images if self._may_label(subject, self._folder.subject(i.parent))]

    def _may_label(self, subject: Subject, image_subject: Subject) -> bool:
        """Return whether labels about `subject` may belong to images about `image_subject`."""
        # A split's folder may repeat a part of the whole, as `Annotations_test` does.
        is_part = not SPLIT_NAMES.keys().isdisjoint({*subject} ^ {*image_subject})
        if image_subject in self._labelled and not is_part:
            return False
        matches = is_within if subject in self._by_subject else _are_related
        return matches(subject, image_subject)

    @cached_property
    def _folders_mirror(self) -> bool:
        """Whether any label file has its image in a folder that is named like the file's."""
        subject = self._folder.subject
        return any(
            subject(image.parent) and _are_related(subject(file.parent), subject(image.parent))
            for file in self._files
            if subject(file.parent)
            for image in self._by_stem.get(file.stem.casefold(), [])
        )
