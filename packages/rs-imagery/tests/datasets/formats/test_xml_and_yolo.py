import json
import math

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from rs_boxes import ANY_CLASS
from rs_imagery import DataError, Problems, read_dataset

UPRIGHT = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>40</ymax></bndbox>"
TURNED = "<robndbox><cx>30</cx><cy>30</cy><w>20</w><h>40</h><angle>1.5707963</angle></robndbox>"
CORNERS = "<robndbox>{}</robndbox>".format(
    "".join(
        f"<x_{name}>{x}</x_{name}><y_{name}>{y}</y_{name}>"
        for name, x, y in (
            ("left_top", 10, 20),
            ("right_top", 50, 20),
            ("right_bottom", 50, 40),
            ("left_bottom", 10, 40),
        )
    )
)
BOX = torch.tensor([[30.0, 30, 40, 20, 0]])
SAVED_AS = {
    "clean": lambda text: text,
    "mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n\n" + text.replace("\n", "\n\n"),
    "tabs": lambda text: text.replace(" 0.", "\t0.").replace("\n<", "\n\t<"),
}


def voc(*objects):
    body = "\n".join(f"<object><name>{name}</name>{box}</object>" for name, box in objects)
    return f'<?xml version="1.0"?>\n<annotation>\n{body}\n</annotation>'


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (100, 80)).save(root / name)
        else:
            (root / name).write_bytes(text.encode())
    return root


def names(dataset):
    return {split: [scene.name for scene in scenes] for split, scenes in dataset.splits.items()}


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("box", [UPRIGHT, UPRIGHT.upper(), TURNED, CORNERS])
def test_every_kind_of_xml_box(tmp_path, box, saved):
    files = {
        "é a.XML": saved(voc(("a ship", box))),
        "É A.JPG": None,
        "._é a.xml": "\0",
        "Thumbs.db": "",
    }
    dataset = read_dataset(write(tmp_path, files))
    assert dataset.classes == ("a ship",)
    assert_close(dataset.splits["all"][0].objects.boxes, BOX, atol=1e-4, rtol=0)


def test_hrsc_ships_turn_clockwise_and_its_repeats_are_passed_over(tmp_path):
    numbers = {"cx": 30, "cy": 30, "w": 40, "h": 20, "ang": 0.5}
    ship = "".join(f"<mbox_{name}>{value}</mbox_{name}>" for name, value in numbers.items())
    text = f"<HRSC_Image><HRSC_Objects><HRSC_Object>{ship}<difficult>1</difficult></HRSC_Object>"
    text += "</HRSC_Objects></HRSC_Image>"
    files = {
        "ImageSets/trainval.txt": "1\n",
        "ImageSets/test.txt": "",
        "FullDataSet/LandMask/1.png": None,
    }
    for folder in ("FullDataSet", "Train"):
        files |= {f"{folder}/Annotations/1.xml": text, f"{folder}/AllImages/1.bmp": None}
    dataset = read_dataset(write(tmp_path, files))
    (scene,) = dataset.splits["trainval"]
    assert (dataset.format, dataset.classes) == ("hrsc2016", ("ship",))
    assert scene.image == tmp_path / "FullDataSet/AllImages/1.bmp"
    assert scene.objects.ignore.tolist() == [True]
    assert_close(scene.objects.boxes, torch.tensor([[30, 30, 40, 20, 0.5]]))


def test_dior_has_its_own_splits_and_both_kinds_of_box(tmp_path):
    files = {"ImageSets/Main/train.txt": "\ufeff1\r\n\r\n", "ImageSets/Main/val.txt": "2.jpg"}
    for n in (1, 2, 3):
        files[f"JPEGImages-trainval/{n}.jpg"] = None
        files[f"Annotations/Oriented Bounding Boxes/{n}.xml"] = voc(("dam", CORNERS))
        files[f"Annotations/Horizontal Bounding Boxes/{n}.xml"] = voc(("dam", UPRIGHT))
    dataset = read_dataset(write(tmp_path, files))
    assert (dataset.format, names(dataset)) == ("dior-r", {"train": ["1"], "val": ["2"]})
    assert any("1 XML file that ImageSets omits" in note for note in dataset.notes)
    assert read_dataset(tmp_path, "horizontal").format == "dior"


def test_a_part_is_no_object_and_cvats_rotation_turns_the_box(tmp_path):
    part = f"<part><name>bow</name>{UPRIGHT.replace('50', '12')}</part>"
    turn = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
    dataset = read_dataset(
        write(tmp_path, {"a.xml": voc(("ship", part + UPRIGHT + turn)), "a.png": None})
    )
    assert_close(
        dataset.splits["all"][0].objects.boxes, torch.tensor([[30, 30, 40, 20, math.pi / 6]])
    )


