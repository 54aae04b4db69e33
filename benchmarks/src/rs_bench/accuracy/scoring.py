"""Scoring one detector on several versions of a dataset's validation images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rs_bench.report import Report, table
from rs_boxes import Detections, Objects
from rs_engine.detection.api import open_dataset
from rs_engine.detection.evaluation.tables import headline
from rs_engine.detection.model import DetectionModel
from rs_eval import Outlines, score_detections
from rs_imagery import Scene

_MEASURES = ("map50", "map75", "map", "map50_area")


class Validation:
    """A dataset's validation `scenes`, with `classes` that begin with the model's."""

    def __init__(self, model: DetectionModel, data: Path) -> None:
        dataset = open_dataset(data).with_classes_first(model.classes)
        self.detector, self.classes = model.detector, dataset.classes
        self.scenes: Sequence[Scene] = dataset.for_scoring()[1]

    def score(
        self, found: Sequence[Detections], objects: Sequence[Objects] = ()
    ) -> dict[str, float]:
        """Return the mean APs of each image's detections. `objects` replace the scenes' labels."""
        truth = list(map(self.detector.truth, objects or [scene.objects for scene in self.scenes]))
        summary = score_detections(Outlines.of(found), truth, self.classes).summary()
        return {name: summary[name] for name in _MEASURES}


def scores_report(
    name: str, opening: Sequence[str], rows: Mapping[str, dict[str, float]]
) -> Report:
    """Return a report with a table of scores, given the blocks before it and each row by title."""
    cells = [[title, *map("{:.3f}".format, headline(row).values())] for title, row in rows.items()]
    heading = ["Images", *headline(next(iter(rows.values())))]
    return Report(name, {"scores": rows}, [*opening, table(heading, cells)])
