"""Peak memory of whole commands. `.ci/full` runs these."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image

from rs_boxes import to_corners

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Linux's units")]


# A process starts with its parent's peak, so a small one stands between pytest and the command.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9)
"""


def peak_gigabytes(*arguments, app="fgaa"):
    command = [sys.executable, "-m", app, *map(str, arguments), "--device", "cpu"]
    peak = float(subprocess.check_output([sys.executable, "-c", MEASURE, *command]))
    print(f"peak: {peak:.2f} GB")
    return peak


def write_labels(root, count, extent):
    torch.manual_seed(0)
    boxes = torch.rand(count, 5) * torch.tensor([extent, extent, 12, 4, 3])
    corners = to_corners(boxes + torch.tensor([0, 0, 12, 6, 0])).flatten(1).tolist()
    for folder in ("images", "labelTxt"):
        (root / folder).mkdir(parents=True)
    lines = (" ".join(map(str, row)) + " car 0\n" for row in corners)
    (root / "labelTxt/scene.txt").write_text("".join(lines))


def write_noise(root, count, side):
    """As both splits, or blocks of the one window would be held out."""
    for split in ("train", "val"):
        write_labels(root / split, count, side)
        Image.effect_noise((side, side), 60).save(root / split / "images/scene.png")


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_the_paper_preset_steps_in_5_gb_with_5000_objects(tmp_path, precision):
    write_noise(tmp_path, 5000, 1024)
    options = "--preset", "paper", "--steps", 2, "--precision", precision
    assert peak_gigabytes("train", tmp_path, "--out", tmp_path / "run", *options) < 5


def test_bayes_rcnns_paper_preset_steps_at_800_px(tmp_path):
    write_noise(tmp_path, 50, 800)
    options = "--out", tmp_path / "run", "--preset", "paper", "--steps", 2
    assert peak_gigabytes("train", tmp_path, *options, app="bayes_rcnn") < 12
    assert json.loads((tmp_path / "run/metrics.json").read_text())["training"]["steps"] == 2


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_memory_does_not_follow_the_size_of_a_scene(tmp_path):
    side = 30_000  # 2.7 GB once decoded
    write_labels(tmp_path, 50_000, side)
    layout = {"width": side, "height": side, "count": 3, "dtype": "uint8", "compress": "deflate"}
    with rasterio.open(tmp_path / "images/scene.tif", "w", **layout) as file:
        for row in range(0, side, 500):
            file.write(
                np.full((3, 500, side), row // 500, np.uint8), window=((row, row + 500), (0, side))
            )
    options = "--steps", 5, "--set", "data.scale=0.125"
    assert peak_gigabytes("train", tmp_path, "--out", tmp_path / "run", *options) < 2.7
    held_out = json.loads((tmp_path / "run/metrics.json").read_text())["classes"]["car"]["objects"]
    assert 9_000 < held_out < 13_000


@pytest.mark.slow
def test_the_merging_benchmark_runs(capsys):
    runpy.run_path(Path(__file__).parents[2] / "benchmarks/large_data.py")["merging"]()
    assert "merge 200,000 detections into 1" in capsys.readouterr().out
