"""What is wrong with a dataset: raised at the first fault, or gathered for `inspect`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rs_imagery.errors import DataError


@dataclass
class Problems:
    """A fault would stop training. A doubt is something that was skipped or kept by a rule."""

    gather: bool = False
    faults: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """When gathering, a `DataError` ends only this block."""
        try:
            yield
        except DataError as error:
            self.fault(str(error))

    def fault(self, message: str) -> None:
        if not self.gather:
            raise DataError(message) from None
        self.faults.append(message)


@dataclass(frozen=True)
class ReadOptions:
    labels: str | None = None  # chooses where there are several sets
    images: bool = True  # whether they must exist
    outlines: bool = False  # fit COCO's boxes to its polygons and masks
    areas: Path | None = None  # a layer of the areas that were labelled
    class_field: str | None = None  # of a map layer
    problems: Problems = field(default_factory=Problems)
    first_release: bool = False  # choose images and objects as its unfinished runs did
