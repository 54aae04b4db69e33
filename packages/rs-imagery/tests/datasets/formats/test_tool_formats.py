"""Shapes as labelling tools write them. Most draw one ship, with corners worked out by hand."""

import json
import math

import pytest
from PIL import Image

from rs_imagery import DataError, read_dataset

# 50 by 10 around (40, 35), turned clockwise onto a 3-4-5 slope, in an image of 200 by 100.
CORNERS = [[23, 16], [63, 46], [57, 54], [17, 24]]
RADIANS, DEGREES = math.atan2(3, 4), math.degrees(math.atan2(3, 4))
SHIP = [40, 35, 50, 10, RADIANS]
OUTLINE = [CORNERS[0], [43, 31], *CORNERS[1:]]
UNTURNED = "<xmin>15</xmin><ymin>30</ymin><xmax>65</xmax><ymax>40</ymax>"
HULL = "<bndbox><xmin>17</xmin><ymin>16</ymin><xmax>63</xmax><ymax>54</ymax></bndbox>"


def read(root, files, images=("a.png",)):
    for name in (*images, *files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name in images:
        Image.new("RGB", (200, 100)).save(root / name)
    for name, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        (root / name).write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    return read_dataset(root)


def assert_boxes(dataset, *wanted, split="all"):
    boxes = [box for scene in dataset.splits[split] for box in scene.objects.boxes.tolist()]
    assert boxes == [pytest.approx(box, abs=2e-3) for box in wanted]


def voc(*shapes, name="ship"):
    objects = "\n".join(f"<object><name>{name}</name>{shape}</object>" for shape in shapes)
    return f"<annotation>\n{objects}\n</annotation>"


def spelled(pattern, points, first=1):
    return "".join(pattern.format(n=n, x=x, y=y) for n, (x, y) in enumerate(points, first))


def with_angles(*angles):
    return {"a.xml": voc(*(f"<bndbox>{UNTURNED}<angle>{a}</angle></bndbox>" for a in angles))}


NUMBERED = "<x{n}>{x}</x{n}><y{n}>{y}</y{n}>"
MANY_POINTS = [[23 + 4 * n, 16 + 3 * n] for n in range(10)] + CORNERS[1:]


@pytest.mark.parametrize(
    "shape",
    [
        f"<bndbox>{UNTURNED}<angle>{DEGREES}</angle></bndbox>",
        f"<bndbox>{UNTURNED}<Angle>{RADIANS}</Angle></bndbox>",
        f"<bndbox><cx>40</cx><cy>35</cy><w>50</w><h>10</h><angle>{DEGREES}</angle></bndbox>",
        f"<bndbox>{UNTURNED}{spelled(NUMBERED, CORNERS)}</bndbox>",
        "<rotated_bndbox><rotated_bbox_theta>53</rotated_bbox_theta>"
        f"{spelled(NUMBERED, CORNERS)}</rotated_bndbox>",
        f"{HULL}<polygon>{spelled(NUMBERED, MANY_POINTS)}</polygon>",
        f"<polygon>{spelled(NUMBERED, OUTLINE, first=0)}</polygon>",
        f"<polygon><username>me</username>{spelled('<pt><x>{x}</x><y>{y}</y></pt>', OUTLINE)}"
        "</polygon>",
        f"{HULL}<segm>{spelled('<point>{x},{y}</point>', OUTLINE)}</segm>",
        f"<points>{spelled('<point>{x}, {y}</point>', [*CORNERS, CORNERS[0]])}</points>",
        HULL + spelled("<points><x>{x}</x><y>{y}</y></points>", OUTLINE),
        HULL + "<polygon>" + spelled('<point x="{x}" y="{y}"/>', OUTLINE) + "</polygon>",
        f"{HULL}<polygon>{spelled('{x},{y};', OUTLINE)}</polygon>",
        f"{HULL}<segmentation>{[OUTLINE]}</segmentation>",
    ],
    ids=lambda shape: shape[-40:],
)
def test_voc_shapes(tmp_path, shape):
    assert_boxes(read(tmp_path, {"a.xml": voc(shape)}), SHIP)


def test_an_empty_voc_polygon_leaves_the_box(tmp_path):
    assert_boxes(read(tmp_path, {"a.xml": voc(f"{HULL}<polygon/>")}), [40, 35, 46, 38, 0])


@pytest.mark.parametrize(
    ("angles", "first"),
    [
        ([1.5, 40], math.radians(1.5)),
        ([3, -2, 0], math.radians(3)),
        ([1, 0.7854], 1),
        ([n / 10 for n in range(5, 18)], 0.5),
    ],
)
def test_one_unit_holds_for_all_of_a_datasets_angles(tmp_path, angles, first):
    files = {"a.xml": with_angles(angles[0])["a.xml"], "b.xml": with_angles(*angles[1:])["a.xml"]}
    scenes = read(tmp_path, files, ["a.png", "b.png"]).splits["all"]
    assert scenes[0].objects.boxes[0, 4].item() == pytest.approx(first, abs=1e-4)


def test_angles_that_could_have_either_unit_are_refused_until_one_states_it(tmp_path):
    with pytest.raises(DataError, match=r"a\.xml, line 3: .*degrees or radians"):
        read(tmp_path, files := with_angles(0.5, 1.2))
    stated = files["a.xml"].replace("<angle>", '<angle unit="radians">', 1)
    assert_boxes(read(tmp_path, {"a.xml": stated}), [*SHIP[:4], 0.5], [*SHIP[:4], 1.2])


def cvat(shapes, **image):
    fields = " ".join(f'{key}="{value}"' for key, value in ({"name": "a.png"} | image).items())
    return f'<image id="0" {fields} width="200" height="100">\n{shapes}\n</image>'


def cvat_file(*parts):
    text = f'<?xml version="1.0"?>\n<annotations><version>1.1</version>\n{"".join(parts)}'
    return {"annotations.xml": f"{text}</annotations>"}


CVAT_BOX = f'xtl="15" ytl="30" xbr="65" ybr="40" rotation="{DEGREES}"'
CVAT_SHIP = f'<box label="ship" {CVAT_BOX}/>'


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        (CVAT_SHIP, SHIP),
        (f'<ellipse label="ship" cx="40" cy="35" rx="25" ry="5" rotation="{DEGREES}"/>', SHIP),
        (f'<polygon label="ship" points="{spelled("{x},{y};", OUTLINE)[:-1]}"/>', SHIP),
        (
            '<mask label="ship" rle="6, 4, 1, 4" left="10" top="20" width="5" height="3"/>',
            [13, 22, 4, 2, 0],
        ),
    ],
)
def test_cvat_shapes(tmp_path, shape, box):
    others = '<tag label="cloudy"/><polyline label="wake" points="1,1;9,9"/>'
    dataset = read(tmp_path, cvat_file(cvat(shape + others)), ["images/a.png"])
    assert_boxes(dataset, box)
    assert dataset.classes == ("ship",)
    assert "Shapes that give no box are skipped (1 of type polyline)." in dataset.notes


