import json

import pytest
import torch

from rs_boxes import box_iou
from rs_imagery import GridWindows, RasterStore, read_dataset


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
