import json

import pytest
import torch
from PIL import Image

from rs_boxes import to_xyxy, wrap_angle
from rs_imagery import Augmentation, DataError, RandomWindows, RasterStore, read_dataset


def page(file_name="a.png", **first_box):
    return {
        "images": [{"id": 7, "file_name": file_name, "width": 60, "height": 40}],
        "categories": [
            {"id": 0, "name": "unused parent"},
            {"id": 9, "name": "tennis court"},
            {"id": 3, "name": "ship"},
        ],
        "annotations": [
            {"image_id": 7, "category_id": 3, "bbox": [10, 5, 8, 20.5]} | first_box,
            {"image_id": 7, "category_id": 9, "bbox": [30, 10, 25, 9], "iscrowd": 1},
        ],
    }


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (60, 40)).save(root / name)
        else:
            text = content if isinstance(content, str) else json.dumps(content)
            (root / name).write_bytes(text.encode())
    return root


@pytest.mark.parametrize(
    "content",
    [
        page(),
        "\ufeff" + json.dumps(page(), indent="\t").replace("\n", "\r\n"),
        page(image_id="7", category_id=3.0, bbox=["10", "5", "8", "20.5"], iscrowd=False),
        page(bbox=[18, 25.5, -8, -20.5], iscrowd=None, attributes={"rotation": 0.0}),
        page("C:\\Users\\me\\export\\A.PNG"),
        page("/data/upload/1/%61.png"),
    ],
)
def test_variants_read_alike(tmp_path, content):
    dataset = read_dataset(write(tmp_path, {"labels.JSON": content, "images/a.png": None}))
    (scene,) = dataset.splits["all"]
    assert dataset.classes == ("ship", "tennis court")
    assert scene.image == tmp_path / "images/a.png"
    assert (scene.objects.labels.tolist(), scene.objects.ignore.tolist()) == ([0, 1], [0, 1])
    assert scene.objects.crowds.tolist() == [False, True]
    wanted = torch.tensor([[10, 5, 18, 25.5], [30, 10, 55, 19]])
    torch.testing.assert_close(to_xyxy(scene.objects.boxes), wanted)


@pytest.mark.parametrize(
    ("labels", "image", "file_name"),
    [
        ("annotations/instances_{}2017.json", "{}2017/a.png", "a.png"),
        ("annotations/instances_{}.json", "images/{}/a.png", "a.png"),
        ("{}/_annotations.coco.json", "{}/a.png", "a.png"),
        ("{}/annotations/labels.json", "{}/data/a.png", "a.png"),
        ("{}.json", "pictures/x{}/a.png", "x{}/a.png"),
    ],
)
def test_layouts_keep_each_split_with_its_own_images(tmp_path, labels, image, file_name):
    for split in ("train", "val"):
        write(
            tmp_path,
            {labels.format(split): page(file_name.format(split)), image.format(split): None},
        )
    write(tmp_path, {"annotations/captions_val2017.json": {"images": [], "annotations": []}})
    write(tmp_path, {"annotations/person_keypoints_val2017.json": page("elsewhere.png")})
    write(tmp_path, {"._train.json": "\0", "notes.json": [1]})
    found = {split: scene.image for split, (scene,) in read_dataset(tmp_path).splits.items()}
    assert found == {split: tmp_path / image.format(split) for split in ("train", "val")}
    _, (alone,) = read_dataset(tmp_path / labels.format("val")).for_scoring("val")
    assert alone.image == found["val"]


