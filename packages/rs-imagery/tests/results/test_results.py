"""The result formats, read back."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from rs_boxes import Detections, to_corners
from rs_imagery import DataError, read_task1, write_task1
from rs_imagery.results import formats_of
from rs_imagery.results.interface import FolderFormat, FolderImage, ImageFormat, ImageResult

FOUND = Detections(
    torch.tensor([[19999.123, 7.1, 30.3, 10.7, 0.3], [5, 5, 4, 2, 0]]),
    torch.tensor([0.99999994, 0.5]),
    torch.tensor([0, 1]),
    {"doubt": torch.tensor([0.25, 0.75])},
)
RESULT = ImageResult(**vars(FOUND), classes=["x", "y"], size=(6, 4), path=Path("in/a.png"))


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("image", ["P0001", "001", "harbour, día 1 2", "#7", 'the "best"  one'])
def test_task1_round_trips_exactly(tmp_path, zipped, image):
    classes = ["ship", "../car 50%", "unseen"]
    (folder := tmp_path / "results").mkdir()
    write_task1(folder, {image: FOUND}, classes)
    if zipped:
        shutil.make_archive(folder, "zip", tmp_path, "results")
    results = {k: list(v) for k, v in read_task1(folder.with_suffix(".zip" * zipped)).items()}
    assert results["unseen"] == []
    for n, name in enumerate(classes[:2]):
        (result,) = results[name]
        assert result.image == image
        assert np.float32(result.score) == FOUND.scores[n]
        assert torch.equal(torch.tensor(result.corners), to_corners(FOUND.boxes)[n].flatten())


@pytest.mark.parametrize(
    "line", ["a 0.9 1 1 5 1 5 5 1", "a 0,9 1,5 1 5 1 5 5 1 5", "a inf 1 1 5 1 5 5 1 5"]
)
def test_a_bad_task1_line_is_named(tmp_path, line):
    (tmp_path / "task1_ship.TXT").write_text(f"image score corners\n{line}\n")
    with pytest.raises(DataError, match=r"ship\.TXT, line 2"):
        list(read_task1(tmp_path)["ship"])


def test_json_carries_named_columns(tmp_path):
    formats_of(ImageFormat)["json"].write(tmp_path / "a.json", RESULT)
    page = json.loads((tmp_path / "a.json").read_text())
    assert (page["image"], page["width"], page["height"]) == ("a.png", 6, 4)
    assert page["detections"][1] == {
        "class": "y",
        "score": 0.5,
        "box": [5, 5, 4, 2, 0],
        "polygon": [[3, 4], [7, 4], [7, 6], [3, 6]],
        "doubt": 0.75,
    }


def test_a_damaged_zip_is_named(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("Task1_ship.txt", "a 0.9 1 1 5 1 5 5 1 5")
    path.write_bytes(path.read_bytes().replace(b"0.9", b"0.1"))
    with pytest.raises(DataError, match="cannot be unpacked"):
        list(read_task1(path)["ship"])


@pytest.mark.parametrize("name", formats_of(FolderFormat))
def test_a_folder_format_writes_the_files_that_it_names(tmp_path, name):
    format = formats_of(FolderFormat)[name]
    format.write(tmp_path, [FolderImage("a", tmp_path / "x/y/z/a.png", RESULT[:0], FOUND)])
    assert {path.name for path in tmp_path.iterdir()} == set(format.files(RESULT.classes))


def test_coco_ids_come_from_labels_whose_categories_are_in_the_middle(tmp_path):
    entries = [{"id": 500 + n, "file_name": f"in\\{n}.PNG"} for n in range(400)]
    labels = {"images": entries, "categories": [{"id": 1, "name": "Y"}]}
    (tmp_path / "labels.json").write_text(json.dumps(labels | {"annotations": [{"id": 1}] * 999}))
    (out := tmp_path / "out").mkdir()
    image = FolderImage("7", tmp_path / "7.png", RESULT, FOUND)
    assert "labels.json" in formats_of(FolderFormat)["coco"].write(out, [image])
    rows = json.loads((out / "coco-results.json").read_text())
    assert [(row["image_id"], row["category_id"]) for row in rows] == [(507, 2), (507, 1)]
