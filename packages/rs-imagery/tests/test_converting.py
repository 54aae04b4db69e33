import json

import pytest
from torch.testing import assert_close

from rs_imagery import DataError, distinct_stems, read_dataset, write_dataset, write_demo_dataset


@pytest.fixture
def original(tmp_path):
    write_demo_dataset(root := tmp_path / "original", train=2, val=1)
    with (root / "val/labelTxt/demo0002.txt").open("a") as file:
        file.write("-5.5 3 40 1 43 20 2 17.25 tennis court 1\n9 9 19 9 19 19 9 19 ../x 0\n")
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


def test_a_folder_with_files_is_not_written_to(tmp_path, original):
    with pytest.raises(DataError, match="not empty"):
        write_dataset(original, tmp_path, "dota")


def test_results_of_images_with_one_stem_get_names_of_their_own(tmp_path):
    paths = ["x/a.tif", "x/A.png", "y/x/a.tif", "x/x-a-tif.png", "x/b.tif"]
    stems = distinct_stems([tmp_path / path for path in paths])
    assert list(stems.values()) == ["x-a-tif-2", "x-A-png", "x-a-tif-3", "x-a-tif", "b"]
