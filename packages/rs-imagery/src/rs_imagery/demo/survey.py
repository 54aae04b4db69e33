"""A synthetic survey: overlapping four-band GeoTIFF tiles, their labels, and some districts."""

from pathlib import Path

import numpy as np
import shapely
import torch
from numpy.typing import NDArray

from rs_boxes import to_corners
from rs_imagery.demo.scenes import demo_scene
from rs_imagery.geo.georeference import Georeference
from rs_imagery.results import gpkg, shp
from rs_imagery.results.features import MapLayer
from rs_imagery.windows import Window, grid

DEMO_GRID = Georeference((0.5, 0, 500_000, 0, -0.5, 5_000_000), "EPSG:32632")
_SCENE, _TILE, _OVERLAP = 512, 700, 100  # pixels
_DISTRICTS = ("West", "Centre", "East", "Offshore")


def write_demo_survey(root: Path, seed: int = 0) -> None:
    """Write `labelled` tiles to train on, other `tiles` to search, and their `districts.shp`.

    `truth.gpkg` holds the objects that are really in those other tiles.
    """
    for folder, labels, scenes, shift in (
        ("labelled", "labelled/labels.gpkg", 9, 10_000),
        ("tiles", "truth.gpkg", 5, 0),
    ):
        pixels, objects = demo_area(scenes, np.random.default_rng([seed, shift]))
        georeference = DEMO_GRID.moved(shift, 0)
        for number, tile in enumerate(grid(Window(0, 0, *pixels.shape[:2]), _TILE, _OVERLAP)):
            file = root / folder / f"tile{number:02}.tif"
            write_tile(file, _with_infrared(pixels[tile.slices]), georeference.moved(*tile[:2]))
        names, boxes = zip(*objects, strict=True)
        corners = georeference.to_map(to_corners(torch.tensor(boxes)).numpy())
        gpkg.write(root / labels, MapLayer.of(corners, {"class": [*names]}, georeference.crs))

    # The first three districts share the tiles between them, and the last lies beyond those.
    side = len(pixels)
    top, bottom = (
        np.array(xs) * side for xs in ([0, 0.25, 0.7, 1.1, 1.4], [0, 0.4, 0.6, 1.1, 1.4])
    )
    corners = np.array([
        [(top[n], 0), (top[n + 1], 0), (bottom[n + 1], side), (bottom[n], side)]
        for n in range(len(_DISTRICTS))
    ])  # fmt: skip
    districts = shapely.polygons(DEMO_GRID.to_map(corners))
    shp.write(root / "districts.shp", MapLayer(districts, {"name": [*_DISTRICTS]}, DEMO_GRID.crs))


def demo_area(
    scenes: int, random: np.random.Generator
) -> tuple[NDArray[np.uint8], list[tuple[str, list[float]]]]:
    """Return a square that is this many demo scenes wide, and each object's class and box."""
    pixels, objects = np.empty((scenes * _SCENE, scenes * _SCENE, 3), np.uint8), []
    for window in grid(Window(0, 0, *pixels.shape[:2]), _SCENE, 0):
        picture, placed = demo_scene(random)
        pixels[window.slices] = np.asarray(picture)
        objects += [(name, [x + window.x, y + window.y, *rest]) for name, (x, y, *rest) in placed]
    return pixels, objects


def write_tile(path: Path, pixels: NDArray[np.integer], georeference: Georeference) -> None:
    """Write pixels (H, W, bands) as a GeoTIFF whose first bands are red, green and blue."""
    import rasterio

    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    position = georeference.crs, georeference.transform
    options = {"photometric": "rgb", "alpha": "unspecified"}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, *position, pixels.dtype, **options
    ) as file:
        file.write(pixels.transpose(2, 0, 1))
        if count == 4:
            file.set_band_description(4, "near infrared")


def _with_infrared(colours: NDArray[np.uint8]) -> NDArray[np.uint16]:
    """Return 11-bit bands, with a fourth in which plants are bright and water is dark."""
    infrared = (colours @ (0, 2.2, -1.4)).clip(4, 255)
    return (np.dstack([colours, infrared]) * 8).astype(np.uint16)
