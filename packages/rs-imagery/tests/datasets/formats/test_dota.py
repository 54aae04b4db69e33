import zlib

import pytest
from PIL import Image

from rs_imagery import DataError, RasterStore, read_dataset

CLEAN = "10 10 30.5 10 30.5 20 10 20 ship 0\n5 5 9 5 9 25 5 25 tennis court 1\n"


def hash_of(name):
    """A colour for each name, since equal files are one image to the hold-out."""
    return zlib.crc32(name.encode()) % 2**24


def write(root, labels, folder="labelTxt"):
    for child in ("images", folder):
        (root / child).mkdir(parents=True, exist_ok=True)
    for name, content in labels.items():
        Image.new("RGB", (40, 40), hash_of(name)).save(root / "images" / f"{name}.png")
        if content is not None:
            content = content.encode() if isinstance(content, str) else content
            (root / folder / f"{name}.txt").write_bytes(content)
    return root


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "imagesource:GoogleEarth\ngsd:0.25\n" + CLEAN,
        "x1 y1 x2 y2 x3 y3 x4 y4 category difficult\n" + CLEAN,
        "# checked in 2024\n\n" + CLEAN.replace("\n", "\n  \n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.strip(),
        CLEAN.replace("ship 0", "ship False").replace("court 1", "court TRUE"),
        CLEAN.replace("ship 0", "ship 0  # moored at pier 4"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", ", "),
        CLEAN.replace(" ", ";"),
        CLEAN.replace("tennis court", '"tennis court"'),
        CLEAN.replace("ship 0", "ship"),
        CLEAN.replace("court 1", "court 2"),
        CLEAN.replace("30.5", "3.05e1"),
    ],
)
def test_labels_as_people_save_them(tmp_path, text):
    dataset = read_dataset(write(tmp_path, {"a": text}))
    (scene,) = dataset.splits["all"]
    assert dataset.classes == ("ship", "tennis court")
    assert scene.objects.labels.tolist() == [0, 1]
    assert scene.objects.ignore.tolist() == [False, True]
    assert scene.objects.polygons[0].tolist() == [[10, 10], [30.5, 10], [30.5, 20], [10, 20]]
    assert scene.objects.boxes[0].tolist() == pytest.approx([20.25, 15, 20.5, 10, 0], abs=1e-5)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 2 3 4 ship 0", "only 6 of 9 fields"),
        ("1 1 5 1 5 5 1 nan ship 0", "'nan' is not a number"),
        ("1 1 5 1 5 5 1 ship 0", "'ship' is not a number"),
        ("x 1 5 1 5 5 1 5 ship 0", "'x' is not a number"),
        ("1 1 5 1 5 5 1 1e9 ship 0", "within"),
        ("1,5 1 5,5 1 5,5 5 1,5 5 ship 0", "decimals with a point"),
        ("0 0.1 0.1 0.5 0.1 0.5 0.3 0.1 0.3", "class is the number 0.3"),
        ("1 1 5 1 5 5 1 5 ship 7", "difficulty is 7"),
    ],
)
@pytest.mark.parametrize("before", ["gsd:1\n\n", CLEAN])
def test_a_bad_line_is_named(tmp_path, before, line, cause):
    with pytest.raises(DataError, match=rf"a\.txt, line 3: .*{cause}"):
        read_dataset(write(tmp_path, {"a": before + line}))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_other_encodings_are_refused(tmp_path, encoding):
    with pytest.raises(DataError, match="Save it as UTF-8"):
        read_dataset(write(tmp_path, {"a": CLEAN.replace("ship", "é").encode(encoding)}))


def test_letter_case_makes_no_new_class(tmp_path):
    dataset = read_dataset(write(tmp_path, {"a": CLEAN.upper(), "b": CLEAN * 2}))
    assert dataset.classes == ("ship", "tennis court")
    assert dataset.splits["all"][0].objects.labels.tolist() == [0, 1]


def test_what_is_skipped_or_assumed_is_said(tmp_path):
    dataset = read_dataset(
        write(tmp_path, {"a": CLEAN + "1 1 2 2 3 3 4 4 ship", "b": "", "c": None})
    )
    assert [len(scene.objects) for scene in dataset.splits["all"]] == [2, 0, 0]
    assert "Skipped 1 box with no area" in dataset.notes[0]
    assert "No label file exists for 1 of 3 images" in dataset.notes[1]


