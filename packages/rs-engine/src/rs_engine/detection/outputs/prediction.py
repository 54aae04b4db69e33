"""What `model.predict` returns: detections that can be printed, drawn, tabulated and saved."""

import io
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any

import shapely
from PIL import Image

from rs_boxes import Detections
from rs_engine.detection.outputs.finished import checksum_if_readable
from rs_engine.detection.outputs.picture import Canvas, save_picture
from rs_engine.detection.outputs.search import Findings, Search
from rs_engine.errors import UsageError
from rs_imagery import AnyImage, DataError, RasterStore, Record, find_images
from rs_imagery.files.paths import AnyPath
from rs_imagery.raster.bands.layout import Reading
from rs_imagery.results import formats_of
from rs_imagery.results.geojson import features
from rs_imagery.results.interface import ImageFormat, ImageResult
from rs_imagery.results.json import pixel_fields

_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png")
_NOTEBOOK_SIDE = 1024  # pixels


@dataclass(frozen=True, kw_only=True, repr=False)
class Prediction(ImageResult):
    """The objects that a model found in one image, best first.

    A selection such as `found[found.names == "ship"]` or `found[0]` is a `Prediction` too. Jupyter
    shows it as a picture.

    Attributes:
        boxes (Tensor): Each object's `(cx, cy, w, h, angle)` in pixels and radians, as (N, 5).
        corners (Tensor): Each object's four corners in pixels, as (N, 4, 2).
        scores (Tensor): The network's score for each object, from 0 to 1.
        labels (Tensor): Each object's class, as a position in `classes`.
        names (list[str]): Each object's class name. Comparing it with a name gives a mask.
        columns (dict[str, Tensor]): Further figures for each object, such as `probability`.
        classes (tuple[str, ...]): The model's class names.
        counts (dict): Each class's `expected` number in the whole image, with a 90 % interval from
            `low` to `high`. It is empty unless the model is calibrated.
        familiar (float | None): The share of the image that is like the model's calibration
            images. Elsewhere, `probability` and the radius are NaN.
        unfamiliar (list): The left, top, right and bottom of each other part, in pixels.
        uncertainty (dict): A Bayesian model's `epistemic` and `aleatoric` for the whole image.
        points (bool): Whether the model was trained on points. Only each box's centre counts then.
        path (Path | None): The image's file, if it has one.
        georeference (Georeference | None): The image's `crs` and `transform`, if it has them.
    """

    _canvas: Canvas | Callable[[], Canvas]

    def plot(self) -> Image.Image:
        """Return the image with the detections drawn on it, at most 4,096 pixels a side.

        An image that was given as a path is read again, so its file must still be there.
        """
        return (self._canvas() if callable(self._canvas) else self._canvas).draw(self)

    def to_frame(self) -> Any:
        """Return a table with a row for each object. It needs pandas, and geopandas for a map.

        For a georeferenced image it is a GeoDataFrame in the image's CRS, with the fields of a map
        layer. Otherwise it is a DataFrame with the keys of a JSON result, in pixels.
        """
        library = "geopandas" if self.georeference else "pandas"
        try:
            tables = import_module(library)
        except ImportError:
            raise UsageError(
                f"to_frame needs {library}, which is not installed. Run `pip install {library}`."
            ) from None
        if self.georeference:
            layer = self.layer()
            shapes = shapely.orient_polygons(layer.shapes)
            frame = tables.GeoDataFrame(layer.fields, geometry=shapes, crs=layer.crs)
        else:
            frame = tables.DataFrame(pixel_fields(self))
        # An empty column would be taken for numbers.
        return frame.astype(dict.fromkeys(("class", *self.column_classes), str))

    def save(self, path: AnyPath, *, overwrite: bool = False) -> Path:
        """Write the file that the command `predict` would, and return its path.

        The suffix chooses the format: `.json`, `.geojson`, `.gpkg`, `.shp`, `.parquet` or `.csv`,
        or `.jpg` or `.png` for the picture. Unless you give `overwrite=True`, an existing file is
        replaced only if `save` wrote it and it has not changed since.
        A hidden folder `.written` keeps track of that.
        """
        path = Path(path)
        write = self._writer(path)
        with Record(path.parent, "save").saving(path.name, overwrite) as partial_file:
            write(partial_file, self)
        return path

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The GeoJSON FeatureCollection, in longitude and latitude.

        Without a georeference this attribute is absent, so no library takes pixels for degrees.
        """
        if self.georeference is None:
            raise AttributeError(
                f"There is no __geo_interface__, because {self.path or 'the image'} is not "
                "georeferenced. Use `corners` or `to_frame()` for positions in pixels."
            )
        return {"type": "FeatureCollection", "features": [*map(json.loads, features(self.layer()))]}

    def __repr__(self) -> str:
        image = self.path.name if self.path else "a {} × {} image".format(*self.size)
        found = ", ".join(f"{n} {name}" for name, n in Counter(self.names).most_common())
        return f"<Prediction for {image}: {found or 'no objects'}>"

    def _repr_jpeg_(self) -> bytes | None:
        """Return a small picture for Jupyter, which shows the text if the image's file has gone."""
        with suppress(DataError):
            (picture := self.plot()).thumbnail((_NOTEBOOK_SIDE, _NOTEBOOK_SIDE))
            picture.save(content := io.BytesIO(), "jpeg", quality=90)
            return content.getvalue()
        return None

    def _writer(self, path: Path) -> Callable[[Path, ImageResult], None]:
        """Return the function that writes the format of the path's longest known suffix."""
        writers: dict[str, Callable[[Path, ImageResult], None]] = {}
        for format in formats_of(ImageFormat).values():
            writers.setdefault(format.suffix, format.write)
        writers |= dict.fromkeys(_PICTURE_SUFFIXES, lambda to, _: save_picture(to, self.plot()))
        if not (fitting := [suffix for suffix in writers if path.name.lower().endswith(suffix)]):
            raise UsageError(
                f"{path} cannot be written. End its name with one of: {', '.join(writers)}."
            )
        return writers[max(fitting, key=len)]


