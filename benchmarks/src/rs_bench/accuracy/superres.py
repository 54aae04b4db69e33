"""`rs-bench superres`: whether super-resolution helps detection, as Bayes R-CNN's §6.4 claims."""

from collections import defaultdict
from pathlib import Path

import bayes_rcnn
from bayes_rcnn.superres.scoring import bicubic
from rs_bench.accuracy.scoring import Validation, scores_report
from rs_bench.report import Report
from rs_engine.progress import track
from rs_imagery import Raster, RasterStore, Window, shrunk


def report(detector: Path, superres: Path, data: Path) -> Report:
    """Return a detector's scores on validation images at full size, shrunk, and enlarged again."""
    validation = Validation(bayes_rcnn.load(detector, draws=0), data)
    enlarger = bayes_rcnn.load_superres(superres)
    scale, found = enlarger.scale, defaultdict(list)
    for scene in track(validation.scenes, "Detecting"):
        with RasterStore() as store:
            full = scene.open(store)
            divisible = Window(0, 0, full.width // scale, full.height // scale).times(scale)
            small = shrunk(full.read(divisible), scale)
            for title, raster, to_full_size in (
                ("Full size", full, 1),
                ("Shrunk", Raster.of(small), scale),
                ("Shrunk, then bicubic", Raster.of(bicubic(small, scale)), 1),
                ("Shrunk, then the model", Raster.of(enlarger.enlarge(small)), 1),
            ):
                found[title].append(validation.detector.detect(raster).moved(0, 0, to_full_size))

    opening = ["# Super-resolution before detection", f"Images are shrunk by a factor of {scale}."]
    scores = {title: validation.score(detections) for title, detections in found.items()}
    return scores_report("superres", opening, scores)
