import json

import pytest
import torch
from PIL import Image

from rs_imagery import DataError, read_dataset, write_dataset, write_demo_dataset

ROWS = [
    ["image_path", "xmin", "ymin", "xmax", "ymax", "label"],
    ["a.png", "1.5", "2", "11.5", "8", "Tree"],
    ["b.png", "0", "0", "0", "0", "Tree"],
]


@pytest.fixture
def folder(tmp_path):
    for name in "ab":
        Image.new("RGB", (40, 30), name.replace("a", "red").replace("b", "blue")).save(
            tmp_path / f"{name}.png"
        )
    return tmp_path


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace(",", ";").replace(".5", ",5"),
        lambda text: "\ufeffMy trees\r\n\r\n" + text.replace(",", "\t").replace("\n", "\r\n\r\n"),
        lambda text: text.replace("xmin", "XMin").replace(",", ", "),
    ],
)
def test_deepforest_as_people_save_it(folder, saved):
    (folder / "trees.csv").write_bytes(saved("\n".join(map(",".join, ROWS))).encode())
    dataset = read_dataset(folder)
    a, b = dataset.splits["all"]
    assert (dataset.format, dataset.classes, len(b.objects)) == ("deepforest", ("Tree",), 0)
    assert a.objects.boxes.tolist() == [[6.5, 5, 10, 6, 0]]


def test_other_headings_name_the_same_columns(folder):
    (folder / "trees.csv").write_text("Image Path,xmin,ymin,xmax,ymax,Species\na.png,1,2,9,8,oak")
    assert read_dataset(folder).classes == ("oak",)


def test_a_faulty_row_is_named(folder):
    (folder / "trees.csv").write_text(",".join(ROWS[0]) + "\na.png,1,2,x,4,Tree")
    with pytest.raises(DataError, match=r"trees\.csv, line 2: 'x' is not a number"):
        read_dataset(folder)


@pytest.mark.parametrize("format", ["labelme", "cvat"])
def test_points_need_a_size_and_stay_points_when_converted(folder, format, tmp_path_factory):
    shapes = [{"label": "cow", "shape_type": "point", "points": [[1, 20]]}]
    (folder / "a.json").write_text(json.dumps({"shapes": shapes, "imagePath": "a.png"}))
    with pytest.raises(DataError, match="--point-size"):
        read_dataset(folder)
    with pytest.raises(DataError, match="not georeferenced"):
        read_dataset(folder, point_size="4m")
    with pytest.raises(DataError, match="with its unit"):
        read_dataset(folder, point_size="4")
    write_dataset(
        read_dataset(folder, point_size="4 PX"), out := tmp_path_factory.mktemp("out"), format
    )
    objects = read_dataset(out, point_size="6px").splits["all"][0].objects
    assert (objects.points, objects.boxes[:, :4].tolist()) == (True, [[1, 20, 6, 6]])


@pytest.mark.parametrize("format", ["cvat", "X-AnyLabeling"])
def test_rotated_boxes_survive_the_tools_formats(format, tmp_path):
    write_demo_dataset(tmp_path / "dota", train=2, val=1)
    write_dataset(before := read_dataset(tmp_path / "dota"), tmp_path / "new", format)
    after = read_dataset(tmp_path / "new")
    assert (after.classes, after.splits.keys()) == (before.classes, before.splits.keys())
    for split, scenes in before.splits.items():
        for old, new in zip(scenes, after.splits[split], strict=True):
            assert old.labels == new.labels
            assert (torch.cdist(old.objects.polygons, new.objects.polygons).amin(2) < 0.3).all()
