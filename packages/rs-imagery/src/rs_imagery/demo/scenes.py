"""Seeded synthetic scenes: a coast with airfields, car parks, marinas and unlabelled clutter."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from rs_boxes import box_iou, to_corners
from rs_imagery.demo.shapes import SHAPES, Brush, Shape
from rs_imagery.raster.resampling import resized
from rs_imagery.windows import Window, tiles

_SIZE = 512
_BACKGROUND_SIZE = 128
_OVERSAMPLE = 2


def write_demo_dataset(root: Path, train: int = 96, val: int = 24, seed: int = 0) -> None:
    """Write `train` and `val` different labelled scenes under `root`, in the DOTA layout."""
    for split, numbers in (("train", range(train)), ("val", range(train, train + val))):
        for folder in ("images", "labelTxt"):
            (root / split / folder).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            image, objects = demo_scene(np.random.default_rng([seed, number]))
            image.save(root / split / "images" / f"demo{number:04}.jpg", quality=92)
            labels = root / split / "labelTxt" / f"demo{number:04}.txt"
            with labels.open("w", encoding="utf-8") as file:
                print("imagesource:synthetic", file=file)
                for name, box in objects:
                    corners = to_corners(torch.tensor(box)).flatten().tolist()
                    print(*(f"{value:.2f}" for value in corners), name, 0, file=file)


def write_demo_backgrounds(root: Path, train: int = 48, val: int = 12, seed: int = 0) -> None:
    """Cut `train` and `val` scenes into squares, in the class folders `land` and `sea`."""
    for number in range(train + val):
        image, _ = demo_scene(np.random.default_rng([seed, number]))
        water = _water(np.random.default_rng([seed, number]))
        split = "train" if number < train else "val"
        for part, tile in enumerate(tiles(Window(0, 0, _SIZE, _SIZE), _BACKGROUND_SIZE)):
            wet = water[tile.slices].mean()
            if abs(wet - 0.5) > 0.1:
                folder = root / split / ("sea" if wet > 0.5 else "land")
                folder.mkdir(parents=True, exist_ok=True)
                square = image.crop((tile.x, tile.y, tile.right, tile.bottom))
                square.save(folder / f"demo{number:04}-{part}.jpg", quality=92)


def demo_scene(random: np.random.Generator) -> tuple[Image.Image, list[tuple[str, list[float]]]]:
    """Return a scene of 512 × 512 pixels, and each object's class and box (x, y, w, h, angle).

    About one scene in twelve has only unlabelled clutter.
    """
    water = _water(random)
    canvas = _terrain(random, water)
    pen = ImageDraw.Draw(canvas)
    empty = random.random() < 1 / 12

    placed, objects = torch.zeros(0, 5), []
    for name, shape in SHAPES.items():
        if empty and shape.labelled:
            continue
        for _ in range(random.integers(shape.groups[0], shape.groups[1] + 1)):
            group = torch.tensor(list(_group(shape, random)), dtype=torch.float32)
            corners = to_corners(group)
            x, y = corners.clamp(0, _SIZE - 1).long().numpy().transpose(2, 0, 1)
            fits = ((corners >= 0) & (corners < _SIZE)).flatten(1).all(1)
            fits &= torch.from_numpy((water[y, x] == shape.floats).all(1))
            group = group[fits & (box_iou(group, placed).sum(1) == 0)]
            placed = torch.cat([placed, group])
            for box in group.tolist():
                shape.paint(Brush(pen, box, _OVERSAMPLE), random)
                if shape.labelled:
                    objects.append((name, box))

    pixels = np.asarray(canvas.reduce(_OVERSAMPLE)) * random.uniform(0.75, 1.1)
    pixels += random.normal(0, 4, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), objects


def _group(shape: Shape, random: np.random.Generator) -> Iterator[list[float]]:
    """Yield boxes side by side in rows, as vehicles park and boats moor."""
    x, y = random.uniform(0, _SIZE, 2)
    angle, length = random.uniform(-math.pi, math.pi), random.uniform(*shape.length)
    width, cos, sin = length / random.uniform(*shape.aspect), math.cos(angle), math.sin(angle)
    rows, columns = (random.integers(1, most + 1) for most in shape.block)
    for row, column in np.ndindex(rows, columns):
        along, across = row * (length * 1.2 + 3), (column - columns / 2) * (width * 1.15 + 3)
        size = random.uniform(0.88, 1)
        centre = x + along * cos - across * sin, y + along * sin + across * cos
        yield [*centre, length * size, width * size, angle + random.normal(0, 0.03)]


def _water(random: np.random.Generator) -> np.ndarray:
    return _noise(random, 3) > random.uniform(0.1, 0.9)


def _terrain(random: np.random.Generator, water: np.ndarray) -> Image.Image:
    dryness = (0.5 + 0.35 * _noise(random, 6)).clip(0, 1)[..., None]
    land = (1 - dryness) * np.array([72, 104, 60]) + dryness * np.array([150, 138, 104])
    land += (7 * _noise(random, 24) + 5 * _noise(random, 128))[..., None]
    picture = Image.fromarray(land.clip(0, 255).astype(np.uint8))
    pen = ImageDraw.Draw(picture)
    for _ in range(random.integers(2, 6)):
        x, y = random.uniform(0, _SIZE, 2)
        road = [x, y, 3 * _SIZE, random.uniform(8, 50), random.uniform(0, 4)]
        Brush(pen, road, 1).rectangle((int(random.integers(85, 135)),) * 3)
    sea = np.array([34, 74, 104]) + (5 * _noise(random, 10) + 3 * _noise(random, 160))[..., None]
    pixels = np.where(water[..., None], sea.astype(np.uint8), np.asarray(picture))
    return Image.fromarray(resized(pixels, _SIZE * _OVERSAMPLE, _SIZE * _OVERSAMPLE))


def _noise(random: np.random.Generator, cells: int) -> np.ndarray:
    """Return smooth noise of the scene's size, with `cells` random values along each side."""
    return resized(random.standard_normal((cells, cells), np.float32), _SIZE, _SIZE, "bicubic")
