"""Renaming a dataset's classes, and how a dataset and a scene print."""

from dataclasses import replace
from pathlib import Path

import shapely
import torch

from rs_boxes import ANY_CLASS, Objects, to_corners
from rs_imagery import Dataset, Scene
from rs_imagery.datasets.scene import scenes_within


def scene_with(name, labels, ignored=()):
    """Return a scene with a row of boxes, 20 pixels apart."""
    boxes = torch.tensor([[10.0 + 20 * n, 10, 8, 4, 0] for n in range(len(labels))])
    ignore = torch.tensor([n in ignored for n in range(len(labels))])
    objects = Objects(boxes, torch.tensor(labels), to_corners(boxes), ignore)
    return Scene(name, Path(f"survey/{name}.tif"), objects)


def test_renaming_and_ignoring_match_accents_in_either_unicode_form():
    classes = ("caf\u00e9", "h\u00f4tel", "ship")
    dataset = Dataset(Path("survey"), classes, {"all": [scene_with("a", [0, 1, 2])]})
    renamed = dataset.renamed({"CAFE\u0301": "shop"}, ["ho\u0302tel"])
    objects = renamed.splits["all"][0].objects
    assert renamed.classes == ("ship", "shop")
    assert objects.labels.tolist() == [1, ANY_CLASS, 0]
    assert objects.ignore.tolist() == [False, True, False]


def test_a_dataset_prints_in_one_line():
    train = [scene_with("a", [0, 1, 1], ignored=[0]), scene_with("b", [0])]
    splits = {"train": train, "val": [scene_with("c", [1])]}
    assert repr(Dataset(Path("data/survey"), ("car", "ship"), splits, format="dota")) == (
        "<Dataset 'survey': dota, 2 classes, train 2 images with 3 objects, "
        "val 1 image with 1 object>"
    )


def test_a_scene_prints_in_one_line():
    scene = scene_with("a", [0, 0, 0])
    (part,) = scenes_within(scene, shapely.box(20, 0, 40, 30), (100, 100))
    assert repr(scene) == "<Scene 'a': 3 objects in a.tif>"
    assert repr(part) == "<Scene 'a': 1 object in 20 × 30 pixels at (20, 0) in a.tif>"
    assert repr(replace(scene, image=None)) == "<Scene 'a': 3 objects, no image>"
