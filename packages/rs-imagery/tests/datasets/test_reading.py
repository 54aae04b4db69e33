"""The rules that hold in every format: which files, images and splits a folder's labels are."""

import json
import os
import shutil
import sys
from pathlib import PurePosixPath

import pytest
from PIL import Image

from rs_imagery import DataError, Problems, read_dataset
from rs_imagery.datasets.formats.yolo import paths as yolo_paths
from rs_imagery.datasets.splits import split_named

PER_IMAGE = ["dota", "yolo", "voc", "labelme"]
LISTING = ["coco", "cvat", "label-studio"]


def write(root, files):
    """None stands for an image, whose colour is its own."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            colour = sum(n * byte for n, byte in enumerate(os.fsencode(name)))
            Image.new("RGB", (100, 100), colour).save(root / name)
        else:
            (root / name).write_bytes(
                (text if isinstance(text, str) else json.dumps(text)).encode()
            )
    return root


def voc(x):
    box = f"<xmin>{x}</xmin><ymin>10</ymin><xmax>{x + 20}</xmax><ymax>20</ymax>"
    return f"<annotation><object><name>ship</name><bndbox>{box}</bndbox></object></annotation>"


def labelled(layout, lefts):
    """Return the files of images, named without a suffix, with a ship whose left edge is given."""
    files = {f"images/{name}.png": None for name in lefts}
    ships = [(name, x) for name, x in lefts.items() if x is not None]
    if layout == "dota":
        row = "{0} 10 {1} 10 {1} 20 {0} 20 ship"
        return files | {f"labelTxt/{name}.txt": row.format(x, x + 20) for name, x in ships}
    if layout == "yolo":
        rows = {f"labels/{name}.txt": f"0 {x / 100 + 0.1} .15 .2 .1" for name, x in ships}
        return files | rows | {"data.yaml": "names: [ship]"}
    if layout == "voc":
        return files | {f"Annotations/{name}.xml": voc(x) for name, x in ships}
    if layout == "labelme":
        shape = {"label": "ship", "shape_type": "rectangle"}
        return files | {
            f"images/{name}.json": {"shapes": [shape | {"points": [[x, 10], [x + 20, 20]]}]}
            for name, x in ships
        }
    if layout == "coco":
        page = {
            "images": [{"id": name, "file_name": f"{name}.png"} for name, _ in ships],
            "categories": [{"id": 1, "name": "ship"}],
            "annotations": [
                {"image_id": name, "category_id": 1, "bbox": [x, 10, 20, 10]} for name, x in ships
            ],
        }
        return files | {"labels.json": page}
    if layout == "cvat":
        box = '<image name="{}.png"><box label="ship" xtl="{}" ytl="10" xbr="{}" ybr="20"/></image>'
        images = "".join(box.format(name, x, x + 20) for name, x in ships)
        return files | {"annotations.xml": f"<annotations>{images}</annotations>"}
    box = {"y": 10, "width": 20, "height": 10, "rectanglelabels": ["ship"]}
    box |= {"original_width": 100, "original_height": 100}
    return files | {
        "export.json": [{"image": f"{n}.png", "tool": [box | {"x": x}]} for n, x in ships]
    }


def inside(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


def lefts_of(root, *arguments):
    """Return each split's images, with the left edge of the ship, or None for background."""

    def left(scene):
        return round(scene.objects.polygons[0, :, 0].min().item()) if scene.has_objects else None

    splits = read_dataset(root, *arguments).splits
    assert all(
        len({s.name.casefold() for s in scenes}) == len(scenes) for scenes in splits.values()
    )
    return {
        split: {s.image.relative_to(root).as_posix().removesuffix(".png"): left(s) for s in scenes}
        for split, scenes in splits.items()
    }


@pytest.mark.parametrize("layout", PER_IMAGE + LISTING)
def test_equal_names_in_different_folders(tmp_path, layout):
    lefts = {"flight_1_2/a": 1, "flight_2_1/a": 2, "flight_2_1/more/a": 3, "a": 4, "b": 5}
    write(tmp_path, labelled(layout, lefts))
    assert lefts_of(tmp_path) == {"all": inside("images", lefts)}
    assert "b" in [scene.name for scene in read_dataset(tmp_path).splits["all"]]


