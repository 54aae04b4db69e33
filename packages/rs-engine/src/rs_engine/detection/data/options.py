"""A user's choices about which labels to read, and how."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from rs_engine.detection.settings import DataSettings
    from rs_imagery import Dataset, Problems


@dataclass(frozen=True)
class LabelOptions:
    """Each field is also an option of every command that reads labels."""

    labels: Annotated[
        str | None,
        Option(
            help="Where there are several sets: a format, or part of a folder's, file's or "
            "layer's name."
        ),
    ] = None
    areas: Annotated[
        Path | None, Option(help="A map layer of the areas that were labelled. Only those count.")
    ] = None
    class_field: Annotated[
        str | None, Option(help="A map layer's field of class names.", show_default="class")
    ] = None
    outlines: Annotated[
        bool, Option("--outlines", help="Fit oriented boxes to COCO's polygons and masks.")
    ] = False

    @classmethod
    def of(cls, data: "DataSettings") -> "LabelOptions":
        areas = Path(data.areas) if data.areas else None
        return cls(data.labels, areas, data.class_field, data.outlines)

    def as_settings(self) -> dict[str, Any]:
        """Those that were given."""
        given = vars(self) | {"areas": self.areas and self.areas.as_posix()}
        return {f"data.{name}": value for name, value in given.items() if value}

    def read(
        self,
        root: Path,
        images: bool = True,
        problems: "Problems | None" = None,
        first_release: bool = False,
    ) -> "Dataset":
        from rs_imagery import read_dataset

        return read_dataset(
            root, images=images, problems=problems, first_release=first_release, **vars(self)
        )
