"""What each command imports, which is what decides how soon it starts."""

import json
import subprocess
import sys

import pytest

_PROGRAM = """
import json, sys
from importlib import import_module
for line in json.loads(sys.argv[1]):
    sys.argv = line
    try:
        import_module(line[0]).main()
    except SystemExit as end:
        print("status", end.code, file=sys.stderr)
print(json.dumps(list(sys.modules)))
"""
_FOR_TRAINING = {"lightning", "matplotlib", "tensorboardX", "pandas", "scipy"}


def imported_by(*lines):
    """Return the exit statuses of these commands, and all that they import in a new process."""
    lines = json.dumps([[str(word) for word in line] for line in lines])
    done = subprocess.run([sys.executable, "-c", _PROGRAM, lines], capture_output=True, text=True)
    statuses = [int(line[7:]) for line in done.stderr.splitlines() if line.startswith("status ")]
    return statuses, set(json.loads(done.stdout.splitlines()[-1]))


def test_help_and_mistyped_paths_need_no_large_library(tmp_path):
    (model := tmp_path / "model.safetensors").touch()
    mistakes = [
        ["fgaa.cli", "train", "typo"],
        ["fgaa.cli", "train", tmp_path, "--init", "typo"],
        ["fgaa.cli", "train", tmp_path, "--config", "typo"],
        ["fgaa.cli", "eval", "typo", tmp_path],
        ["fgaa.cli", "calibrate", model, "typo"],
        ["fgaa.cli", "predict", model, "typo", "--out", tmp_path],
        ["fgaa.cli", "predict", model, tmp_path, "--aoi", "typo", "--out", tmp_path],
        ["fgaa.cli", "inspect", "typo"],
        ["fgaa.cli", "convert", "typo", tmp_path, "--format", "dota"],
        ["fgaa.cli", "score", tmp_path, "typo"],
        ["fgaa.cli", "import", "typo", "--out", tmp_path],
        ["bayes_rcnn.cli", "predict", model, tmp_path, "--superres", "typo", "--out", tmp_path],
        ["bayes_rcnn.cli", "distil", "typo"],
        ["bayes_rcnn.cli", "superres", "train", "typo"],
        ["bayes_rcnn.cli", "background", "eval", model, "typo"],
    ]
    statuses, modules = imported_by(["bayes_rcnn.cli", "predict", "--help"], *mistakes)
    assert statuses == [0] + [2] * len(mistakes)
    assert not modules & {"torch", "rasterio", "shapely"}


def test_commands_without_a_model_import_no_model_library(scenes, tmp_path):
    (tmp_path / "Task1_ship.txt").write_text("demo0008 0.9 0 0 9 0 9 9 0 9\n")
    statuses, modules = imported_by(
        ["fgaa.cli", "inspect", scenes, "--out", tmp_path / "page.html"],
        ["bayes_rcnn.cli", "convert", scenes, tmp_path / "yolo", "--format", "yolo"],
        ["fgaa.cli", "score", tmp_path / "Task1_ship.txt", scenes],
    )
    assert statuses == [0, 0, 0]
    assert not modules & {"timm", "torchvision", "rs_detectors", "torch._dynamo", *_FOR_TRAINING}


@pytest.mark.slow
def test_predict_imports_nothing_that_only_training_needs(run, scenes, tmp_path):
    image = min((scenes / "val/images").iterdir())
    statuses, modules = imported_by(["fgaa.cli", "predict", run, image, "--out", tmp_path])
    assert (statuses, modules & _FOR_TRAINING) == ([0], set())