@pytest.mark.parametrize("layout", [n for n in PER_IMAGE + LISTING if n != "yolo"])
def test_batches_side_by_side_are_one_dataset_whatever_their_names(tmp_path, layout):
    batches = {"train_station": 1, "test-flight-2": 2, "val_gardena": 3}
    for batch, x in batches.items():
        write(tmp_path / batch, labelled(layout, {"a": x}))
    assert lefts_of(tmp_path) == {"all": {f"{batch}/images/a": x for batch, x in batches.items()}}


@pytest.mark.parametrize("layout", ["dota", "yolo", "voc"])
def test_a_missing_image_is_not_replaced_by_another_flights(tmp_path, layout):
    files = labelled(layout, {"f1/a": None, "f1/b": 1, "f2/a": 2, "f2/c": 3})
    del files["images/f2/a.png"]
    with pytest.raises(DataError, match=r"a\.(txt|xml) has no image"):
        read_dataset(write(tmp_path / "run 1 of 2", files))


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("train2017", "train"),
        ("Annotations_test", "test"),
        ("JPEGImages-trainval", "trainval"),
        ("train_val", "trainval"),
        ("Valid/images", "val"),
        ("DOTA-v1.5_train", "train"),
        ("train/test_site", "train"),
        ("train_station", None),
        ("test-flight-2", None),
        ("freight train", None),
        ("train_test_split", None),
        ("contest", None),
    ],
)
def test_a_folder_is_a_split_only_if_its_name_says_nothing_else(path, split):
    assert split_named(path) == split


def test_folders_that_differ_only_in_their_split_are_splits(tmp_path):
    write(tmp_path, labelled("voc", {"ships_train/a": 1, "ships_val/b": 2, "test_site/c": 3}))
    found = lefts_of(tmp_path)
    assert found == {"train": {"images/ships_train/a": 1}, "val": {"images/ships_val/b": 2}}


@pytest.mark.parametrize("layout", PER_IMAGE)
def test_an_image_without_a_file_is_background_only_among_labelled_ones(tmp_path, layout):
    kept = {"a": 1, "b": 2, "open sea": None, "negatives/d": None}
    unlabelled = ["a_mask", "masks/e", "b_vis", "test/g", "with boxes/a", "with boxes/b"]
    write(tmp_path, labelled(layout, kept | dict.fromkeys(unlabelled)))
    assert lefts_of(tmp_path) == {"all": inside("images", kept)}
    notes = " ".join(read_dataset(tmp_path).notes)
    assert "No label file exists for 2 of 4 images" in notes
    assert "Skipped 6 images without labels" in notes


def test_an_image_that_the_other_format_labels_is_not_background(tmp_path):
    write(tmp_path, labelled("voc", {"a": 1}) | labelled("labelme", {"b": 2}))
    assert lefts_of(tmp_path, "voc") == {"all": {"images/a": 1}}


@pytest.mark.parametrize(
    ("first", "second"),
    [("dota", "coco"), ("coco", "yolo"), ("yolo", "voc"), ("voc", "labelme"), ("dota", "yolo")],
)
def test_two_formats_need_a_choice_unless_they_agree(tmp_path, first, second):
    write(tmp_path, labelled(first, {"a": 10}) | labelled(second, {"a": 50}))
    with pytest.raises(DataError, match=f"--labels {first} or --labels {second}"):
        read_dataset(tmp_path)
    assert lefts_of(tmp_path, first) == {"all": {"images/a": 10}}
    assert lefts_of(tmp_path, second.upper()) == {"all": {"images/a": 50}}
    assert lefts_of(write(tmp_path, labelled(second, {"a": 11}))) == {"all": {"images/a": 10}}