def test_every_problem_is_gathered_with_its_line_and_the_first_stops_training(tmp_path):
    bad = (
        UPRIGHT.replace("10", "nan"),
        UPRIGHT.replace("50", "10"),
        "",
        TURNED.replace("1.57", "90."),
    )
    write(tmp_path, {"a.xml": voc(("a", UPRIGHT), *(("a", box) for box in bad)), "a.png": None})
    with pytest.raises(DataError, match=r"a\.xml, line 4: 'nan'"):
        read_dataset(tmp_path)
    problems = Problems(gather=True)
    assert len(read_dataset(tmp_path, problems=problems).splits["all"][0].objects) == 1
    lines = [
        [text.split("line ")[1][0] for text in texts]
        for texts in (problems.faults, problems.doubts)
    ]
    assert lines == [["4", "6", "7"], ["5"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><annotation>&c;</annotation>',
            "entities",
        ),
        ("<annotation>" * 99, "nested over 32"),
        (voc(("a", UPRIGHT))[:-5], "line 4"),
        (voc(("a", f"{UPRIGHT}<difficult>nan</difficult>")), "Write 0 or 1"),
    ],
)
def test_xml_that_is_refused(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_dataset(write(tmp_path, {"a.xml": text, "a.png": None}))


def test_classes_are_renamed_merged_and_ignored_by_name(tmp_path):
    text = voc(*((name, UPRIGHT) for name in ("Car", "van", "DontCare", "tree", "bus")))
    dataset = read_dataset(write(tmp_path, {"a.xml": text, "a.png": None}))
    dataset = dataset.renamed({"car": "vehicle", "VAN": "vehicle"}, ["Tree"])
    dataset = dataset.with_classes_first(["Vehicle"])
    objects = dataset.splits["all"][0].objects
    assert dataset.classes == ("Vehicle", "bus")
    assert objects.labels.tolist() == [0, 0, ANY_CLASS, ANY_CLASS, 1]
    assert objects.ignore.tolist() == objects.crowds.tolist() == [False, False, True, True, False]


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize(
    "row",
    [
        "1 0.3 0.375 0.4 0.25\n",
        "1 0.1 0.25 0.5 0.25 0.5 0.5 0.1 0.5",
        "1 0.1 0.25 0.3 0.25 0.5 0.25 0.5 0.5 0.1 0.5\n",
    ],
)
def test_every_kind_of_yolo_row(tmp_path, row, saved):
    files = {
        "data.yaml": saved("train: images\nnames:\n  0: yes\n  1: no\n"),
        "labels/é a.TXT": saved(row),
    }
    dataset = read_dataset(
        write(tmp_path, files | {"images/É A.png": None, "labels/._a.txt": "\0"})
    )
    assert dataset.classes == ("no",)
    assert_close(dataset.splits["train"][0].objects.boxes, BOX, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("folders", "described"),
    [
        ("{split}/{kind}", {"a.yaml": "names: [x]\ntrain: ../train/images\nval: ../val/images"}),
        (
            "{kind}/{split}",
            {"a.yml": "names: [x]\npath: /no/such\ntrain: images/train\nval: [images/val]"},
        ),
        (
            "{split}/{kind}",
            {"a.yaml": "names: [x]\ntrain: C:\\me\\train\\images\nval: /me/Val/Images"},
        ),
        ("{kind}/{split}", {"classes.txt": "x\r\n"}),
        (
            "{kind}",
            {
                "a.yaml": "names: [x]\ntrain: train.txt\nval: val.txt",
                "train.txt": "./images/train.1.png\n",
                "val.txt": "data/images/val.1.png",
            },
        ),
    ],
)
def test_yolo_layouts(tmp_path, folders, described):
    for split in ("train", "val"):
        images, labels = (folders.format(split=split, kind=kind) for kind in ("images", "labels"))
        write(
            tmp_path, {f"{images}/{split}.1.png": None, f"{labels}/{split}.1.txt": "0 .5 .5 .1 .1"}
        )
    dataset = read_dataset(write(tmp_path, described))
    assert names(dataset) == {"train": ["train.1"], "val": ["val.1"]}
    assert [len(scenes[0].objects) for scenes in dataset.splits.values()] == [1, 1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 .5 .5 .1 .1", "class 2 has no name"),
        ("0 50 50 10 10", "not fractions"),
        ("0 .5 .5 .1 .1 .9", "6 fields"),
        ("0 .5 nan .1 .1", "'nan'"),
    ],
)
def test_yolo_rows_that_are_refused(tmp_path, row, message):
    write(tmp_path, {"classes.txt": "x", "a.png": None, "a.txt": f"0 .5 .5 1.04 .1\n{row}"})
    with pytest.raises(DataError, match=f"line 2: .*{message}"):
        read_dataset(tmp_path)


def test_an_image_called_test_keeps_its_labels(tmp_path):
    files = {
        "classes.txt": "x",
        "README.txt": "v1.0",
        "test.png": None,
        "test.txt": "0 .5 .5 .1 .1",
    }
    (scene,) = read_dataset(write(tmp_path, files)).splits["all"]
    assert len(scene.objects) == 1


def test_coco_outlines_become_oriented_boxes_on_request(tmp_path):
    diamond = [[20, 10, 35, 25, 50, 40, 40, 50, 10, 20]]
    box = {"image_id": 1, "category_id": 1, "bbox": [10, 10, 40, 40], "segmentation": diamond}
    page = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "x"}],
        "annotations": [box, box | {"segmentation": {"counts": "", "size": [80, 100]}}],
    }
    write(tmp_path, {"a.json": json.dumps(page), "a.png": None})
    upright = [30, 30, 40, 40]
    assert read_dataset(tmp_path).splits["all"][0].objects.boxes[:, :4].tolist() == [upright] * 2
    dataset = read_dataset(tmp_path, outlines=True)
    fitted, fallen_back = dataset.splits["all"][0].objects.boxes.tolist()
    assert fitted == pytest.approx([30, 30, 30 * 2**0.5, 10 * 2**0.5, math.pi / 4], abs=1e-4)
    assert fallen_back[:4] == upright
    assert "1 annotation with no outline" in dataset.notes[0]
