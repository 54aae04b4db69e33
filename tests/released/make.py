"""Run by the released code: fills the working folder with data, models and their predictions.

That commit never changes, so this script may use its private parts and its tests.
"""

import inspect
import json
import runpy
import shlex
import signal
import sys
from pathlib import Path
from unittest.mock import patch

import common
import numpy as np
import pytest
import rasterio
import timm
import torch
from common import LAYERS, TINY, UNCHANGED, WINDOWS, sets
from PIL import Image
from rs_engine.history import History

import bayes_rcnn.cli
import fgaa.cli
from rs_boxes import to_xyxy
from rs_imagery import (
    read_dataset,
    read_place,
    write_demo_backgrounds,
    write_demo_dataset,
    write_layer,
)

RELEASED = Path(sys.argv[1])
MAINS = {"fgaa": fgaa.cli.main, "bayes-rcnn": bayes_rcnn.cli.main}


def run(line, *options, status=0):
    sys.argv = [*shlex.split(line), *options]
    with pytest.raises(SystemExit, match=f"^{status}$"):
        MAINS[sys.argv[0]]()


def write_geotiff(path, image, gsd):
    transform = rasterio.Affine(gsd, 0, 5e5, 0, -gsd, 4e6)
    with rasterio.open(
        path, "w", "GTiff", *image.size, 3, "EPSG:32631", transform, "uint8"
    ) as file:
        file.write(np.array(image).transpose(2, 0, 1))


def write_data():
    write_demo_dataset(Path("scenes"), train=24, val=8)
    write_demo_dataset(Path("few"), train=3, val=1, seed=1)
    write_demo_dataset(Path("new-region"), train=1, val=12, seed=2)
    write_demo_backgrounds(Path("grounds"), train=3, val=2)

    dataset = read_dataset(Path("scenes"))
    scene = dataset.splits["val"][0]
    image = Image.open(scene.image)
    write_geotiff("scene.tif", image, 0.5)
    write_geotiff("coarse.tif", image.reduce(2), 1)
    image.crop((30, 10, 363, 281)).save("scene.png")
    image.crop((200, 200, 296, 264)).save("patch.png")

    write_survey(dataset)


def write_survey(dataset):
    """Eight scenes as one GeoTIFF, so that it is large enough for blocks to be held out."""
    mosaic, boxes, names = Image.new("RGB", (2048, 1024)), [], []
    for number, scene in enumerate(dataset.splits["val"]):
        corner = 512 * (number % 4), 512 * (number // 4)
        mosaic.paste(Image.open(scene.image), corner)
        boxes.append(scene.objects.moved(*corner).boxes)
        names += [dataset.classes[label] for label in scene.labels]
    Path("survey").mkdir()
    write_geotiff("survey/coast.tif", mosaic, 0.5)
    place = read_place(Path("survey/coast.tif"))
    write_layer(Path("survey/labels.gpkg"), torch.cat(boxes), place, {"class": names})
    area = torch.tensor([[1024.0, 512, *mosaic.size, 0]])
    for path in ("survey/areas.gpkg", "harbour.geojson"):
        write_layer(Path(path), area, place, {"score": [1]})
    for checksum in Path().glob("**/.*.sha256"):  # These stand for layers that a user drew.
        checksum.unlink()


def write_upright_labels(root):
    """COCO files of the boxes around a dataset's objects, in a folder of their own."""
    dataset = read_dataset(root)
    (root / "upright").mkdir()
    for split, scenes in dataset.splits.items():
        names = [f"../{split}/images/{scene.image.name}" for scene in scenes]
        page = {
            "images": [{"id": n, "file_name": name} for n, name in enumerate(names)],
            "categories": [{"id": n, "name": name} for n, name in enumerate(dataset.classes)],
            "annotations": [
                {"image_id": n, "category_id": label, "bbox": [x, y, right - x, bottom - y]}
                for n, scene in enumerate(scenes)
                for label, (x, y, right, bottom) in zip(
                    scene.labels, to_xyxy(scene.objects.boxes).tolist(), strict=True
                )
            ],
        }
        (root / f"upright/{split}.json").write_text(json.dumps(page))


def write_foreign_weights():
    """A teacher for `distil`, and a checkpoint laid out as mmrotate's are."""
    tests = runpy.run_path(RELEASED / "tests/test_import.py")
    resnet, weights, checkpoint = (
        inspect.unwrap(tests[name]) for name in ("resnet", "weights", "checkpoint")
    )
    checkpoint(Path(), weights(resnet()))()
    torch.save(timm.create_model("test_resnet").state_dict(), "teacher.pth")


def train_models():
    paper = "--preset=paper", *sets("train.learning_rate=0.01", "train.batch=2")
    mrenet = sets("model.backbone.name=mrenet_tiny")
    untrained = sets("model.backbone.pretrained=false")  # with the default backbone and widths
    for app in MAINS:
        run(f"{app} train scenes --steps 200 --out {app}/small", *TINY["train"])
        run(f"{app} calibrate {app}/small new-region --out {app}/calibrated.safetensors")
    run("fgaa train few --steps 40 --out fgaa/paper", *paper, *TINY["train"])
    run(
        "bayes-rcnn train few/upright --steps 40 --out bayes-rcnn/paper",
        *paper,
        *WINDOWS,
        *LAYERS,
        *mrenet,
    )
    run(
        "bayes-rcnn train scenes --init bayes-rcnn/small --out bayes-rcnn/draw-neck",
        *UNCHANGED,
        *sets("model.uncertainty.draw_neck=true", "model.uncertainty.draws=4"),
    )
    run("fgaa train few --steps 30 --out fgaa/convnext", *WINDOWS, *untrained)
    run("fgaa import epoch_12.pth --out fgaa/imported")
    run("bayes-rcnn superres train few/train/images --steps 30 --out superres", *TINY["superres"])
    run("bayes-rcnn background train grounds --steps 60 --out background", *TINY["background"])
    run("bayes-rcnn distil few/train/images --steps 5 --out backbone", *TINY["distil"])
    run("bayes-rcnn train few --init backbone --out from-backbone", *UNCHANGED, *LAYERS)


def interrupt_runs():
    record = History.record

    def interrupting(history, *arguments):
        record(history, *arguments)
        if history.steps == 3:
            signal.raise_signal(signal.SIGINT)

    for name, (line, options) in common.UNFINISHED.items():
        with patch.object(History, "record", interrupting):
            run(f"{line} --steps 6 --out unfinished/{name}", *options, status=130)
    for app in MAINS:
        start = f"unfinished/{app}-small/checkpoint.safetensors"
        run(f"{app} train few --init {start} --out {app}/from-checkpoint", *UNCHANGED)


def predict():
    run("fgaa predict fgaa/small few/val/images --format dota --out task1")
    expected = {name: measure() for name, measure in common.MEASURES.items()}
    torch.save(expected, "expected.pt")


write_data()
write_upright_labels(Path("few"))
write_foreign_weights()
train_models()
interrupt_runs()
predict()
sources = {name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}
Path("sources.json").write_text(json.dumps(sources))