def test_another_version_in_a_folder_of_its_own_is_named_and_can_be_chosen(tmp_path):
    other = {"upright/labels.json": labelled("coco", {"a": 50})["labels.json"]}
    write(tmp_path, labelled("dota", {"a": 10}) | other)
    assert lefts_of(tmp_path) == {"all": {"images/a": 10}}
    assert "--labels upright" in read_dataset(tmp_path).notes[-1]
    assert lefts_of(tmp_path, "upright") == {"all": {"images/a": 50}}


@pytest.mark.parametrize("layout", PER_IMAGE + LISTING)
def test_files_that_are_no_labels_change_nothing(tmp_path, layout):
    line = {"type": "Feature", "geometry": {"type": "LineString", "coordinates": [[0, 0], [1, 1]]}}
    litter = {
        "out/a.json": {"image": "a.png", "width": 9, "height": 9, "detections": []},
        "flight.json": {"type": "FeatureCollection", "features": [line]},
        "flight.geojson": {"type": "FeatureCollection", "features": [line]},
        "images/a.png.json": {"sun_elevation": 40, "images": ["a.png"]},
        "camera.json": "{not JSON",
        "images/a_metadata.xml": "<product><annotation>&",
        "mission.yaml": "a: [",
        "classes.txt": "ship",
        "README.txt": "Taken in 2024.",
    }
    write(tmp_path, labelled(layout, {"a": 1}) | litter)
    assert lefts_of(tmp_path) == {"all": {"images/a": 1}}


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not allow these names.")
@pytest.mark.parametrize("layout", ["dota", "voc", "labelme", "coco"])
@pytest.mark.parametrize("name", ["caf\udce9", "two\nlines", "n" * 250])
def test_any_name_that_a_file_can_have(tmp_path, layout, name):
    write(tmp_path, labelled(layout, {name: 1}))
    assert lefts_of(tmp_path) == {"all": {f"images/{name}": 1}}


def voc_part(lefts, **lists):
    files = {
        name.replace("images/", "JPEGImages/"): t for name, t in labelled("voc", lefts).items()
    }
    return files | {f"ImageSets/Main/{name}.txt": "\n".join(n) for name, n in lists.items()}


def test_voc2007_and_voc2012_each_keep_their_own_lists(tmp_path):
    write(tmp_path / "VOC2007", voc_part({"a": 1, "b": 2}, trainval="a", test="b"))
    write(tmp_path / "VOC2012", voc_part({"a": 3, "b": 4}, train="b", val="a", trainval="ab"))
    assert lefts_of(tmp_path) == {
        "train": {"VOC2007/JPEGImages/a": 1, "VOC2012/JPEGImages/b": 4},
        "val": {"VOC2012/JPEGImages/a": 3},
        "test": {"VOC2007/JPEGImages/b": 2},
    }


def test_lists_are_passed_on_as_they_are_but_make_no_unlabelled_split_background(tmp_path):
    lefts = {"a": 1, "b": 2, "c": None, "d": None}
    found = lefts_of(write(tmp_path, voc_part(lefts, train="abc", val="b", test="d")))
    train = inside("JPEGImages", {"a": 1, "b": 2, "c": None})
    assert found == {"train": train, "val": {"JPEGImages/b": 2}}


@pytest.mark.parametrize("with_lists", [True, False])
def test_ssdd_as_published_with_copies_and_drawn_pictures(tmp_path, with_lists):
    parts = {"train": "ab", "test": "cd", "test_inshore": "c", "test_offshore": "d"}
    lefts = {"a": 1, "b": 2, "c": 3, "d": 4}
    write(tmp_path, voc_part(lefts, **(parts if with_lists else {})))
    write(tmp_path, {f"JPEGImages_RBox_GT/{name}.png": None for name in lefts})
    for part, names in parts.items():
        for folder, suffix in (("Annotations", "xml"), ("JPEGImages", "png")):
            (tmp_path / f"{folder}_{part}").mkdir()
            for name in names:
                shutil.copy(tmp_path / folder / f"{name}.{suffix}", tmp_path / f"{folder}_{part}")
    found = lefts_of(tmp_path)
    by_name = {s: {PurePosixPath(n).name: x for n, x in found[s].items()} for s in found}
    assert by_name == {"train": {"a": 1, "b": 2}, "test": {"c": 3, "d": 4}}
    assert sum(map(len, found.values())) == 4
    assert "_GT" not in str(found)


