"""`rs-bench survey`: whether a mosaic counts as the uncut scene does, and what surveys cost."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import rasterio
import shapely
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

import fgaa
from rs_bench.report import Report, table
from rs_bench.speed.large import Usage, measure_command
from rs_imagery import Georeference, Window, grid, tiles
from rs_imagery.demo.survey import DEMO_GRID, demo_area, write_tile
from rs_imagery.results import gpkg
from rs_imagery.results.features import MapLayer

_TILES, _TILE, _ZONES, _STRIPED = 2000, 384, 5000, 20_000
_OVERLAPS = (0, 0.15)
_NEXT_ZONE = "EPSG:32633"
_DOUBLE = 0.5  # Two boxes of one class are one object if this share of the smaller is in both.


def report(model: Path, fraction: float = 1) -> Report:
    """Return the counts of a cut scene, and the costs of a `fraction` of the large inputs."""
    pixels, _ = demo_area(5, np.random.default_rng(1))
    with TemporaryDirectory() as name:
        counts = dict(_counts(model, pixels, Path(name)))
        usages = {
            **dict(_tile_costs(model, pixels, Path(name), fraction)),
            **dict(_area_costs(model, pixels, Path(name), fraction)),
        }
    blocks = [
        "# Surveys",
        "All inputs are synthetic. Every other tile of the cut scene is warped to the next UTM "
        "zone. The times include each command's start-up.",
        table(["Input", "Objects", "Doubles"], [[n, *map(str, row)] for n, row in counts.items()]),
        table(
            ["Work", "Seconds", "Peak memory, GB"],
            [
                [work, f"{seconds:.1f}", f"{memory:.2f}"]
                for work, (seconds, memory, _) in usages.items()
            ],
        ),
    ]
    costs = [{"work": work, **usage._asdict()} for work, usage in usages.items()]
    return Report("survey", {"fraction": fraction, "counts": counts, "rows": costs}, blocks)


def cut_scene(scene: Path, folder: Path, overlap: float, across: int = 5) -> None:
    """Cut a square GeoTIFF into tiles, and warp every other one, which leaves black corners."""
    folder.mkdir()
    with rasterio.open(scene) as source:
        size = math.ceil(source.width / (across - (across - 1) * overlap))
        windows = grid(Window(0, 0, *source.shape), size, math.floor(size * overlap))
        for number, window in enumerate(windows):
            pixels = source.read(window=window.slices).transpose(1, 2, 0)
            write_tile(path := folder / f"{number}.tif", pixels, DEMO_GRID.moved(*window[:2]))
            if number % 2:
                options = {"crs": _NEXT_ZONE, "resampling": Resampling.cubic}
                with rasterio.open(path) as tile, WarpedVRT(tile, **options) as warped:
                    pixels, position = warped.read(), (warped.transform, _NEXT_ZONE)
                write_tile(path, pixels.transpose(1, 2, 0), Georeference(*position))


def _counts(model: Path, pixels: Any, folder: Path) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield the objects and the doubles in the whole scene, and in its mosaics."""
    loaded, inputs = fgaa.load(model), {"The uncut scene": folder / "scene.tif"}
    write_tile(folder / "scene.tif", pixels, DEMO_GRID)
    for overlap in _OVERLAPS:
        cut_scene(folder / "scene.tif", folder / f"cut-{overlap}", overlap)
        inputs[f"25 tiles that overlap by {overlap:.0%}"] = folder / f"cut-{overlap}"
    for name, path in inputs.items():
        loaded.predict_to_folder(
            path, folder / "found", mosaic=path.is_dir(), overwrite=True, pictures=False
        )
        (layer,) = {*(folder / "found").glob("*.geojson")} - {folder / "found/unfamiliar.geojson"}
        rows = json.loads(layer.read_bytes())["features"]
        shapes = np.array([shapely.geometry.shape(row["geometry"]) for row in rows], object)
        classes = np.array([row["properties"]["class"] for row in rows])
        i, j = shapely.STRtree(shapes).query(shapes)
        smaller = np.minimum(*shapely.area([shapes[i], shapes[j]]))
        same = shapely.area(shapely.intersection(shapes[i], shapes[j])) > _DOUBLE * smaller
        yield name, (len(rows), int((same & (i < j) & (classes[i] == classes[j])).sum()))


def _tile_costs(
    model: Path, pixels: Any, folder: Path, fraction: float
) -> Iterator[tuple[str, Usage]]:
    """Yield the cost of a mosaic with zones, at a tenth of its size and then whole."""
    repeats = len(pixels) // _TILE
    for share in (fraction / 10, fraction):
        count, place = math.ceil(_TILES * share), folder / f"survey-{share}"
        across = math.ceil(count**0.5)
        for number in range(count):
            row, column = divmod(number, across)
            part = Window(column % repeats, row % repeats, 1, 1).times(_TILE)
            position = DEMO_GRID.moved(column * _TILE, row * _TILE)
            write_tile(place / "tiles" / f"{number}.tif", pixels[part.slices], position)
        side, zones = across * _TILE, math.ceil(_ZONES * share)
        cells = tiles(Window(0, 0, side, side), side // math.ceil(zones**0.5))[:zones]
        _write_rectangles(place / "zones.gpkg", cells)
        options = "--mosaic", "--zones", place / "zones.gpkg", "--out", place / "found"
        usage = measure_command("fgaa", "predict", model, place / "tiles", *options)
        yield f"A mosaic of {count:,} tiles of {_TILE} px, with {zones:,} zones", usage


def _area_costs(
    model: Path, pixels: Any, folder: Path, fraction: float
) -> Iterator[tuple[str, Usage]]:
    """Yield the cost of a striped TIFF: none of it, a hundredth of it, and all of it."""
    side, path = math.ceil(_STRIPED * fraction**0.5), folder / "striped.tif"
    position = DEMO_GRID.crs, DEMO_GRID.transform
    with rasterio.open(path, "w", "GTiff", side, side, 3, *position, "uint8") as file:
        strip = np.tile(pixels, (1, -(-side // len(pixels)), 1))[:, :side].transpose(2, 0, 1)
        for top in range(0, side, len(pixels)):
            rows = min(len(pixels), side - top)
            file.write(strip[:, :rows], window=Window(0, top, side, rows).slices)
    command = "fgaa", "predict", model, path, "--out", folder / "found", "--overwrite"
    for work, area in {
        "Start-up: an `--aoi` of 16 px": Window(0, 0, 16, 16),
        f"An `--aoi` of 1 % of a striped TIFF of {side:,} px": Window(
            side // 2, side // 2, side // 10, side // 10
        ),
    }.items():
        _write_rectangles(folder / "aoi.gpkg", [area])
        yield work, measure_command(*command, "--aoi", folder / "aoi.gpkg")
    yield "All of that TIFF", measure_command(*command)


def _write_rectangles(path: Path, windows: list[Window]) -> None:
    corners = [[(w.x, w.y), (w.right, w.y), (w.right, w.bottom), (w.x, w.bottom)] for w in windows]
    numbers = {"number": [*range(len(windows))]}
    gpkg.write(path, MapLayer.of(DEMO_GRID.to_map(corners), numbers, DEMO_GRID.crs))