def test_the_published_layout_with_both_versions(tmp_path):
    for split in ("Train", "valid"):
        write(tmp_path / split, {"P1": CLEAN}, "labelTxt-v1.0/labelTxt")
        write(tmp_path / split, {"P1": CLEAN * 2}, "labelTxt-v1.5/DOTA-v1.5_train")
        write(tmp_path / split, {"P1": CLEAN * 3}, "labelTxt-v1.5/DOTA-v1.5_train_hbb")
        for litter in ("images/._P1.png", "images/Thumbs.db", "labelTxt-v1.0/._P1.txt"):
            (tmp_path / split / litter).write_bytes(b"\0\5")
    (tmp_path / "test/images").mkdir(parents=True)
    with pytest.raises(DataError, match=r"--labels labelTxt-v1\.0 or --labels labelTxt-v1\.5"):
        read_dataset(tmp_path)
    for folder, count in (("labelTxt-v1.0", 2), ("labelTxt-v1.5", 4)):
        splits = read_dataset(tmp_path, folder).splits
        assert {name: len(s[0].objects) for name, s in splits.items()} == {
            "train": count,
            "val": count,
        }


def test_missing_things_are_named(tmp_path):
    with pytest.raises(DataError, match="no such folder"):
        read_dataset(tmp_path / "nowhere")
    with pytest.raises(DataError, match="no labels"):
        read_dataset(tmp_path)
    (write(tmp_path, {"a": CLEAN}) / "images/a.png").unlink()
    with pytest.raises(DataError, match=r"a\.txt has no image"):
        read_dataset(tmp_path)
    assert len(read_dataset(tmp_path / "labelTxt", images=False).splits["all"]) == 1


def test_without_val_a_fixed_fifth_is_held_out(tmp_path):
    dataset = read_dataset(write(tmp_path, {f"s{n}": CLEAN for n in range(20)}))
    split = dataset.for_training()
    train, val = ({scene.name for scene in split.splits[name]} for name in ("train", "val"))
    assert (len(train), len(val), train & val) == (16, 4, set())
    assert {scene.name for scene in dataset.for_scoring("val")[1]} == val
    assert "4 of the 20" in split.notes[-1]


def test_classes_are_matched_by_name(tmp_path):
    dataset = read_dataset(write(tmp_path, {"a": CLEAN})).with_classes_first(
        ["plane", "Tennis Court"]
    )
    assert dataset.classes == ("plane", "Tennis Court", "ship")
    assert dataset.splits["all"][0].objects.labels.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<annotation>\n<xmin>4</xmin>\n</annotation>", "line 1: this is not a row"),
        ("0.1 0.1 0.5 0.1 0.5 0.3 0.1 0.3 ship 0", "fractions"),
        (CLEAN + "1 1 5 1 5 5 1 5 0", "line 3: no class"),
    ],
)
def test_other_formats_are_not_taken_for_dota(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        read_dataset(write(tmp_path, {"a": text}))


def test_a_heading_alone_is_an_image_without_objects(tmp_path):
    (scene,) = read_dataset(write(tmp_path, {"a": "imagesource:GF\ngsd:null\n"})).splits["all"]
    assert not scene.has_objects


def test_labels_in_another_images_pixels_are_refused(tmp_path):
    (scene,) = read_dataset(write(tmp_path, {"a": "90 1 95 1 95 5 90 5 ship"})).splits["all"]
    with RasterStore() as store, pytest.raises(DataError, match=r"lie outside it \(1 of 1\)"):
        scene.open(store)


def test_splits_inside_the_image_and_label_folders(tmp_path):
    for split, name in (("train", "a"), ("val", "b")):
        write(tmp_path, {name: CLEAN}, f"labelTxt/{split}")
        (tmp_path / "images" / split).mkdir()
        (tmp_path / f"images/{name}.png").rename(tmp_path / f"images/{split}/{name}.png")
    splits = read_dataset(tmp_path).for_training().splits
    assert {name: [s.name for s in splits[name]] for name in splits} == {
        "train": ["a"],
        "val": ["b"],
    }


@pytest.mark.parametrize("given", ["", "labelTxt"])
def test_unlabelled_images_are_scenes_for_scoring_too(tmp_path, given):
    write(tmp_path, {"a": CLEAN, "b": None})
    assert [s.name for s in read_dataset(tmp_path / given, images=False).splits["all"]] == [
        "a",
        "b",
    ]


def test_holding_out_takes_no_class_away_from_training(tmp_path):
    rare_class = {name: f"1 1 5 1 5 5 1 5 {name}" for name in "abcdef"}
    dataset = read_dataset(write(tmp_path, rare_class)).for_training()
    assert len(dataset.splits["train"]) == 6
    assert "no score" in dataset.notes[-1]
    dataset = read_dataset(write(tmp_path, {"g": rare_class["a"]})).for_training()
    assert [scene.name for scene in dataset.splits["val"]] in (["a"], ["g"])


def test_an_accent_is_one_letter_however_it_is_encoded(tmp_path):
    rows = {"a": "1 1 5 1 5 5 1 5 v\u00e9lo", "b": "1 1 5 1 5 5 1 5 ve\u0301lo"}
    assert len(read_dataset(write(tmp_path, rows)).classes) == 1
