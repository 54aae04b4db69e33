import json
import os
from pathlib import Path

import pytest
import shapely
import torch

from rs_boxes import box_iou, rotate
from rs_imagery import DataError, GridWindows, RasterStore, read_dataset


def test_pairs_that_other_libraries_got_wrong(data):
    for case in json.loads((data / "iou-cases.json").read_text()):
        a, b = torch.tensor([case["a"]]), torch.tensor([case["b"]])
        assert [box_iou(a, b).item(), box_iou(b, a).item()] == pytest.approx(
            [case["iou"]] * 2, abs=1e-4
        )


def test_score_reproduces_the_dota_devkit(data, fgaa):
    folder = data / "dota-scoring"
    expected = json.loads((folder / "expected.json").read_text())
    scores = json.loads(fgaa("score", folder / "predictions", folder / "labelTxt", "--json").out)
    for iou, key in (("iou>0.5", "ap50"), ("iou>0.75", "ap75")):
        for kind, suffix in (("11-point", ""), ("all-point", "_area")):
            ours = {name: row[key + suffix] for name, row in scores["classes"].items()}
            assert ours == pytest.approx(expected[iou][kind], abs=1e-3)


def test_real_dota_files(data):
    dataset = read_dataset(data / "formats/dota")
    scenes = dataset.splits["all"]
    counts = torch.cat([scene.objects.labels for scene in scenes]).bincount().tolist()
    assert dict(zip(dataset.classes, counts, strict=True)) == {
        "harbor": 5,
        "large-vehicle": 50,
        "ship": 531,
        "small-vehicle": 14,
    }
    assert sum(scene.objects.ignore.sum() for scene in scenes) == 6
    with RasterStore() as store:
        windows = GridWindows([(store.open(s.image), s.objects) for s in scenes], 1024, 200)
        assert windows.epoch_size == 5
        assert windows[0][0].shape == (3, 1024, 1024)


@pytest.mark.parametrize(("folder", "train", "val"), [(".", 3178, 743), ("upright", 3164, 732)])
def test_nwpu_counts(data, folder, train, val):
    splits = read_dataset(data / "nwpu-vhr10" / folder).splits
    counts = {name: (len(s), sum(len(one.objects) for one in s)) for name, s in splits.items()}
    assert counts == {"train": (520, train), "val": (130, val)}


@pytest.mark.parametrize(
    ("folder", "options", "layout", "images", "objects"),
    [
        ("dota", [], "dota", 2, 600),
        ("dior", [], "dior-r", 60, 722),
        ("dior", ["--labels=horizontal"], "dior", 60, 722),
        ("hrsc2016", [], "hrsc2016", 1, 1),
        ("rolabelimg", [], "rolabelimg", 8, 64),
        ("yolo-obb", [], "yolo-obb", 7, 50),
        ("geotiff", [], "voc", 1, 61),
    ],
)
def test_published_samples(data, fgaa, folder, options, layout, images, objects):
    status = 2 if folder in ("dior", "hrsc2016") else 0  # Most of their images are not there.
    command = "inspect", data / "formats" / folder, *options, "--json"
    summary = json.loads(fgaa(*command, status=status).out)
    counts = [
        sum(split[key] for split in summary["splits"].values()) for key in ("images", "objects")
    ]
    flat = sum("no area" in problem for problem in summary["problems"])
    assert (summary["format"], counts[0], counts[1] + flat) == (layout, images, objects)


def test_rolabelimgs_classes(data, fgaa):
    summary = json.loads(fgaa("inspect", data / "formats/rolabelimg", "--json").out)
    assert summary["splits"]["all"]["classes"] == {
        "Bicycle": 32,
        "Car": 10,
        "DontCare": 1,
        "Person": 21,
    }


def test_hrscs_header_point_lies_at_one_end_of_the_ship(data):
    (scene,) = read_dataset(data / "formats/hrsc2016", images=False).splits["all"]
    x, y, length, _, angle = scene.objects.boxes[0]
    along, across = rotate(143 - x, 776 - y, -angle)
    assert (abs(along / length), abs(across / length)) == pytest.approx((0.5, 0), abs=0.06)


def test_ssdd_has_its_published_counts_and_is_scored_on_its_test_split(data):
    dataset = read_dataset(data / "ssdd")
    counts = {
        name: (len(s), sum(len(one.objects) for one in s)) for name, s in dataset.splits.items()
    }
    assert counts == {"train": (928, 2041), "test": (232, 546)}
    assert dataset.splits["train"][0].objects.polygons.tolist() == [
        [[210, 155], [260, 151], [261, 165], [211, 169]]
    ]
    assert dataset.for_scoring()[0] == "test"


CASES = sorted(Path(os.environ.get("RS_DATA", "")).glob("cases/*.truth.json"))


@pytest.mark.parametrize("case", [path.name.removesuffix(".truth.json") for path in CASES])
def test_each_case_gives_its_truth(data, case):
    if case == "yolo-missing-folder":
        with pytest.raises(DataError, match="suoth/train/images"):
            read_dataset(data / "cases" / case)
        return
    truth = json.loads((data / "cases" / f"{case}.truth.json").read_text())
    dataset = read_dataset(data / "cases" / case)
    assert {split: len(scenes) for split, scenes in dataset.splits.items()} == truth["images"]
    names, corners = zip(*truth["objects"], strict=True)
    for objects in (scene.objects for scenes in dataset.splits.values() for scene in scenes):
        assert tuple(dataset.classes[label] for label in objects.labels) == names
        assert not objects.ignore.any()
        read = shapely.polygons(objects.polygons.numpy())
        assert shapely.hausdorff_distance(read, shapely.polygons(corners)).max() < 0.05