def test_points_alone_are_refused_with_the_cause(tmp_path):
    with pytest.raises(DataError, match=r"only shapes that give no box \(1 of type points\)"):
        read(tmp_path, cvat_file(cvat('<points label="tree" points="1,1"/>')))


def test_a_cvat_projects_subsets_are_its_splits(tmp_path):
    files = cvat_file(cvat(CVAT_SHIP, subset="Train"), cvat(CVAT_SHIP * 2, subset="Validation"))
    dataset = read(tmp_path, files, ["images/Train/a.png", "images/Validation/a.png"])
    found = {name: (s.image.parent.name, len(s.objects)) for name, (s,) in dataset.splits.items()}
    assert found == {"train": ("Train", 1), "val": ("Validation", 2)}


def test_a_cvat_track_is_an_object_in_each_frame_until_it_leaves(tmp_path):
    boxes = "".join(f'<box frame="{n}" outside="{int(n == 2)}" {CVAT_BOX}/>' for n in range(3))
    files = cvat_file(f'<track id="0" label="ship">{boxes}</track>')
    dataset = read(tmp_path, files, [f"images/frame_00000{n}.PNG" for n in range(3)])
    assert [scene.name for scene in dataset.splits["all"]] == ["frame_000000", "frame_000001"]
    assert_boxes(dataset, SHIP, SHIP)


def labelme(*shapes, **page):
    shapes = [{"label": "ship", "flags": {}} | shape for shape in shapes]
    return {"shapes": shapes, "imagePath": "..\\x\\a.png", "imageWidth": 200} | page


