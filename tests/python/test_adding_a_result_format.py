"""The examples in docs/how-to/add-a-result-format.md work just as the page says."""

import csv
import math
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

import fgaa
from rs_engine import choices
from rs_imagery import results
from rs_imagery.results.interface import ImageFormat, ImageResult

PAGE = Path(__file__).parents[2] / "docs/how-to/add-a-result-format.md"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)


def rows(path):
    return list(csv.reader(Path(path).read_text("utf-8").splitlines()))


@pytest.fixture
def added(tmp_path, monkeypatch):
    """Put the page's two modules in the package, and list them."""
    (modules := tmp_path / "modules").mkdir()
    for name, code in zip(("table", "totals"), blocks("python"), strict=True):
        (modules / f"{name}.py").write_text(code)
    exec(blocks("text")[0], listed := {})
    assert listed["FORMATS"] == [*results.FORMATS, "table"]
    monkeypatch.setattr(results, "FORMATS", [*listed["FORMATS"], "totals"])
    monkeypatch.setattr(results, "__path__", [*results.__path__, str(modules)])
    monkeypatch.chdir(tmp_path)


def test_the_example_writes_the_pages_table(added):
    boxes = torch.tensor([[50, 40, 60, 20, 0], [120, 80, 30, 10, math.pi / 4]])
    scores, labels = torch.tensor([0.98, 0.75]), torch.tensor([0, 1])
    result = ImageResult(boxes, scores, labels, classes=["ship", "small boat"], size=(200, 100))
    results.formats_of(ImageFormat)["table"].write(Path("a.csv"), result)
    assert Path("a.csv").read_text() == blocks("csv")[0]
    assert runpy.run_path(choices.__file__)["Format"]("table").name == "TABLE"


def test_the_examples_reach_the_folder_and_save(added, run, scenes):
    Image.open(min(scenes.glob("val/images/*"))).crop((100, 100, 356, 356)).save("scene.png")
    shutil.copy("scene.png", "review.png")
    model, options = fgaa.load(run), {"threshold": 0.03, "pictures": False}
    model.predict_to_folder("scene.png", "found", formats=["table", "totals"], **options)
    model.predict_to_folder("review.png", "found", formats="table", **options)
    found = model.predict("scene.png", 0.03)
    assert rows(found.save("ships.table.csv")) == rows("found/scene.table.csv")
    assert [total for _, total in rows("found/totals.csv")] == [str(len(found))] * 2
    assert rows("found/review.csv")[0] == ["image", "bits", "doubtful", "kept"]


def test_help_lists_the_formats_without_importing_them():
    command = [sys.executable, "-X", "importtime", "-m", "fgaa", "predict", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "json, geojson, gpkg" in done.stdout
    assert not {"torch", "rasterio", "shapely"} & set(done.stderr.split())
