"""The interface that every label format implements. See docs/how-to/add-a-label-format.md."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.image_copies import NewDataset
from rs_imagery.datasets.labels.folder import Folder


@dataclass(frozen=True)
class LabelFormat:
    """A label format. Most formats need only the first four or five fields."""

    name: str
    """The lower-case name that `--labels` and `--format` take."""

    description: str
    """What its files look like, as a phrase for the message that no labels were found."""

    recognise: Callable[[Folder], list[Path]]
    """Returns the format's files in a folder. It must be quick, and not fail on other files."""

    read: Callable[[Folder, list[Path]], Dataset | None]
    """Returns the dataset in some or all of those files, or None if they hold no labels."""

    write: Callable[[NewDataset], Iterable[str] | None] | None = None
    """Writes the label files for copied images, and returns a note on each thing that is lost."""

    lists_images: bool = False
    """Whether one file holds the labels of many images, as in COCO."""

    needs_val: bool = False
    """Whether a `val` split must be held out before writing, if the dataset has none."""

    has_named_parts: bool = False
    """Whether `--labels` may name something inside a file, such as a GeoPackage's layer."""

    names_classes: Callable[[Folder, list[Path]], bool] = lambda folder, files: True
    """Returns whether the files name classes. If not, they give way to another format's labels."""

    hint: Callable[[Folder], str | None] = lambda folder: None
    """Returns advice for a folder with no labels, if it has files that were meant as these."""

    other_names: tuple[str, ...] = ()
    """Further names that `--labels` and `--format` take for it."""

    def is_called(self, name: str) -> bool:
        """Return whether this is one of its names, in any letter case."""
        return name.lower() in (self.name, *self.other_names)


class Guessed(list[Path]):
    """The result of `recognise` for files that count as labels only if they can be read as such."""