@pytest.mark.parametrize(
    ("kind", "points", "box"),
    [
        ("rotation", CORNERS, SHIP),
        ("polygon", OUTLINE, SHIP),
        (None, OUTLINE, SHIP),
        ("rectangle", [[65, 30], [15, 40]], [40, 35, 50, 10, 0]),
        ("rectangle", [[15, 30], [65, 30], [65, 40], [15, 40]], [40, 35, 50, 10, 0]),
    ],
)
def test_labelme_shapes(tmp_path, kind, points, box):
    page = labelme({"shape_type": kind, "points": points}, {"shape_type": "point"})
    assert_boxes(read(tmp_path, {"A.JSON": page}), box)


def test_labelmes_circles_and_difficult_objects_behind_an_embedded_image(tmp_path):
    circle = {"shape_type": "circle", "points": [[40, 35], [43, 39]]}
    page = labelme(circle, circle | {"difficult": True}, circle | {"flags": {"difficult": True}})
    (scene,) = read(tmp_path, {"old.json": {"imageData": "A" * 50_000} | page}).splits["all"]
    assert scene.objects.polygons[0].tolist() == [[35, 30], [45, 30], [45, 40], [35, 40]]
    assert scene.objects.ignore.tolist() == [False, True, True]


@pytest.mark.parametrize("kept", [0, 90])
def test_a_labelme_file_that_was_cut_short_does_not_become_background(tmp_path, kept):
    page = labelme({"points": CORNERS})
    with pytest.raises(DataError, match=r"b\.json, line 1"):
        read(tmp_path, {"a.json": page, "b.json": json.dumps(page)[:kept]}, ["a.png", "b.png"])


RECTANGLE = {"x": 11.5, "y": 16, "width": 25, "height": 10, "rotation": DEGREES}
SIZE = {"original_width": 200, "original_height": 100}
NAMED = {"rectanglelabels": ["ship"]}


def result(value, **more):
    return {"id": "r", "from_name": "label", "value": value} | SIZE | more


def task(*results, image="/data/upload/3/0a1b2c3d-a.png", **annotation):
    return {"data": {"img": image}, "annotations": [{"result": list(results)} | annotation]}


STUDIO_SHIP = result(RECTANGLE | NAMED)
ELLIPSE = {"x": 20, "y": 35, "radiusX": 12.5, "radiusY": 5, "rotation": DEGREES}


@pytest.mark.parametrize(
    "tasks",
    [
        [task(STUDIO_SHIP, result({"choices": ["cloudy"]}))],
        task(STUDIO_SHIP),
        [task(result(RECTANGLE), result(RECTANGLE | {"labels": ["ship"]}))],
        [task(result(RECTANGLE, from_name="ship"))],
        [task({"from_name": "label", "value": RECTANGLE | NAMED})],
        [task(result({"points": [[x / 2, y] for x, y in OUTLINE], "polygonlabels": ["ship"]}))],
        [task(result(ELLIPSE | {"ellipselabels": ["ship"]}))],
        [{"image": "/data/upload/3/0a1b2c3d-a.png", "label": [RECTANGLE | NAMED | SIZE]}],
        [task(STUDIO_SHIP, image="/data/local-files/?d=survey%5Ca.png")],
        [task(STUDIO_SHIP, image="https://example.com/x/a.png?signature=1.2")],
        [task(STUDIO_SHIP, ground_truth=True), task(updated_at="2030")],
        [task(STUDIO_SHIP, updated_at="2030"), task(updated_at="2020")],
    ],
)
def test_label_studio_exports(tmp_path, tasks):
    dataset = read(tmp_path, {"project-3-at-2024.json": tasks}, ["images/a.png"])
    assert_boxes(dataset, SHIP)
    assert (dataset.classes, dataset.splits["all"][0].name) == (("ship",), "a")


def test_only_what_was_submitted_in_label_studio_is_a_label(tmp_path):
    tasks = [
        task(STUDIO_SHIP, image="/data/upload/3/0a1b2c3d-the_port_1.png"),
        task(image="empty.png"),
        task(STUDIO_SHIP, image="skipped.png", was_cancelled=True),
        {
            "data": {"image": "new.png"},
            "annotations": [],
            "predictions": [{"result": [STUDIO_SHIP]}],
        },
    ]
    images = ["the port (1).png", "empty.png", "skipped.png", "new.png"]
    scenes = read(tmp_path, {"export.json": tasks}, images).splits["all"]
    assert {scene.name: len(scene.objects) for scene in scenes} == {"empty": 0, "the port (1)": 1}


YOLO_BOX = "0 0.2 0.35 0.25 0.1"


