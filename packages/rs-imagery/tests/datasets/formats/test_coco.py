import json

import numpy as np
import pytest
import shapely
import torch
from PIL import Image
from pycocotools import mask as coco_masks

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
    assert "Skipped 1 box with no area" in dataset.notes[0]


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
        (page(attributes={"rotation": "left"}), r"annotations\[0\]"),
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
    for batch in (page("b.png"), page(bbox=[1, 2, 3, 4])):
        with pytest.raises(DataError, match="in no split"):
            read_dataset(write(tmp_path, {"batch2.json": batch}), images=False)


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


@pytest.mark.parametrize("stray", ["", {"sun_elevation": 40}])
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


TURNED = [20, 4, 44, 22, 38, 30, 14, 12]  # 30 by 10 around (29, 17), on a 3-4-5 slope
MASK = {"size": [40, 60], "counts": [45, 10, 30, 10, 2305]}


def with_objects(*annotations):
    box = {"image_id": 7, "category_id": 3, "bbox": [14, 4, 30, 26]}
    return page() | {"annotations": [box | annotation for annotation in annotations]}


def objects_of(root, *annotations, **options):
    write(root, {"l.json": with_objects(*annotations), "a.png": None})
    return read_dataset(root, **options).splits["all"][0].objects


@pytest.mark.parametrize(
    "annotation",
    [
        {"segmentation": [TURNED]},
        {"segmentation": TURNED},
        {"segmentation": [TURNED + TURNED[:2]]},
        {"bbox": [14, 12, 30, 10], "segmentation": [], "attributes": {"rotation": 36.8699}},
        {"bbox": [14, 12, 30, 10], "attributes": {"rotation": 216.8699}},
        {"segmentation": [TURNED], "attributes": {"rotation": 36.8699}},
        {
            "bbox": [14, 12, 30, 10],
            "segmentation": [[14, 12, 44, 12, 44, 22, 14, 22]],
            "attributes": {"rotation": 36.8699},
        },
    ],
)
@pytest.mark.parametrize("outlines", [False, True])
def test_turned_boxes_are_read_as_drawn(tmp_path, annotation, outlines):
    (box,) = objects_of(tmp_path, annotation, outlines=outlines).boxes.tolist()
    assert box == pytest.approx([29, 17, 30, 10, np.arctan2(3, 4)], abs=1e-3)


def test_a_box_that_the_edge_cuts_does_not_make_the_others_upright(tmp_path):
    cut = {"segmentation": [[0, 20, 6, 14, 20, 28, 12, 36, 0, 24]]}
    boxes = objects_of(tmp_path, {"segmentation": [TURNED]}, cut).boxes
    assert boxes[:, 4].tolist() == pytest.approx([np.arctan2(3, 4), np.pi / 4], abs=1e-3)


def test_traced_outlines_in_one_split_keep_every_split_upright(tmp_path):
    traced = {"segmentation": [[20, 4, 30, 8, 44, 22, 38, 30, 20, 20, 14, 12]]}
    files = {"train.json": with_objects(traced), "val.json": with_objects({"segmentation": TURNED})}
    for (scene,) in read_dataset(write(tmp_path, files), images=False).splits.values():
        assert to_xyxy(scene.objects.boxes)[0].tolist() == pytest.approx([14, 4, 44, 30])


@pytest.mark.parametrize(
    ("others", "more", "crowd"),
    [
        ([], {}, False),
        ([{"segmentation": [TURNED]}], {"attributes": {"occluded": False}}, False),
        ([{"segmentation": [TURNED]}], {}, True),
        ([{}], {}, True),
        ([{"segmentation": MASK, "iscrowd": 0}], {}, True),
    ],
    ids=["only masks", "CVAT's", "among polygons", "among boxes", "among unflagged masks"],
)
def test_a_flagged_mask_is_a_crowd_only_where_the_flag_means_that(tmp_path, others, more, crowd):
    objects = objects_of(tmp_path, {"segmentation": MASK, "iscrowd": 1} | more, *others)
    assert objects.crowds.tolist() == objects.ignore.tolist() == [crowd] + [False] * len(others)


@pytest.mark.parametrize("compressed", [False, True])
def test_boxes_fit_masks_as_shapely_fits_their_pixels(tmp_path, compressed):
    random, (y, x) = np.random.default_rng(0), np.mgrid[:40, :60]
    annotations, areas = [], []
    for _ in range(20):
        centre, slope, half = random.uniform(5, 35, 2), random.uniform(-2, 2), random.uniform(2, 25)
        band = abs(x - centre[0] - slope * (y - centre[1])) < half
        mask = band & (abs(y - centre[1]) < random.uniform(2, 60))
        edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
        counts = np.diff([0, *edges, mask.size]).tolist()
        if compressed:
            counts = coco_masks.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
        annotations.append({"segmentation": {"size": [40, 60], "counts": counts}, "iscrowd": 1})
        pixels = shapely.multipolygons(shapely.box(x[mask], y[mask], x[mask] + 1, y[mask] + 1))
        areas.append(shapely.oriented_envelope(pixels))
    polygons = shapely.polygons(objects_of(tmp_path, *annotations, outlines=True).polygons.numpy())
    assert shapely.hausdorff_distance(polygons, areas).max() < 1e-3


@pytest.mark.parametrize("counts", [[5, -3, 8], [5, 10**12], "o" * 99, "~~", [1, None]])
def test_a_damaged_mask_is_named(tmp_path, counts):
    with pytest.raises(DataError, match=r"annotations\[0\]"):
        objects_of(tmp_path, {"segmentation": MASK | {"counts": counts}}, outlines=True)
