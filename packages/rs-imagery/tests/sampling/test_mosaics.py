from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from rs_boxes import Objects, to_corners, to_xyxy
from rs_imagery import Augmentation, RandomWindows, Raster


def scene(*boxes, side=600):
    polygons, picture = to_corners(torch.tensor(boxes)), Image.new("RGB", (side, side), "navy")
    for polygon in polygons:
        ImageDraw.Draw(picture).polygon((polygon - 0.5).flatten().tolist(), "white")
    labels = torch.zeros(len(boxes), dtype=torch.long)
    return Raster.of(np.array(picture)), Objects.from_polygons(polygons, labels)


def windows(scenes, **changes):
    return RandomWindows(scenes, 128, 0, 1, Augmentation(rotation=1, **changes), names="ab")


def test_a_mosaic_shows_more_objects_and_each_box_lies_on_its_object():
    scenes = [scene([200.0, 300, 30, 12, 0.4]), scene([400.0, 100, 24, 16, -1])]
    plain, joined, counts = windows(scenes), windows(scenes, mosaic=1), np.zeros(2)
    for index in range(40):
        pixels, objects = joined[index]
        assert pixels.shape == (3, 128, 128)
        assert torch.equal(pixels, joined[index][0])
        whole = objects[~objects.ignore]
        x, y = whole.boxes[:, :2].long().T
        assert (pixels[0, y, x] > 200).all()
        assert (pixels[0] > 128).sum() <= 1.2 * objects.boxes[:, 2:4].prod(1).sum()
        counts += len(plain[index][1]), len(whole)
    assert counts[1] > 3 * counts[0]
    assert {"a, b", "b, a"} & {joined.source(index) for index in range(5)}


def test_an_object_too_long_for_a_quarter_gets_a_whole_window_at_its_own_size():
    joined = windows([scene([300.0, 300, 90, 20, 0.2])], mosaic=1)
    learned = [(objects := joined[index][1])[~objects.ignore] for index in range(30)]
    lengths = torch.cat([objects.boxes[:, 2] for objects in learned])
    assert len(lengths) >= 20
    assert lengths.tolist() == pytest.approx([90] * len(lengths))


def test_a_long_object_is_halved_as_in_prediction_and_specks_beside_it_are_ignored():
    samples = windows([scene([300.0, 300, 360, 40, 0.0], [300, 340, 12, 8, 0])], scales=3)
    shrunk = [
        o for o in (samples[n][1] for n in range(40)) if o.boxes[:, 2].round().tolist() == [90, 3]
    ]
    assert len(shrunk) >= 10
    assert all(objects.ignore[1] for objects in shrunk)


def test_a_crowd_stays_inside_its_own_part_of_a_mosaic():
    raster, objects = scene([300.0, 300, 20, 10, 0], [300, 300, 500, 400, 0.3])
    crowd = torch.tensor([False, True])
    joined = windows([(raster, replace(objects, ignore=crowd, crowd=crowd))], mosaic=1)
    hulls = torch.cat([to_xyxy((o := joined[n][1]).boxes[o.crowds]) for n in range(10)])
    assert len(hulls) > 30
    assert torch.equal((hulls[:, :2] + 0.01) // 64, (hulls[:, 2:] - 0.01) // 64)


def test_with_one_scale_a_long_object_is_shrunk_only_until_it_fits():
    samples = windows([scene([300.0, 300, 170, 40, 0.0])])
    lengths = torch.cat([samples[n][1].boxes[:, 2] for n in range(20)])
    assert 0.8 * 128 <= lengths.min() < 128