@pytest.mark.parametrize(
    ("described", "keypoints"),
    [
        ("kpt_shape: [2, 3]", "0.9 0.9 1 0.1 0.8 0"),
        ("kpt_shape: [2, 2]", "0.9 0.9 0.1 0.8"),
        ("kpt_shape: [1, 3]", "0.9 0.9 2"),
        ("", "0.9 0.9 2 0 0 0"),
    ],
)
def test_yolo_keypoints_are_no_outline(tmp_path, described, keypoints):
    files = {"data.yaml": f"names: [ship]\n{described}", "a.txt": f"{YOLO_BOX} {keypoints}"}
    assert_boxes(read(tmp_path, files), [40, 35, 50, 10, 0])


def test_yolo_rows_must_fit_kpt_shape(tmp_path):
    files = {"data.yaml": "names: [ship]\nkpt_shape: [3, 3]", "a.txt": f"{YOLO_BOX} .1 .1 .2 .2"}
    with pytest.raises(DataError, match=r"line 1: this row has 9 fields, but kpt_shape"):
        read(tmp_path, files)


def test_yolo_classes_without_names_are_numbered(tmp_path):
    files = {"data.yaml": "nc: 2\ntrain: .", "model.yaml": "nc: 80", "a.txt": f"1{YOLO_BOX[1:]}"}
    assert read(tmp_path, files).classes == ("class_1",)


@pytest.mark.parametrize("name", ["\x1b[2Jship", "sh\x07ip", "sh\x7fip"])
@pytest.mark.parametrize("layout", ["dota", "yolo", "voc", "cvat", "labelme"])
def test_a_control_character_in_a_class_name_stays_text(tmp_path, layout, name):
    files = {
        "dota": {"labelTxt/a.txt": f"{spelled('{x} {y} ', CORNERS)}{name} 0"},
        "yolo": {"data.yaml": f"names:\n  0: {name}", "a.txt": YOLO_BOX},
        "voc": {"a.xml": voc(HULL, name=name)},
        "cvat": cvat_file(cvat(CVAT_SHIP.replace("ship", name))),
        "labelme": {"a.json": json.dumps(labelme({"points": CORNERS})).replace("ship", name)},
    }
    assert read(tmp_path, files[layout]).classes == (name,)


@pytest.mark.parametrize("flags", [(1, 1), (1, 0), (0, 0)])
def test_yolo_keypoints_that_are_all_hidden_are_no_outline(tmp_path, flags):
    row = "{} 0.1 0.35 {} 0.3 0.36 {}".format(YOLO_BOX, *flags)
    assert_boxes(read(tmp_path, {"classes.txt": "ship", "a.txt": row}), [40, 35, 50, 10, 0])


def test_a_yolo_outline_at_the_images_edge_is_no_keypoints(tmp_path):
    files = {"classes.txt": "ship", "a.txt": "0 .5 .8 .75 .8 1 .8 1 1 .5 1"}
    assert_boxes(read(tmp_path, files), [150, 90, 100, 20, 0])


def rotated_box(x=40):
    sides = f"<cy>35</cy><width>50</width><height>10</height><rot>{RADIANS}</rot>"
    return f"<rotated_box><cx>{x}</cx>{sides}</rotated_box>"


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        (f"<bndbox>{UNTURNED}</bndbox><angle>{DEGREES}</angle>", SHIP),
        (f"<rotation>{RADIANS}</rotation><bndbox>{UNTURNED}</bndbox>", SHIP),
        (HULL + rotated_box(), SHIP),
        (f"{HULL}<rbox>{spelled(NUMBERED, CORNERS)}</rbox>", SHIP),
        (f"{HULL}{rotated_box(0)}<polygon>{spelled(NUMBERED, CORNERS)}</polygon>", SHIP),
        (f"<bndbox>{UNTURNED}</bndbox><polygon>{spelled(NUMBERED, CORNERS)}</polygon>", SHIP),
        (f"{HULL}<angle>front</angle>", [40, 35, 46, 38, 0]),
        (f"{HULL}<points>20,33 40,38 60,35</points>", [40, 35, 46, 38, 0]),
    ],
    ids=range(8),
)
def test_what_lies_beside_a_voc_box(tmp_path, shape, box):
    assert_boxes(read(tmp_path, {"a.xml": voc(shape)}), box)


@pytest.mark.parametrize("element", [rotated_box(0), "<rotated_box>1 2 3 4 5</rotated_box>"])
def test_a_rotated_box_of_unknown_meaning_is_refused(tmp_path, element):
    with pytest.raises(DataError, match=r"line 2: .*<rotated_box>"):
        read(tmp_path, {"a.xml": voc(HULL + element)})