def test_several_sets_of_labels_need_a_choice(tmp_path):
    write(tmp_path, {"v1_train.json": page(), "v2_train.json": page(bbox=[1, 1, 0, 9])})
    with pytest.raises(DataError, match="--labels"):
        read_dataset(tmp_path, images=False)
    dataset = read_dataset(tmp_path, "V2", images=False)
    assert len(dataset.splits["train"][0].objects) == 1
    assert "skipped 1 with no area" in dataset.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"images": [\n\n{"id" 1}', "line 3"),
        ("[" * 100_000, "nested too deep"),
        (page(bbox=[1, 2, 3, 4, 0.5]), r"annotations\[0\]: its bbox"),
        (page(bbox=[1, 2, float("nan"), 4]), "nan is not a number"),
        (page(bbox=[1, 2, None, 4]), r"annotations\[0\]"),
        (page(image_id=8), "image_id 8 is not listed"),
        (page(category_id=1), "category_id 1 is not listed"),
        (page(iscrowd="perhaps"), "iscrowd"),
        (page(attributes={"rotation": 30}), "turned"),
        (page() | {"annotations": page(bbox=[0.1, 0.1, 0.5, 0.5])["annotations"][:1]}, "fractions"),
        (page() | {"images": [{"id": 7}]}, r"images\[0\]: 'file_name' is missing"),
        (page() | {"images": page()["images"] + page("b.png")["images"]}, "7 is used twice"),
        (page("b.png"), "lists b.png, which is not in"),
        (page("twin.png"), "could be"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(tmp_path, content, message):
    write(tmp_path, {"l.json": content, "a.png": None, "x/twin.png": None, "y/twin.png": None})
    with pytest.raises(DataError, match=message):
        read_dataset(tmp_path)


def test_a_file_outside_the_splits_is_passed_over_only_if_they_hold_its_images(tmp_path):
    write(tmp_path, {"train.json": page(), "everything.json": page(), "README.txt": "An export."})
    assert list(read_dataset(tmp_path, images=False).splits) == ["train"]
    for other in (page("b.png"), page(bbox=[1, 2, 3, 4])):
        with pytest.raises(DataError, match="in no split"):
            read_dataset(write(tmp_path, {"batch2.json": other}), images=False)


def test_a_file_given_alone_is_scored_whole_and_can_be_trained_on(tmp_path):
    two = page()
    two["images"].append({"id": 8, "file_name": "b.png"})
    dataset = read_dataset(write(tmp_path, {"val.json": two}) / "val.json", images=False)
    assert len(dataset.for_scoring("val")[1]) == len(dataset.for_training().splits["train"]) == 2


def test_labels_that_were_split_anew_find_their_images(tmp_path):
    files = {
        "train.json": page(),
        "val.json": page("b.png"),
        "val/a.png": None,
        "train/b.png": None,
    }
    splits = read_dataset(write(tmp_path, files)).splits
    assert [splits[name][0].image.parent.name for name in ("train", "val")] == ["val", "train"]


def test_a_missing_image_is_not_replaced_by_a_namesake(tmp_path):
    same = page("images/a.png")
    root = write(
        tmp_path / "one", {"train.json": same, "val.json": same, "train/images/a.png": None}
    )
    with pytest.raises(DataError, match="Add the other"):
        read_dataset(root)
    assert (
        read_dataset(write(root, {"val/a.png": None})).splits["val"][0].image.parent.name == "val"
    )
    both = page("x/a.png")
    both["images"].append({"id": 8, "file_name": "y/a.png"})
    with pytest.raises(DataError, match="Add the other"):
        read_dataset(write(tmp_path / "two", {"l.json": both, "images/x/a.png": None}))


@pytest.mark.parametrize("stray", ["", page()])
def test_json_does_not_displace_a_bare_folder_of_dota_labels(tmp_path, stray):
    write(tmp_path, {"a.txt": "0 0 9 0 9 9 0 9 plane", "other.json": stray})
    assert read_dataset(tmp_path, images=False).classes == ("plane",)


def test_an_image_resized_after_labelling_is_refused(tmp_path):
    Image.new("RGB", (120, 80)).save(write(tmp_path, {"l.json": page()}) / "a.png")
    with RasterStore() as store, pytest.raises(DataError, match="labels say 60 × 40"):
        read_dataset(tmp_path).splits["all"][0].open(store)


def test_upright_labels_turn_only_by_quarters(tmp_path):
    (scene,) = read_dataset(write(tmp_path, {"l.json": page(), "a.png": None})).splits["all"]
    with RasterStore() as store:
        scenes = [(scene.open(store), scene.objects)]
        windows = RandomWindows(scenes, 128, 0, augmentation=Augmentation(rotation=1))
        angles = torch.cat([windows[n][1].boxes[:1, 4] for n in range(30)])
    assert wrap_angle(angles, torch.pi / 2).abs().max() < 1e-5
    assert set(angles.cos().abs().round().tolist()) == {0, 1}
