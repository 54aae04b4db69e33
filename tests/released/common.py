"""What both the released code and today's run, so it uses only the public interface."""

from functools import partial

import numpy as np
import torch
from PIL import Image

import bayes_rcnn
import fgaa

APPS = {"fgaa": fgaa, "bayes-rcnn": bayes_rcnn}
EXACT = {"device": "cpu", "precision": "float32"}


def sets(*assignments):
    return [f"--set={assignment}" for assignment in assignments]


WINDOWS = sets(
    "data.window=128",
    "data.overlap=0",
    "data.scale=0.6",
    "predict.window=256",
    "predict.overlap=64",
    "model.rpn.training_proposals=200",
    "model.rpn.proposals=100",
    "model.rpn.max_proposals=200",
    "model.head.samples=64",
    "train.warmup_steps=10",
)
LAYERS = sets("model.neck.channels=32", "model.head.width=64")
BACKBONE = sets("model.backbone.name=test_resnet", "model.backbone.pretrained=false")
TINY = {
    "train": [*WINDOWS, *LAYERS, *BACKBONE],
    "superres": sets("model.channels=8"),
    "background": sets("model.name=test_resnet", "model.pretrained=false", "data.size=64"),
    "distil": sets(
        "model.teacher=test_resnet", "model.teacher_weights=teacher.pth", "data.window=64"
    ),
}
UNCHANGED = [
    "--steps=1",
    *WINDOWS,
    *sets("train.learning_rate=1e-12", "train.sigma_rate=1e-12"),
    *sets("model.backbone.frozen_statistics=true"),
]
"""With `--init`, a run whose model still has the weights that it started from."""
UNFINISHED = {
    **{
        f"{app}-{preset}": (f"{app} train few", [f"--preset={preset}", *TINY["train"]])
        for app in APPS
        for preset in ("small", "paper")
    },
    "superres": ("bayes-rcnn superres train few/train/images", TINY["superres"]),
    "background": ("bayes-rcnn background train grounds", TINY["background"]),
    "distil": ("bayes-rcnn distil few/train/images", TINY["distil"]),
}
"""The command and options of each run that is stopped after three of its six steps."""


def detector(path, **options):
    """Each app's detectors lie in a folder of its name."""
    return APPS[path.split("/")[0]].load(path, **EXACT, **options)


def detections(path, **options):
    """A table for each of a georeferenced scene of several windows, and a crop of uneven sides."""
    model = detector(path, **options)
    tables = {}
    for image in ("scene.tif", "scene.png"):
        found = model.predict(image, threshold=0)
        tables[image] = {"boxes": found.boxes, "scores": found.scores, "labels": found.labels}
        tables[image] |= found.columns
    return {"classes": list(model.classes), "tables": tables}


def decisions(path):
    """What a calibration decides, besides its columns."""
    model = detector(path)
    return {
        "kept": len(model.predict("scene.tif")),
        "kept for a recall": len(model.predict("scene.tif", recall=0.2)),
        "counts": {name: dict(count) for name, count in model.count("scene.tif").items()},
    }


def enlargement(path):
    model = bayes_rcnn.load_superres(path, **EXACT)
    pictures = model.enlarge("patch.png"), model.spread("patch.png", draws=4)
    return [torch.tensor(np.array(picture)) for picture in pictures]


def background_shares(path):
    model = bayes_rcnn.load_background(path, **EXACT)
    return [model.classify(image) for image in ("patch.png", "scene.png")]


@torch.no_grad()
def backbone_maps(path):
    pixels = torch.tensor(np.array(Image.open("patch.png"))).permute(2, 0, 1)[None] / 128 - 1
    return list(bayes_rcnn.load(path, **EXACT).network.backbone(pixels))


DETECTORS = {
    path: partial(detections, path)
    for path in (
        *(f"{app}/{name}" for app in APPS for name in ("small", "paper", "calibrated.safetensors")),
        "fgaa/convnext",
        "fgaa/imported",
        "bayes-rcnn/draw-neck",
    )
} | {"system": partial(detections, "bayes-rcnn/small", background="background")}
MEASURES = {
    **DETECTORS,
    **{f"{app} decisions": partial(decisions, f"{app}/calibrated.safetensors") for app in APPS},
    "superres": partial(enlargement, "superres"),
    "background": partial(background_shares, "background"),
    "backbone": partial(backbone_maps, "from-backbone"),
}
"""Each is called in the folder that `make.py` filled."""
