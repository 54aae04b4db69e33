"""Pairing a label file with the image of its name, where names may repeat across folders."""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path

from rs_imagery.datasets.labels.folder import Folder, Subject
from rs_imagery.datasets.splits import SPLIT_NAMES, words_of
from rs_imagery.errors import DataError
from rs_imagery.files.finding import IMAGE_SUFFIXES, as_path, shared_folder
from rs_imagery.files.problems import ReadOptions

DERIVED_WORDS = frozenset(
    (
        *("detections", "drawn", "gt", "landmask", "mask", "masks", "overlay", "overlays"),
        *("preview", "previews", "segmentation", "segmentationclass", "segmentationobject"),
        *("segmentations", "thumb", "thumbnails", "thumbs", "visualization", "viz"),
    )
)
"""Words that mark a picture as made from an image, such as a mask or one with boxes drawn on."""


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
def _likeness(subject: Subject, other: Subject) -> tuple[int, bool]:
    """Words count for more in a row, so `site1/flight2` is not much like `site2/flight1`."""
    runs = SequenceMatcher(None, subject, other).get_matching_blocks()
    return sum(run.size**2 for run in runs), is_within(other, subject)


def nearest(
    folder: Folder, images: Sequence[Path], file: Path, subject: Subject, name: str = ""
) -> list[Path]:
    """Return the one image that goes best with a label file about `subject`, or those that tie."""

    def likeness(image: Path) -> tuple[int, ...]:
        return _likeness(subject, folder.subject(image.parent))

    def nearness(image: Path) -> tuple[int, ...]:
        same_name = image.name.casefold() == as_path(name).name.casefold()
        return len(shared_folder([image, file]).parts), same_name

    for measure in (likeness, nearness):
        best = max(scores := list(map(measure, images)))
        images = [image for image, score in zip(images, scores, strict=True) if score == best]
    return list(images)


class Namesakes:
    """Images, for the label `files` that are named after them."""

    def __init__(
        self, folder: Folder, images: Iterable[Path], files: Sequence[Path], options: ReadOptions
    ) -> None:
        self._files = files
        self._labelled = {folder.subject(parent) for parent in {file.parent for file in files}}
        self.images, self._folder, self._options = list(images), folder, options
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

    def image_of(self, file: Path, name_inside: str = "") -> Path | None:
        """Return the image of the file's own name, or else of the name that it holds.

        Files get renamed and the name inside does not, so that one comes second. None is returned
        only where images need not exist, or problems are gathered.
        """
        found = self._named(file.stem.casefold(), file) or self._named(stem_of(name_inside), file)
        if not found and self._options.images:
            raise DataError(f"{file} has no image of that name. Add the image or remove the file.")
        if len(found) > 1:
            found = nearest(
                self._folder, found, file, self._folder.subject(file.parent), name_inside
            )
        if len(found) > 1:
            self._options.problems.fault(
                f"{file} could label {found[0]} or {found[1]}. Move one of them away, or keep "
                "labels and images in folders of the same names."
            )
        return found[0] if len(found) == 1 else None

    def _named(self, stem: str, file: Path) -> list[Path]:
        subject = self._folder.subject(file.parent)
        alike = self._by_subject.get(subject, {})
        if stem in alike:
            return alike[stem]
        images = self._by_stem.get(stem, [])
        if self._folder.first_release or not (alike or self._folders_mirror):
            return images
        # Labels and images are kept folder by folder, so another flight's namesake is not this one.
        return [i for i in images if self._may_label(subject, self._folder.subject(i.parent))]

    def _may_label(self, subject: Subject, other: Subject) -> bool:
        """Return whether labels about `subject` may be of images in a folder about `other`."""
        # A split's folder may repeat a part of the whole, as `Annotations_test` does.
        is_part = not SPLIT_NAMES.keys().isdisjoint({*subject} ^ {*other})
        if other in self._labelled and not is_part:
            return False
        has_images = subject in self._by_subject
        return is_within(subject, other) if has_images else _are_related(subject, other)

    @cached_property
    def _folders_mirror(self) -> bool:
        """Whether any label file has its image in a folder that is named like its own."""
        subject = self._folder.subject
        return any(
            subject(image.parent) and _are_related(subject(file.parent), subject(image.parent))
            for file in self._files
            if subject(file.parent)
            for image in self._by_stem.get(file.stem.casefold(), [])
        )
