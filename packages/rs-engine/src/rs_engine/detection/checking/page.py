"""The page on which a person corrects the detections in some tiles. It is one offline file.

`page_files/page.js` is its program. The file that it saves is the label format `checked`.
"""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import shapely
import torch
from PIL import Image

from rs_boxes import Detections, to_xyxy
from rs_engine.detection.checking.tiles import Tiling
from rs_imagery import LON_LAT, Raster, Window
from rs_imagery.datasets.formats.checked import SIGNATURE
from rs_imagery.drawing.boxes import class_colour

_MARGIN = 0.25  # of a tile's side, to show whole the objects that cross its edge
_LONGEST_SIDE = 1280  # pixels
_SUGGESTED = 0.1  # A detection that was left out is offered from this chance of being right.
_FILES = "page_files"


def with_chances(found: Detections, kept: torch.Tensor) -> Detections:
    """Return the detections with only the columns that checking needs: `chance` and `kept`.

    The chance is the probability. Where there is none, the score's square is a rough stand-in.
    """
    rough = found.scores**2
    chances = found.columns.get("probability", rough)
    return replace(found, columns={"chance": chances.where(~chances.isnan(), rough), "kept": kept})


@dataclass(frozen=True)
class PageTile:
    """One tile as the page shows it. All positions are in the image's pixels.

    Attributes:
        window: The tile's x, y, width and height.
        area: Its searched part, as the coordinates of a GeoJSON MultiPolygon.
        view: The x, y, width and height of the picture, which has a margin around the tile.
        picture: That picture, as a data URL.
        position: Its centre's latitude and longitude as text, if they are known.
        boxes: Each detection's x, y, width, height, angle in degrees, label, score, and 1 if kept.
    """

    window: tuple[int, int, int, int]
    area: list[Any]
    view: tuple[float, float, float, float]
    picture: str
    position: str
    boxes: list[list[float]]

    @classmethod
    def of(cls, raster: Raster, tiling: Tiling, tile: int, found: Detections) -> Self:
        """Return a tile of the raster, given all its detections from `with_chances`."""
        window = tiling.window(tile)
        view = window.grown(round(_MARGIN * tiling.side), raster.extent())
        scale = min(1, _LONGEST_SIDE / max(view.width, view.height))
        read = Window(*(math.floor(value * scale) for value in view))
        read = read._replace(width=max(read.width, 1), height=max(read.height, 1))
        Image.fromarray(raster.picture(read, scale)).save(
            content := io.BytesIO(), "jpeg", quality=85
        )
        picture = f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"

        left, top, right, bottom = to_xyxy(found.boxes).T
        near = (
            (right > window.x) & (left < window.right) & (bottom > window.y) & (top < window.bottom)
        )
        found = found[near & (found.columns["kept"] | (found.columns["chance"] >= _SUGGESTED))]
        columns = found.boxes[:, :4], found.boxes[:, 4].rad2deg(), found.labels, found.scores
        boxes = torch.column_stack([*columns, found.columns["kept"]]).double().round(decimals=3)
        position = ""
        if raster.georeference:
            centre = window.x + window.width / 2, window.y + window.height / 2
            longitude, latitude = raster.georeference.to_map(centre, LON_LAT)
            position = f"lat {latitude:.6f}, lon {longitude:.6f}"
        area = shapely.geometry.mapping(tiling.outline(tile))["coordinates"]
        x, y, width, height = (value / scale for value in read)
        return cls((*window,), area, (x, y, width, height), picture, position, boxes.tolist())


@dataclass(frozen=True)
class PageImage:
    """The image that a tile is from: its absolute `path`, a `checksum` of it, and its `size`."""

    path: str
    checksum: str
    size: tuple[int, int]


@dataclass(frozen=True)
class Sought:
    """What a search looked for. Its field names are stored.

    Attributes:
        classes: The model's class names.
        labels: The positions in those of the classes that were searched for.
        upright: Whether the model's boxes are upright.
        points: Whether it was trained on points.
    """

    classes: tuple[str, ...]
    labels: tuple[int, ...]
    upright: bool
    points: bool = False


def write_page(
    path: Path,
    notes: Sequence[str],
    sought: Sought,
    tiles: Sequence[tuple[PageImage, PageTile]],
    sample: Mapping[str, int] | None = None,
) -> None:
    """Write the page. `sample` has the arguments that drew the tiles, if they are an audit's."""
    from jinja2 import Environment, PackageLoader

    colours = [f"rgb{class_colour(label)}" for label in range(len(sought.classes))]
    data = asdict(sought) | {"colours": colours, "sample": sample, "signature": SIGNATURE}
    data["tiles"] = [vars(tile) | {"image": vars(image)} for image, tile in tiles]
    folder = files(__package__) / _FILES
    included = {
        name: (folder / name).read_text("utf-8")
        for name in ("konva.min.js", "konva.LICENSE", "page.js", "page.css")
    }
    environment = Environment(loader=PackageLoader(__package__, _FILES), autoescape=True)
    page = environment.get_template("page.html").render(
        name=path.stem, notes=notes, data=data, included=included
    )
    path.write_text(page, encoding="utf-8", errors="replace")
