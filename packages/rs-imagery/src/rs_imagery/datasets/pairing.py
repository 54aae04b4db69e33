"""Pairing a label file with the image of its name, where names may repeat across folders."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rs_imagery.datasets.folder import Folder, Subject
from rs_imagery.errors import DataError
from rs_imagery.files import IMAGE_SUFFIXES, as_path, shared_folder
from rs_imagery.problems import ReadOptions
from rs_imagery.splits import words_of

DERIVED_WORDS = frozenset(
    (
        *("detections", "drawn", "gt", "landmask", "mask", "masks", "overlay", "overlays"),
        *("preview", "previews", "segmentation", "segmentationclass", "segmentationobject"),
        *("segmentations", "thumb", "thumbnails", "thumbs", "vis", "visualization", "viz"),
    )
)
"""Words that mark a picture as made from an image, such as a mask or one with boxes drawn on."""


def stem_of(name: str) -> str:
    """Return the case-folded stem of a name that may or may not have its suffix."""
    path = as_path(name.strip().casefold())
    return path.stem if path.suffix in (".xml", *IMAGE_SUFFIXES) else path.name


def nearest(
    folder: Folder, images: Sequence[Path], file: Path, subject: Subject, name: str = ""
) -> list[Path]:
    """Return the one image that goes best with a label file about `subject`, or those that tie."""

    def likeness(image: Path) -> tuple[int, ...]:
        words = set(folder.subject(image.parent))
        return len(words.intersection(subject)), words.issubset(subject)

    def nearness(image: Path) -> tuple[int, ...]:
        same_name = image.name.casefold() == as_path(name).name.casefold()
        return len(shared_folder([image, file]).parts), same_name

    for measure in (likeness, nearness):
        best = max(scores := list(map(measure, images)))
        images = [image for image, score in zip(images, scores, strict=True) if score == best]
    return list(images)


class Namesakes:
    """Images, for label files that are named after them."""

    def __init__(self, folder: Folder, images: Iterable[Path], options: ReadOptions) -> None:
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
        if (alike := self._by_subject.get(subject)) is None:
            return self._by_stem.get(stem, [])
        # The file's folder has its own images, so a namesake from another flight is not this one.
        return alike.get(stem) or [
            image
            for image in self._by_stem.get(stem, [])
            if set(subject) <= set(self._folder.subject(image.parent))
        ]
