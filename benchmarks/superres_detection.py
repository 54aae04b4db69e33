"""Whether super-resolution helps detection (Bayes R-CNN §6.4). docs/superres.md has the figures."""

import argparse
from collections import defaultdict
from pathlib import Path

from PIL import Image

import bayes_rcnn
from bayes_rcnn.superres.scoring import bicubic
from rs_engine.allocator import reduce_page_faults
from rs_engine.cli.printing import print_table
from rs_engine.detection.evaluation.tables import headline
from rs_engine.progress import track
from rs_eval import Outlines, score_detections
from rs_imagery import Raster, RasterStore, read_dataset, shrunk


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("detector", "superres", "data"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    reduce_page_faults()
    detector = bayes_rcnn.load(arguments.detector, draws=0)
    enlarger = bayes_rcnn.load_superres(arguments.superres)
    scale = enlarger.scale
    dataset = read_dataset(arguments.data).with_classes_first(detector.classes)
    _, scenes = dataset.for_scoring()

    found = defaultdict(list)
    for scene in track(scenes, "Detecting"):
        with RasterStore() as store:
            full = scene.open(store)
            even = full.extent()._replace(
                width=full.width // scale * scale, height=full.height // scale * scale
            )
            small = Image.fromarray(shrunk(full.read(even), scale))
            rows = {
                "Full size": full,
                "Shrunk": Raster.of(small),
                "Shrunk, then bicubic": Raster.of(bicubic(small, scale)),
                "Shrunk, then the model": Raster.of(enlarger.enlarge(small)),
            }
            for name, raster in rows.items():
                back = scale if name == "Shrunk" else 1
                found[name].append(detector.detect(raster).moved(0, 0, back))

    truth = [detector.truth(scene.objects) for scene in scenes]
    scores = {
        name: headline(score_detections(Outlines.of(own), truth, dataset.classes).summary())
        for name, own in found.items()
    }
    table = [[name, *(f"{value:.3f}" for value in own.values())] for name, own in scores.items()]
    print_table([["images", *scores["Full size"]], *table])


if __name__ == "__main__":
    main()
