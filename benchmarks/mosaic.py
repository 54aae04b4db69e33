"""Whether windows and seams cost accuracy: a dataset's images one by one, and as one mosaic."""

import argparse
from pathlib import Path

import torch
from PIL import Image

import fgaa
from rs_boxes import Objects
from rs_eval import Outlines, score_detections
from rs_imagery import Raster, RasterStore, read_dataset
from rs_imagery.raster.bands.rendering import FILL

_WIDTH = 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    model = fgaa.load(arguments.model)
    dataset = read_dataset(arguments.data).with_classes_first(model.classes)
    _, scenes = dataset.for_scoring()
    with RasterStore() as store:
        rasters = [scene.open(store) for scene in scenes]
        corners, x, y, bottom = [], 0, 0, 0
        for raster in rasters:
            x, y = (0, bottom) if x + raster.width > _WIDTH else (x, y)
            corners.append((x, y))
            x, bottom = x + raster.width, max(bottom, y + raster.height)
        mosaic = Image.new("RGB", (_WIDTH, bottom), FILL)
        for raster, corner in zip(rasters, corners, strict=True):
            mosaic.paste(Image.fromarray(raster.read(raster.extent())), corner)
        moved = [s.objects.moved(*corner) for s, corner in zip(scenes, corners, strict=True)]
        joined = Objects(*map(torch.cat, zip(*(vars(own).values() for own in moved), strict=True)))
        for name, images, truth in (
            ("one by one", rasters, [scene.objects for scene in scenes]),
            (f"mosaic of {_WIDTH:,} × {bottom:,} px", [Raster.of(mosaic)], [joined]),
        ):
            found = Outlines.of([model.detect(image) for image in images])
            scores = score_detections(
                found, list(map(model.truth, truth)), dataset.classes
            ).summary()
            print(f"{name}: map50_area {scores['map50_area']:.3f}")


if __name__ == "__main__":
    main()
