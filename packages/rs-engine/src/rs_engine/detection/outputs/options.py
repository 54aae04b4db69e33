"""What a user asks to have written to a folder of results."""

from collections.abc import Iterable
from pathlib import Path

from rs_engine.detection.totals.zones import read_zones
from rs_engine.errors import UsageError
from rs_imagery import results
from rs_imagery.files.paths import AnyPath
from rs_imagery.results.interface import FolderFormat, ImageFormat, not_georeferenced

_DEFAULT_FORMATS = ("json", "geojson")  # An image gets those of them that it can have.


class FolderOptions:
    """The checked arguments of `model.predict_to_folder` that choose its files.

    Attributes:
        formats: The lower-case names of the formats, or none for the default.
        label_file: The absolute path of the label file whose ids the results should use.
        zones: The polygons in which to count, if any.
    """

    def __init__(
        self,
        formats: str | Iterable[str],
        pictures: bool,
        overwrite: bool,
        labels: AnyPath | None,
        mosaic: bool = False,
        zones: AnyPath | None = None,
    ) -> None:
        given = formats.replace(",", " ").split() if isinstance(formats, str) else formats
        self.formats = [results.OTHER_NAMES.get(name.lower(), name.lower()) for name in given]
        self.pictures, self.overwrite, self.mosaic = pictures, overwrite, mosaic
        self.label_file = Path(labels).absolute() if labels else None
        if unknown := [name for name in self.formats if name not in results.FORMATS]:
            choices = ", ".join(results.FORMATS)
            raise UsageError(f"There is no result format {unknown[0]!r}. Choose from: {choices}.")
        with_ids = [n for n, kind in results.formats_of(FolderFormat).items() if kind.check_labels]
        if labels and set(with_ids).isdisjoint(self.formats):
            raise UsageError(f"--coco-labels needs --format {' or '.join(with_ids)}. Add that too.")
        if labels and not Path(labels).is_file():
            raise UsageError(f"{labels}: no such file. Check the path.")
        if {"json", "anylabeling"} <= {*self.formats}:
            raise UsageError(
                "The formats json and anylabeling both name a file IMAGE.json. Choose one of them."
            )
        if mosaic and (of_files := sorted({*self.formats} - {"json", *self.layer_formats})):
            raise UsageError(
                f"The format {of_files[0]} is about single image files, so it cannot go with "
                "--mosaic. Choose a map format, such as gpkg."
            )
        self.zones = read_zones(Path(zones)) if zones else None

    @property
    def layer_formats(self) -> dict[str, ImageFormat]:
        """The map formats that are asked for, by name."""
        chosen, formats = self.formats or _DEFAULT_FORMATS, results.formats_of(ImageFormat)
        return {name: kind for name, kind in formats.items() if name in chosen and kind.write_layer}

    def image_formats(self, image: Path, georeferenced: bool) -> list[str]:
        """Return the formats in which an image gets a file. One that it cannot have is refused.

        The parts of a mosaic share their map layers, so those are left out.
        """
        formats = []
        for name, format in results.formats_of(ImageFormat).items():
            possible = georeferenced or not format.needs_georeference
            if name in self.formats and not possible:
                raise not_georeferenced(image, f"leave out --format {name}")
            shared = self.mosaic and format.write_layer
            if name in (self.formats or _DEFAULT_FORMATS) and possible and not shared:
                formats.append(name)
        return formats
