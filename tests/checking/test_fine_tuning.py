"""`train --init`: what it keeps, what it compares, and several datasets."""

import shutil
from dataclasses import replace

import pytest
import torch

import fgaa as package
from rs_engine.detection.evaluation.comparison import compare
from rs_engine.detection.training.fine_tuning import FineTuning
from rs_engine.detection.training.task import DetectionTask

QUICK = {
    "data.window": 128,
    "model.rpn.proposals": 300,
    "train.workers": 0,
    "train.warmup_steps": 0,
}


@pytest.fixture(scope="module")
def ships(survey, tmp_path_factory):
    """Six images in which only the ships are labelled."""
    root = shutil.copytree(survey, tmp_path_factory.mktemp("data") / "ships")
    for folder in ("images", "labelTxt"):
        for file in sorted((root / folder).iterdir())[:6]:
            file.unlink()
    for file in (root / "labelTxt").iterdir():
        file.write_text(
            "\n".join(
                line.replace("ship", "SHIP")
                for line in file.read_text().splitlines()
                if "ship" in line
            )
        )
    return root


def tuned(data, start, out, settings={}, **options):  # noqa: B006
    return package.train(
        data, init=start, out=out, settings=QUICK | settings, **{"steps": 2} | options
    )


def test_classes_that_the_labels_lack_are_kept_and_not_taught_as_background(
    model, ships, tmp_path, monkeypatch
):
    taught, trained, make, save = [], {}, DetectionTask.__init__, FineTuning.save

    def noting(task, detector, train, *others):
        taught.extend(scene for scene, _ in train)
        make(task, detector, train, *others)

    def saving(task, path):
        trained.update({name: value.clone() for name, value in task.model.state_dict().items()})
        save(task, path)

    monkeypatch.setattr(DetectionTask, "__init__", noting)
    monkeypatch.setattr(FineTuning, "save", saving)
    monkeypatch.setattr("rs_engine.detection.training.fine_tuning.MIN_SCORE", 0.1)
    run = tuned(ships, model.file, tmp_path)
    assert run.model.classes == tuple(name.replace("ship", "SHIP") for name in model.classes)
    assert run.model.settings.data.scale == model.settings.data.scale
    ship, spared = model.classes.index("ship"), 0
    for scene in taught:
        others = scene.objects[scene.objects.labels != ship]
        assert others.crowds.all()
        spared += len(others)
    assert spared
    for name, start in model.network.state_dict().items():
        if start.is_floating_point():
            torch.testing.assert_close(
                run.model.network.state_dict()[name], 0.6 * start + 0.4 * trained[name]
            )
    assert set(run.metrics.start["unchecked"]) == set(model.classes) - {"ship"}
    assert not (tmp_path / "init.safetensors").exists()


def test_a_new_class_joins_the_old_ones_and_is_not_mixed_away(model, ships, tmp_path, monkeypatch):
    rows, save = [], FineTuning.save

    def saving(task, path):
        rows.append(task.model.head.logits.weight[len(model.classes)].detach().clone())
        save(task, path)

    monkeypatch.setattr(FineTuning, "save", saving)
    dataset = package.open_dataset(ships).renamed({"ship": "barge"})
    run = tuned(dataset, model.file, tmp_path)
    assert run.model.classes == (*model.classes, "barge")
    assert run.metrics.start["classes"]["barge"]["before"] is None
    torch.testing.assert_close(run.model.network.head.logits.weight[len(model.classes)], rows[0])


def test_a_resumed_run_needs_no_init_and_ends_with_the_same_weights(
    model, ships, tmp_path, monkeypatch
):
    whole = tuned(ships, model.file, tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(FineTuning, "evaluate", lambda task: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tuned(ships, model.file, tmp_path / "cut")
    resumed = package.train(ships, out=tmp_path / "cut", resume=True)
    torch.testing.assert_close(resumed.model.network.state_dict(), whole.model.network.state_dict())
    assert resumed.metrics.start == whole.metrics.start


def test_a_ruinous_run_is_called_worse_and_both_datasets_are_used(
    model, scenes, ships, tmp_path, caplog
):
    run = tuned([scenes, ships], model.file, tmp_path, {"train.learning_rate": 1})
    assert run.metrics.start["worse"]
    assert "worse than the starting model" in caplog.text
    report = run.report.read_text()
    assert report.index("Worse than the starting model") < report.index("Training on")
    assert run.metrics.images > 4
    other = next(name for name in model.classes if name != "ship")
    alone = model.evaluate(scenes).classes[other]  # The ships' images have no say in this class.
    assert run.metrics.start["classes"][other]["before"] == pytest.approx(
        alone["ap50_area"], abs=1e-3
    )


def test_one_held_out_image_gives_no_calibration_and_classes_can_be_dropped(
    fgaa, model, ships, tmp_path
):
    dataset = package.open_dataset(ships)
    first, *others = (scene for scene in dataset.splits["all"] if scene.has_objects)
    dataset = replace(dataset, splits={"train": others, "val": [first]})
    run = tuned(dataset, model.file, tmp_path, {"data.keep_classes": False, "data.scale": 0.6})
    assert (run.model.classes, run.model.calibration) == (("SHIP",), None)
    assert "Only one image is held out" in run.report.read_text()


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ((0.9, 0.6), "better than"),
        ((0.8, 0.6), "about as good"),
        ((0.99, 0.5), "worse than the starting model at b"),
        ((0.77, 0.57), "worse than the starting model. "),
    ],
)
def test_the_verdict_looks_at_each_class(after, verdict):
    def summary(*aps):
        return {
            "images": 3,
            "classes": {
                n: {"objects": 9, "ap50_area": ap} for n, ap in zip("abc", aps, strict=True)
            },
        }

    comparison = compare(summary(0.8, 0.6, 0), summary(*after, 0.1), ["a", "b"])
    assert (verdict in comparison["verdict"], comparison["worse"]) == (True, "worse" in verdict)
    assert comparison["classes"]["c"]["before"] is None