def predict(search: Search, given: Any) -> Prediction | list[Prediction]:
    """Return the prediction for one image, or a list for a collection, a folder or a batch."""
    is_batch = getattr(given, "ndim", 0) == 4 and len(given) != 1
    several = is_batch or isinstance(given, list | tuple | Iterator)
    images: list[AnyImage] = []
    for item in given if several else [given]:
        is_folder = isinstance(item, str | PathLike) and Path(item).is_dir()
        images += find_images([Path(item)], distinct_names=False) if is_folder else [item]
        several |= is_folder
    reading = search.detector.store().reading
    predictions = search.each(images, partial(_prediction, reading))
    return predictions if several else predictions[0]


def _prediction(reading: Reading, image: AnyImage, findings: Findings) -> Prediction:
    """Return the findings in a form that outlasts the open raster."""
    raster, area, kept, *_ = findings
    if path := raster.path:
        checksum = checksum_if_readable(path)
        canvas = partial(_read_canvas, path.absolute(), checksum, reading, area, kept)
        return Prediction(**vars(kept), _canvas=canvas)
    # The caller may close or change any other kind of image, so its canvas is made now.
    name = getattr(image, "filename", None) or getattr(image, "name", None)
    is_file = isinstance(name, str) and isfile(name)  # noqa: PTH113 (Path's raises on a long name)
    named: dict[str, Any] = {"path": Path(str(name)) if is_file else None}
    return Prediction(**vars(kept) | named, _canvas=Canvas.of(raster, area, kept))


def _read_canvas(
    path: Path, checksum: str, reading: Reading, area: Any, kept: Detections
) -> Canvas:
    """Return the canvas of an image file, which must still be as it was when it was searched."""
    if checksum_if_readable(path) != checksum:
        raise DataError(
            f"{path} has been moved or changed since it was searched, so its detections cannot be "
            "drawn. Put it back, or predict again."
        )
    with RasterStore(reading=reading, verify=False) as store:
        store.swept = ()
        return Canvas.of(store.open(path), area, kept)