def yolo_folders(root, described, **lefts):
    for folder, x in lefts.items():
        files = labelled("yolo", {"a": x})
        del files["data.yaml"]
        write(root / folder.replace("_", "/"), files)
    return write(root, {"data.yaml": f"names: [ship]\n{described}"})


@pytest.mark.parametrize(
    ("described", "missing"),
    [
        ("train: [train/images, nroth/train/images]", "nroth/train/images"),
        ("train: [/srv/a/train/images, /srv/b/train/images]", "/srv/b/train/images"),
        ("train: train/images\nval: valid/images", "valid/images"),
        ("train: train/images\ntest: tset/images", "tset/images"),
    ],
)
def test_a_listed_yolo_folder_that_is_missing_is_named(tmp_path, described, missing):
    with pytest.raises(DataError, match=f"lists {missing}, which is not in"):
        read_dataset(yolo_folders(tmp_path, described, train=1))
    read_dataset(tmp_path, problems=(problems := Problems(gather=True)))
    assert len(problems.faults) == 1


def test_the_splits_that_roboflow_lists_but_does_not_export_are_no_error(tmp_path):
    described = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nroboflow: {}"
    assert lefts_of(yolo_folders(tmp_path, described, train=1)) == {"train": {"train/images/a": 1}}


@pytest.mark.parametrize("path", ["v2", "./v2/", "{}/v2", "/another/machine/v2"])
def test_yolos_path_wins_over_a_local_folder(tmp_path, path):
    described = f"path: {path.format(tmp_path)}\ntrain: train/images"
    yolo_folders(tmp_path, described, train=1, v2_train=2)
    assert lefts_of(tmp_path) == {"train": {"v2/train/images/a": 2}}


def test_a_yolo_val_that_repeats_part_of_train_is_passed_on(tmp_path):
    yolo_folders(tmp_path, "train: [x/images, y/images]\nval: y/images", x=1, y=2)
    train = {"x/images/a": 1, "y/images/a": 2}
    assert lefts_of(tmp_path) == {"train": train, "val": {"y/images/a": 2}}


def test_a_yolo_folder_elsewhere_wins_over_a_local_one_with_other_images(tmp_path):
    write(tmp_path, inside("other/val", labelled("yolo", {"b": 2})))
    yolo_folders(tmp_path / "ours", f"val: {tmp_path / 'other/val/images'}", val=1)
    assert [scene.name for scene in read_dataset(tmp_path / "ours").splits["val"]] == ["b"]


@pytest.mark.parametrize(
    ("described", "local", "other"),
    [
        ("path: ../data\ntrain: images", "data", "data"),
        ("train: ../data/images", "data", "data"),
        ("train: {}/original/images", "", "original"),
        ("train: list.txt", "", "original"),
    ],
)
def test_a_yolo_path_that_exists_wins_over_a_copy_with_a_note(tmp_path, described, local, other):
    ours = write(tmp_path / "ours", {"list.txt": f"{tmp_path}/original/images/a.png"})
    write(ours / local, labelled("yolo", {"a": 1}))
    write(tmp_path / other, labelled("yolo", {"a": 2}))
    write(ours, {"data.yaml": f"names: [ship]\n{described.format(tmp_path)}"})
    dataset = read_dataset(ours / "data.yaml")
    assert dataset.splits["train"][0].image.resolve() == tmp_path / other / "images/a.png"
    assert dataset.notes[0].startswith("Reading")
    earlier = read_dataset(ours / "data.yaml", first_release=True)
    assert earlier.splits["train"][0].image == ours / local / "images/a.png"


