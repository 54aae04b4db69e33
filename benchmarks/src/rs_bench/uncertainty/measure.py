"""Training the models, and taking every measure of the uncertainty report."""

from collections.abc import Sequence
from pathlib import Path

from rs_bench.accuracy.study import Study
from rs_bench.report import Report
from rs_bench.uncertainty import page
from rs_bench.uncertainty.detections import gather, promises, wrong_from_right
from rs_bench.uncertainty.probe import Probe
from rs_bench.uncertainty.runs import APP, Runs
from rs_bench.uncertainty.true_boxes import DEGRADATIONS, ratios, unknown_from_known
from rs_engine.detection.model import DetectionModel
from rs_engine.errors import UsageError
from rs_engine.lifecycle.unseen import leave_out_learned
from rs_imagery.datasets.hold_out.learned import Learned

_SAMPLINGS = {"head": False, "neck and head": True}


def report(study: Study, leave_out: Sequence[str], model: Path | None, draws: int) -> Report:
    """Train three models, and return what their uncertainty tells with this many `draws`.

    `leave_out` names the classes that one of them never sees. A longer-trained `model` is used for
    the measures that do not compare two models.
    """

    def load(path: Path, draw_neck: bool = False) -> DetectionModel:
        changes = {"model.uncertainty.draws": draws, "model.uncertainty.draw_neck": draw_neck}
        return study.load(APP, path, changes)

    dataset = study.dataset(APP)
    if model and load(model).classes != dataset.classes:
        raise UsageError(f"{model} has other classes than {study.data}. Give one trained on it.")
    scenes, learned = dataset.splits["val"], Learned(load(model).learned if model else ())
    if len(leave_out_learned(scenes, scenes, learned)) < len(scenes):
        raise UsageError(f"{model} was trained on the validation images. Give another --model.")
    runs = Runs.train(study, dataset, leave_out)
    main = model or runs.full
    usual = load(main)
    evidence = {name: gather(load(main, neck), scenes) for name, neck in _SAMPLINGS.items()}
    clean = Probe.of(usual, scenes)
    full = Probe.of(load(runs.full), scenes) if model else clean
    conditions = {
        "hardware": str(study.hardware),
        "model": model and model.as_posix(),
        "images": len(scenes),
        "draws": draws,
        "left_out": [dataset.classes[label] for label in runs.left_out],
    }
    results = {
        "conditions": study.conditions | conditions,
        "wrong": {name: wrong_from_right(found, scenes) for name, found in evidence.items()},
        "promises": promises(evidence["head"]),
        "degraded": {
            name: ratios(Probe.of(usual, scenes, degrade), clean)
            for name, degrade in DEGRADATIONS.items()
        },
        "quarter": ratios(Probe.of(load(runs.quarter), scenes), full),
        "left_out": {
            name: unknown_from_known(Probe.of(load(runs.without, neck), scenes), runs.left_out)
            for name, neck in _SAMPLINGS.items()
        },
    }
    return Report("uncertainty", results, list(page.blocks(results)))
