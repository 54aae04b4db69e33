"""`inspect` ends with status 2 exactly where `train` would stop before its first step."""

import io
import json
import shutil
import struct
import sys

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine

ROW = "10 10 30 10 30 20 10 20 ship 0"


def dataset(root, **rows_by_split):
    for shade, (split, row) in enumerate(rows_by_split.items()):
        for folder in ("images", "labelTxt"):
            (root / split / folder).mkdir(parents=True)
        Image.new("L", (64, 64), 99 + shade).save(root / split / f"images/{split}.png")
        (root / split / f"labelTxt/{split}.txt").write_text(row)
    return root


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        ({"train": ROW, "val": ROW.replace("ship 0", "ship 1")}, "'val' has no objects"),
        ({"train": ROW.replace("ship 0", "ship 1"), "val": ROW}, "'train' has no objects"),
        ({"train": ROW.replace("ship", "DontCare"), "val": ROW}, "'train' has no objects"),
        ({"val": ROW}, "no training split"),
        ({"train": f"{ROW}\n1 2 3 4 5 ship", "val": ROW}, "line 2"),
        ({"train": ROW.replace("0 ", "00 "), "val": ROW}, "lie outside it"),
    ],
)
def test_what_stops_training_is_a_fault(fgaa, tmp_path, splits, cause):
    root = dataset(tmp_path / "data", **splits)
    summary = json.loads(fgaa("inspect", root, "--json", status=2).out)
    assert summary["faults"] == 1
    assert cause in summary["problems"][0]
    assert cause in fgaa("inspect", root, "--out", tmp_path, status=2).out
    assert "1 would stop training" in (tmp_path / "inspect.html").read_text(encoding="utf-8")


def test_resolutions_too_far_apart_are_a_fault(fgaa, tmp_path):
    root = dataset(tmp_path, train=ROW, val=ROW)
    for split, metres in (("train", 0.1), ("val", 100)):
        (image := root / split / f"images/{split}.png").unlink()
        grid = "EPSG:32632", Affine(metres, 0, 5e5 + 1e3 * metres, 0, -metres, 57e5)
        with rasterio.open(image.with_suffix(".tif"), "w", "GTiff", 64, 64, 1, *grid, "uint8") as f:
            f.write(np.full((1, 64, 64), 99, np.uint8))
    assert (
        "too far from" in json.loads(fgaa("inspect", root, "--json", status=2).out)["problems"][0]
    )


def test_a_doubt_is_no_fault(fgaa, tmp_path):
    root = dataset(tmp_path, train=ROW.replace("30", "70"), val=ROW)
    summary = json.loads(fgaa("inspect", root, "--json").out)
    assert (summary["faults"], len(summary["problems"])) == (0, 1)


@pytest.mark.parametrize("out", ["file/a.html", "file", "folder.html", "x" * 300 + ".html"])
def test_an_unwritable_page_is_refused_before_the_work(fgaa, tmp_path, out):
    root = dataset(tmp_path / "data", train=ROW, val=ROW)
    (tmp_path / "file").touch()
    (tmp_path / "folder.html").mkdir()
    printed = fgaa("inspect", root, "--out", tmp_path / out, status=2)
    assert (printed.out, "Choose another --out" in printed.err) == ("", True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs long paths")
def test_a_dataset_with_a_long_name_gets_its_page(fgaa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fgaa("inspect", dataset(tmp_path / ("x" * 249), train=ROW, val=ROW))
    assert len(list(tmp_path.glob("runs/inspect-x*.html"))) == 1


def test_an_escape_in_a_class_name_never_reaches_the_terminal(fgaa, tmp_path):
    rows = ROW.replace("ship", "a\x1b[2J\x07\x9b") + "\n1 2 3 \x1b[1A 5 6 7 8 ship"
    root = dataset(tmp_path / "\x1b]0;data", train=rows, val=ROW)
    printed = fgaa("inspect", root, "--out", tmp_path, status=2)
    assert not {"\x1b", "\x07", "\x9b"} & set(printed.out + printed.err)
    assert r"a\x1b[2J\x07\x9b" in printed.out


@pytest.mark.parametrize("thumbnail", [False, True])
def test_a_jpeg_that_lost_its_middle_is_reported(fgaa, scenes, thumbnail, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    picture = Image.open(path := min((data / "train/images").iterdir())).copy()
    path.unlink()
    picture.resize((128, 128)).save(small := io.BytesIO(), "jpeg")
    # The second of EXIF's two directories gives the thumbnail's compression, start and length.
    entries = [(0x103, 3, 1, 6), (0x201, 4, 1, 56), (0x202, 4, 1, small.tell())]
    exif = b"Exif\0\0II" + struct.pack("<HIHIH", 42, 8, 0, 14, len(entries))
    exif += b"".join(struct.pack("<HHII", *entry) for entry in entries) + bytes(4)
    picture.save(whole := io.BytesIO(), "jpeg", exif=(exif + small.getvalue()) * thumbnail)
    content = whole.getvalue()
    path.with_suffix(".jpg").write_bytes(content[:-9000] + content[-6000:])
    printed = fgaa("inspect", data, "--json", status=2)
    assert f"{path.stem}.jpg is not a readable image" in printed.out