def test_roboflows_paths_never_reach_the_folders_beside_the_dataset(tmp_path):
    yolo_folders(tmp_path, "", train=2, valid=3)
    described = "train: ../train/images\nval: ../valid/images\nroboflow: {}"
    ours = yolo_folders(tmp_path / "ours", described, train=1)
    assert lefts_of(ours) == {"train": {"train/images/a": 1}}


@pytest.mark.parametrize("missing", ["../flightB/images", "/mnt/flightB/images", "../images"])
def test_a_yolo_path_is_never_reduced_to_images(tmp_path, missing):
    ours = write(tmp_path / "ours", labelled("yolo", {"a": 1}))
    with pytest.raises(DataError, match=f"lists {missing}, which is not in"):
        read_dataset(write(ours, {"data.yaml": f"names: [ship]\ntrain: {missing}"}))
    write(ours, {"data.yaml": "names: [ship]\ntrain: /content/ours/images"})
    assert lefts_of(ours) == {"train": {"images/a": 1}}


def test_a_flat_folder_is_listed_once_for_all_lines_of_a_list(tmp_path, monkeypatch):
    listed = []
    monkeypatch.setattr(yolo_paths, "subfolders", lambda folder: listed.append(folder) or {})
    files = {f"{n}.png": None for n in range(9)} | {f"{n}.txt": "0 .5 .5 .2 .2" for n in range(9)}
    files["train.txt"] = "".join(f"data/obj/{n}.png\n" for n in range(9))
    write(tmp_path, files | {"data.yaml": "names: [ship]\ntrain: train.txt"})
    assert (len(read_dataset(tmp_path).splits["train"]), listed) == (9, [tmp_path])


@pytest.mark.parametrize("how", ["dota", "folder", "list", "ImageSets"])
def test_an_image_that_is_set_aside_for_a_labelled_split_is_background(tmp_path, how):
    kept = {"1": 1} | dict.fromkeys([*"234567", "empty/8"])
    lefts = kept | dict.fromkeys(["1_mask", "2_mask", "masks/2"])
    files = labelled({"dota": "dota", "ImageSets": "voc"}.get(how, "yolo"), lefts)
    files |= {
        "folder": {"data.yaml": "names: [ship]\ntrain: images"},
        "list": {
            "data.yaml": "names: [ship]\ntrain: train.txt",
            "train.txt": "\n".join(f"images/{name}.png" for name in lefts),
        },
        "ImageSets": {"ImageSets/Main/train.txt": "\n".join("12345678")},
    }.get(how, {})
    assert list(lefts_of(write(tmp_path, files)).values()) == [inside("images", kept)]


@pytest.mark.parametrize("layout", ["yolo", "voc", "labelme"])
@pytest.mark.parametrize(
    ("done", "count"),
    [(range(1, 7), 6), (range(1, 8), 11), ([1, 2, 3, 4, 5, 10], 11), ([1, 2, 3, 4, 11], 5)],
)
def test_a_folder_whose_labelling_is_unfinished_has_no_background(tmp_path, layout, done, count):
    write(tmp_path, labelled(layout, {f"a{n}": n if n in done else None for n in range(1, 12)}))
    assert len(lefts_of(tmp_path)["all"]) == count


@pytest.mark.parametrize("layout", ["dota", "yolo", "voc", *LISTING])
@pytest.mark.parametrize(
    ("here", "gone"), [("f1", "f3"), ("site1/f2", "site2/f1"), ("north/east", "east/north")]
)
def test_where_folders_mirror_each_other_a_missing_image_is_an_error(tmp_path, layout, here, gone):
    files = labelled(layout, {f"{here}/a": 1, f"{here}/b": None, f"{gone}/b": 2})
    del files[f"images/{gone}/b.png"]
    with pytest.raises(DataError, match=rf"{gone}.b\.\w+(, which is not in| has no image)"):
        read_dataset(write(tmp_path, files))


def test_a_folder_called_vis_holds_images_like_any_other(tmp_path):
    write(tmp_path, {"vis/a.png": None, "ir/a.png": None, "Annotations/a.xml": voc(1)})
    with pytest.raises(DataError, match="could label"):
        read_dataset(tmp_path)
