"""`rs-bench superres`: whether super-resolution helps detection, as Bayes R-CNN's §6.4 claims."""

from collections import defaultdict
from pathlib import Path

import numpy as np

import bayes_rcnn
from bayes_rcnn.superres.model import SuperresModel
from bayes_rcnn.superres.scoring import bicubic
from rs_bench.accuracy.scoring import Validation, scores_report
from rs_bench.report import Report
from rs_engine.progress import track
from rs_imagery import Raster, RasterStore, Window, shrunk
from rs_imagery.sampling.sensor import Sensor

_COARSE_SENSOR = Sensor(blur=0.75, quality=50)


def report(detector: Path, superres: Path, data: Path) -> Report:
    """Return a detector's scores on validation images at full size, coarse, and enlarged again."""
    validation = Validation(bayes_rcnn.load(detector, draws=0), data)
    enlarger = SuperresModel.load(superres, validation.detector.hardware, restore=True)
    scale, found, random = enlarger.scale, defaultdict(list), np.random.default_rng(0)
    for scene in track(validation.scenes, "Detecting"):
        with RasterStore() as store:
            full = scene.open(store)
            sharp = full.read(Window(0, 0, full.width // scale, full.height // scale).times(scale))
            small, degraded = shrunk(sharp, scale), _COARSE_SENSOR.capture(sharp, scale, random)
            versions = {"Full size": (full, 1), "Shrunk": (Raster.of(small), scale)}
            for name, coarse in ("Shrunk", small), ("Degraded", degraded):
                versions[f"{name}, then bicubic"] = Raster.of(bicubic(coarse, scale)), 1
                versions[f"{name}, then the model"] = Raster.of(enlarger.enlarge(coarse)), 1
            for title, (raster, to_full_size) in versions.items():
                found[title].append(validation.detector.detect(raster).moved(0, 0, to_full_size))

    opening = [
        "# Super-resolution before detection",
        f"Images are shrunk by a factor of {scale}. Degraded ones are also blurred by "
        f"{_COARSE_SENSOR.blur} coarse pixels, and saved as JPEG of quality "
        f"{_COARSE_SENSOR.quality}.",
    ]
    scores = {title: validation.score(detections) for title, detections in found.items()}
    return scores_report("superres", opening, scores)
