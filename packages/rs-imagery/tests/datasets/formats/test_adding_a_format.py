"""The example in docs/how-to/add-a-label-format.md works just as the page says."""

import re
from pathlib import Path

import pytest
from PIL import Image

from rs_imagery import DataError, read_dataset, write_dataset
from rs_imagery.datasets import formats
from rs_imagery.datasets.converting import writable_formats

PAGE = Path(__file__).parents[5] / "docs/how-to/add-a-label-format.md"


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]


@pytest.fixture
def survey(tmp_path, monkeypatch):
    """Return the page's dataset, with the page's module listed as a format."""
    exec(block("python"), module := {})
    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS, module["FORMAT"]])
    for split, name in (("train", "harbour"), ("val", "bay")):
        for folder in ("images", "boxes"):
            (tmp_path / "survey" / split / folder).mkdir(parents=True)
        Image.new("RGB", (200, 100)).save(tmp_path / f"survey/{split}/images/{name}.png")
        (tmp_path / f"survey/{split}/boxes/{name}.csv").write_text(block("csv"))
    return tmp_path / "survey"


def test_the_example_is_read_and_converted(tmp_path, survey):
    dataset = read_dataset(survey)
    assert (dataset.format, list(dataset.splits)) == ("boxes", ["train", "val"])
    write_dataset(dataset, tmp_path / "dota", "dota")
    assert (tmp_path / "dota/val/labelTxt/bay.txt").read_text().splitlines() == [
        "20.00 30.00 80.00 30.00 80.00 50.00 20.00 50.00 ship 0",
        "125.00 65.00 125.00 95.00 115.00 95.00 115.00 65.00 small-boat 0",
    ]


def test_the_example_is_written(tmp_path, survey):
    (survey / "val/boxes/bay.csv").write_text(block("csv").replace(",90,", ",30,"))
    assert writable_formats()[-1] == "boxes"
    assert write_dataset(read_dataset(survey), tmp_path / "out", "Boxes") == []
    *numbers, name = (tmp_path / "out/val/boxes/bay.csv").read_text().split("\n")[2].split(",")
    assert (list(map(float, numbers)), name) == ([120, 80, 30, 10, 30], "small boat")


def test_the_examples_error_is_the_one_on_the_page(survey, monkeypatch):
    (survey / "train/boxes/harbour.csv").write_text(block("csv").replace("50", "fifty"))
    monkeypatch.chdir(survey.parent)
    with pytest.raises(DataError) as raised:
        read_dataset(Path("survey"))
    assert str(raised.value).replace("\\", "/") in PAGE.read_text("utf-8")


def test_messages_that_list_the_formats_include_the_new_one(tmp_path, survey):
    with pytest.raises(DataError, match="a CSV file of boxes for each image"):
        read_dataset(survey / "val/images")
    with pytest.raises(DataError, match=r"as 'voc'.* Choose from: dota, coco, yolo, .*, boxes"):
        write_dataset(read_dataset(survey), tmp_path / "out", "voc")
