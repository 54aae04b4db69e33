"""The synthetic inputs on which the commands are timed."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
import rasterio
import torch
from PIL import Image

from rs_boxes import to_corners
from rs_imagery import Window, tiles
from rs_imagery.demo.scenes import demo_scene

_OBJECT = (
    "<object><name>ship</name><difficult>0</difficult><bndbox><xmin>{0}</xmin><ymin>{0}</ymin>"
    "<xmax>{1}</xmax><ymax>{1}</ymax></bndbox></object>\n"
)
_BERTH = 70, 28  # pixels


def write_scenes(folder: Path, count: int, classes: Sequence[str] = ()) -> Path:
    """Write demo scenes as JPEGs with DOTA's labels. Any `classes` are given to objects in turn."""
    for name in ("images", "labelTxt"):
        (folder / name).mkdir(parents=True)
    random, renamed = np.random.default_rng(count), cycle(classes)
    for number in range(count):
        picture, placed = demo_scene(random)
        picture.save(folder / f"images/{number}.jpg", quality=90)
        lines = []
        for name, box in placed:
            corners = " ".join(f"{n:.1f}" for n in to_corners(torch.tensor(box)).flatten())
            lines.append(f"{corners} {next(renamed, name)} 0\n")
        (folder / f"labelTxt/{number}.txt").write_text("".join(lines))
    return folder


def write_detections(folder: Path, images: int, classes: Sequence[str], count: int) -> Path:
    """Write this many random detections as DOTA's results, for the images of `write_scenes`."""
    folder.mkdir()
    random = torch.Generator().manual_seed(0)
    for name in classes:
        values = torch.rand(count // len(classes), 7, generator=random)
        boxes = values[:, 2:] * torch.tensor([512, 512, 40, 15, 3]) + torch.tensor([0, 0, 15, 5, 0])
        rows = torch.column_stack([values[:, :2], to_corners(boxes).flatten(1)])
        rows[:, 0] *= images - 1e-3
        np.savetxt(folder / f"Task1_{name}.txt", rows, ["%d", "%.4f", *["%.1f"] * 8])
    return folder


def write_xml_labels(folder: Path, count: int) -> Path:
    """Write VOC files of 8 objects each. Their images are all links to one JPEG of 800 px."""
    folder.mkdir()
    objects = "".join(_OBJECT.format(10 * n, 10 * n + 30) for n in range(8))
    size = "<size><width>800</width><height>800</height></size>"
    for number in range(count):
        (folder / f"{number}.xml").write_text(f"<annotation>{size}\n{objects}</annotation>")
    demo_scene(np.random.default_rng(0))[0].resize((800, 800)).save(folder / "0.jpg")
    for number in range(1, count):
        (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")
    return folder


def write_geotiff(path: Path, side: int) -> Path:
    """Write a tiled GeoTIFF that repeats a demo scene."""
    tile = np.asarray(demo_scene(np.random.default_rng(0))[0]).transpose(2, 0, 1)
    position = "EPSG:32633", rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 6e6)
    with rasterio.open(path, "w", "GTiff", side, side, 3, *position, "uint8", tiled=True) as file:
        for window in tiles(Window(0, 0, side, side), tile.shape[1]):
            file.write(tile[:, : window.height, : window.width], window=window.slices)
    return path


def write_harbour(path: Path, side: int) -> Path:
    """Write a picture that is filled with rows of one demo ship, side by side."""
    random, (length, width) = np.random.default_rng(0), _BERTH
    scenes = iter(lambda: demo_scene(random), None)
    picture, (x, y, *_, angle) = next(
        (picture, box)
        for picture, placed in scenes
        for name, box in placed
        if name == "ship" and box[2] < length - 6
    )
    level = picture.rotate(np.degrees(angle), Image.Resampling.BICUBIC, center=(x, y))
    berth = np.asarray(level.crop((x - length / 2, y - width / 2, x + length / 2, y + width / 2)))
    Image.fromarray(np.tile(berth, (side // width + 1, side // length + 1, 1))[:side, :side]).save(
        path
    )
    return path