def coco(*annotations):
    box = {"image_id": 1, "category_id": 1, "bbox": [17, 16, 46, 38]}
    page = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "ship"}]}
    return {"a.json": page | {"annotations": [box | fields for fields in annotations]}}


FOUR_CORNERS = {"segmentation": [[n for corner in CORNERS for n in corner]]}


def test_a_coco_rotation_of_unknown_meaning_is_refused_unless_the_outline_shows_it(tmp_path):
    with pytest.raises(DataError, match=r"annotations\[1\]: .*rotation"):
        read(tmp_path, coco({"rotation": 0}, {"rotation": 30}))
    assert_boxes(read(tmp_path, coco(FOUR_CORNERS | {"rotation": 30})), SHIP)


@pytest.mark.parametrize(("plain", "angle"), [(200, 0), (3, RADIANS)])
def test_a_stray_quadrilateral_leaves_a_coco_set_upright(tmp_path, plain, angle):
    (scene,) = read(tmp_path, coco(FOUR_CORNERS, *[{}] * plain)).splits["all"]
    assert scene.objects.boxes[0, 4].item() == pytest.approx(angle, abs=1e-4)


@pytest.mark.parametrize(("masks", "boxes", "crowds"), [(6, 2, 0), (40, 60, 0), (12, 600, 12)])
def test_coco_crowds_are_rare(tmp_path, masks, boxes, crowds):
    mask = {"segmentation": {"size": [100, 200], "counts": [10, 20, 19970]}, "iscrowd": 1}
    (scene,) = read(tmp_path, coco(*[mask] * masks, *[{}] * boxes)).splits["all"]
    assert scene.objects.crowds.sum() == crowds


HALVES = [[CORNERS[0], [27, 19], [21, 27], CORNERS[3]], [[59, 43], *CORNERS[1:3], [53, 51]]]


def test_labelmes_polygons_of_one_group_are_one_object_and_its_boxes_are_not(tmp_path):
    box = {"shape_type": "rectangle", "points": [[15, 30], [65, 40]], "group_id": 0}
    ignored = {"points": CORNERS, "label": "__ignore__", "group_id": 0}
    page = labelme(*({"points": half, "group_id": 0} for half in HALVES), box, box, ignored)
    dataset = read(tmp_path, {"a.json": page})
    assert_boxes(dataset, SHIP, *[[40, 35, 50, 10, 0]] * 2, SHIP)
    assert dataset.renamed({}, []).splits["all"][0].objects.ignore.tolist() == [0, 0, 0, 1]


def test_cvats_polygons_of_one_group_are_one_object(tmp_path):
    polygon = '<polygon label="ship" points="{}" group_id="{}"/>'
    pieces = [(HALVES[0], 10), (CORNERS, 0), (CORNERS, 0), (CORNERS, 1), (HALVES[1], 10)]
    shapes = "".join(polygon.format(spelled("{x},{y};", points), n) for points, n in pieces)
    assert_boxes(read(tmp_path, cvat_file(cvat(shapes))), *[SHIP] * 4)


@pytest.mark.parametrize("target", ["after", "img-after"])
def test_a_label_studio_region_lies_on_the_image_that_it_names(tmp_path, target):
    data = {"data": {"before": "a.png", "after": "b.png"}}
    tasks = [task(STUDIO_SHIP | {"to_name": target}) | data]
    (scene,) = read(tmp_path, {"export.json": tasks}, ["a.png", "b.png"]).splits["all"]
    assert (scene.name, len(scene.objects)) == ("b", 1)
    with pytest.raises(DataError, match="which of before, after"):
        read(tmp_path, {"export.json": [task(STUDIO_SHIP | {"to_name": "right"}) | data]})


@pytest.mark.parametrize(
    "choice",
    [RECTANGLE | {"choices": ["ship"]}, {"choices": ["ship"]}, {"taxonomy": [["sea", "ship"]]}],
)
def test_a_choice_for_a_label_studio_region_is_its_class(tmp_path, choice):
    results = [result(RECTANGLE, from_name="rect"), result(choice, from_name="kind")]
    results.append(result({"choices": ["cloudy"]}, id="whole image"))
    assert read(tmp_path, {"export.json": [task(*results)]}).classes == ("ship",)
    results.append(result(RECTANGLE, from_name="rect", id="forgotten"))
    with pytest.raises(DataError, match=r"result\[3\]: this region has 0 choices"):
        read(tmp_path, {"export.json": [task(*results)]})
