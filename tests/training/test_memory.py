"""Peak memory of whole commands. `.ci/full` runs these."""

import json
import sys

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image

from rs_bench.speed.large import measure_command
from rs_boxes import to_corners

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Linux's units")]


def peak_gigabytes(*arguments, app="fgaa"):
    peak = measure_command(app, *arguments, "--device", "cpu").gigabytes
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
