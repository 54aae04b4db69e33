import json
import math
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import shapely
import yaml
from PIL import Image
from shapely import affinity
from torch.testing import assert_close

from rs_imagery import DataError, read_dataset, write_dataset, write_demo_dataset


@pytest.fixture
def original(tmp_path):
    write_demo_dataset(root := tmp_path / "original", train=2, val=1)
    with (root / "val/labelTxt/demo0002.txt").open("a") as file:
        file.write("0.5 3 40 1 43 20 2 17.25 tennis court 1\n9 9 19 9 19 19 9 19 ../x 0\n")
    return read_dataset(root)


@pytest.mark.parametrize(
    ("layout", "lost"),
    [("dota", "became tennis-court"), ("yolo", "no difficult objects"), ("coco", "segmentation")],
)
def test_there_and_back_keeps_every_corner(tmp_path, original, layout, lost):
    assert any(lost in note for note in write_dataset(original, tmp_path / "there", layout))
    write_dataset(read_dataset(tmp_path / "there"), tmp_path / "back", "dota")
    back = read_dataset(tmp_path / "back")
    assert back.classes == tuple(name.replace(" ", "-") for name in original.classes)
    for split, scenes in original.splits.items():
        for before, after in zip(scenes, back.splits[split], strict=True):
            assert_close(after.objects.polygons, before.objects.polygons, atol=0.011, rtol=0)
            assert after.objects.labels.equal(before.objects.labels)
            assert layout == "yolo" or after.objects.ignore.equal(before.objects.ignore)
            assert after.image.read_bytes() == before.image.read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {"original", "there", "back"}


def test_coco_is_what_other_tools_expect(tmp_path, original):
    write_dataset(original, tmp_path / "coco", "coco")
    last = json.loads((tmp_path / "coco/val.json").read_text())["annotations"][-1]
    assert (last["bbox"], last["area"], last["category_id"]) == ([9, 9, 10, 10], 100, 1)


def dota_folder(root, rows_by_image):
    """Writes images of 200 × 100 pixels that all differ, with their rows of labels."""
    random = np.random.default_rng(0)
    for name, rows in rows_by_image.items():
        image = root / name
        labels = image.parent.with_name("labelTxt") / f"{image.stem}.txt"
        for file in (image, labels):
            file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (100, 200, 3), np.uint8)).save(image)
        labels.write_text("".join(f"{' '.join(map(str, row))} ship 0\n" for row in rows))
    return read_dataset(root)


SQUARE = [10, 10, 30, 10, 30, 30, 10, 30]


def yolo_rows(root):
    return np.loadtxt(next(root.rglob("a.txt")), ndmin=2)[:, 1:]


def test_slanted_boxes_past_the_edge_are_cut_and_keep_their_angle(tmp_path):
    random, frame = np.random.default_rng(0), shapely.box(0, 0, 200, 100)
    angles = random.uniform(10, 80, 40)
    boxes = [
        affinity.rotate(shapely.box(x - 30, y - 6, x + 30, y + 6), angle)
        for x, y, angle in zip(random.uniform(0, 200, 40), [3, 97] * 20, angles, strict=True)
    ]
    rows = [shapely.get_coordinates(box)[:4].flatten().round(2) for box in boxes]
    outside = [300, 10, 330, 10, 330, 30, 300, 30]
    images = {"train/images/a.png": [*rows, outside], "val/images/b.png": [SQUARE]}
    notes = write_dataset(dota_folder(tmp_path / "in", images), tmp_path / "out", "yolo")
    shares = yolo_rows(tmp_path / "out")
    assert (shares.min(), shares.max()) == (0, 1)
    turns = []
    for corners, box, angle in zip(shares.reshape(-1, 4, 2), boxes, angles, strict=True):
        written, visible = shapely.Polygon(corners * (200, 100)), box.intersection(frame)
        assert written.intersection(visible).area > 0.85 * written.union(visible).area
        x, y = np.diff(shapely.oriented_envelope(written).exterior.coords[:2], axis=0)[0]
        turns.append(abs((math.degrees(math.atan2(y, x)) - angle + 45) % 90 - 45))
    # The least rectangle around a box that is cut along its length follows the edge instead.
    assert np.quantile(turns, 0.8) < 0.1
    assert [note.rpartition(", so ")[2] for note in notes] == [
        "40 boxes had to be cut.",
        "1 box had to be left out.",
    ]


def test_an_upright_box_past_the_edge_is_cut_there(tmp_path):
    images = {"train/images/a.png": [[-20, 80, 40, 80, 40, 130, -20, 130]]}
    dataset = dota_folder(tmp_path / "in", images | {"val/images/b.png": [SQUARE]})
    write_dataset(dataset, tmp_path / "out", "yolo")
    assert yolo_rows(tmp_path / "out").tolist() == [[0.1, 0.9, 0.2, 0.2]]


def images_by_key(root):
    page = yaml.safe_load((root / "data.yaml").read_text())
    folders = {key: root / folder for key, folder in page.items() if key != "names"}
    return {key: {file.stem for file in folder.iterdir()} for key, folder in folders.items()}


@pytest.mark.parametrize("split", ["", "train/", "trainval/"])
def test_yolo_gets_the_hold_out_that_training_makes(tmp_path, split):
    images = {f"{split}images/{n}.png": [SQUARE] for n in range(10)}
    images |= {"test/images/x.png": [SQUARE]} if split else {}
    write_dataset(dataset := dota_folder(tmp_path / "in", images), tmp_path / "out", "yolo")
    written = images_by_key(tmp_path / "out")
    assert written["val"] == {scene.name for scene in dataset.for_training().splits["val"]}
    assert sorted([*written["train"], *written["val"]]) == list("0123456789")
    assert written.get("test") == ({"x"} if split else None)


def test_yolo_names_no_val_where_nothing_can_be_held_out(tmp_path):
    dataset = dota_folder(tmp_path / "in", {"images/a.png": [SQUARE]})
    assert "names no val" in write_dataset(dataset, tmp_path / "out", "yolo")[-1]
    assert images_by_key(tmp_path / "out") == {"train": {"a"}}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's freedom in file names")
@pytest.mark.parametrize("layout", ["dota", "yolo", "coco"])
def test_every_image_keeps_its_own_labels_whatever_its_name(tmp_path, layout):
    names = ["a/x", "a_x", "A_X", "a_x-2", "line\nbreak", os.fsdecode(b"caf\xe9")]
    names += ["é" * 124 + "1", "é" * 124 + "2"]
    images = {f"train/images/{n}.png": [np.add(SQUARE, n)] for n in range(len(names))}
    dataset = dota_folder(tmp_path / "in", images | {"val/images/0.png": [SQUARE]})
    dataset = dataset.with_scenes(lambda scene: [replace(scene, name=names[int(scene.name)])])
    write_dataset(dataset, tmp_path / "out", layout)
    before, after = (
        {s.image.read_bytes(): round(float(s.objects.boxes[0, 0])) for s in version.splits["train"]}
        for version in (dataset, read_dataset(tmp_path / "out"))
    )
    assert after == before
    assert all(file.name.isprintable() for file in tmp_path.glob("out/*/images/*"))


def test_a_folder_with_files_is_not_written_to(tmp_path, original):
    with pytest.raises(DataError, match="not empty"):
        write_dataset(original, tmp_path, "dota")
