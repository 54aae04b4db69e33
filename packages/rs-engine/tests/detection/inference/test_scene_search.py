"""Whole-scene prediction and sizing, with a stand-in network whose answers are known."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch

from rs_boxes import Detections, Objects, box_iou, from_xyxy, to_corners
from rs_engine.choices import Precision
from rs_engine.config.settings import changed
from rs_engine.detection.inference.detector import SceneDetector
from rs_engine.detection.inference.scaling import Scaling
from rs_engine.detection.inference.window_batches import Look, WindowBatches
from rs_engine.detection.settings import (
    DataSettings,
    DetectionSettings,
    PredictSettings,
    RequestedData,
    RequestedPredict,
    RequestedSettings,
)
from rs_engine.detection.training.sizing import fitted_to_objects
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.optimisation import TrainSettings
from rs_imagery import Raster


def find_bright_patches(images):
    """Objects are red, and numbered by their blue. A cut one scores higher than a whole one."""
    red, _, blue = images[0]
    hulls = []
    for number in blue[red == 255].unique():
        y, x = ((blue == number) & (red == 255)).nonzero().T
        hulls.append([x.min(), y.min(), x.max() + 1, y.max() + 1])
    boxes = from_xyxy(torch.tensor(hulls).view(-1, 4))
    scores = 1 - boxes[:, 2] * boxes[:, 3] / 1e5
    return [
        Detections(
            boxes, scores, torch.zeros(len(boxes)).long(), {"area": boxes[:, 2] * boxes[:, 3]}
        )
    ]


def searched(image, network=find_bright_patches, scale=1, gsd=None, **predict):
    """Return what a detector around this network finds in an array or a raster."""
    network.nms_iou = getattr(network, "nms_iou", 0.1)
    network.search = lambda images: (network(images), [images])
    settings = DetectionSettings[None](
        data=DataSettings(scale=scale, gsd=gsd),
        train=TrainSettings(steps=1),
        predict=PredictSettings(**{"window": 256, "overlap": 64} | predict),
        model=None,
    )
    detector = SceneDetector(network, settings, Hardware.choose("cpu"), Scaling(settings.data))
    return detector.detect(image if isinstance(image, Raster) else Raster.of(image))


@pytest.mark.parametrize("scale", [0.5, 1, 2])
def test_objects_on_seams_come_out_once_and_whole(scale):
    pixels, hulls = np.zeros((700, 900, 3), np.uint8), []
    for number, (row, column) in enumerate(np.ndindex(9, 11), 1):
        x, y = 4 + 78 * column + 2 * row, 4 + 72 * row + 2 * column
        pixels[y : y + 36, x : x + 44] = 255, 0, number
        hulls.append([x, y, x + 44, y + 36])
    found = searched(pixels, scale=scale, window=int(256 * scale), overlap=int(96 * scale))
    assert len(found) == len(found.columns["area"]) == len(hulls)
    # Resampling blurs away up to one resized pixel on each side.
    assert box_iou(from_xyxy(torch.tensor(hulls)), found.boxes).amax(1).min() > (
        0.99 if scale == 1 else 0.8
    )


def fitted_to(sides, angle=0.3):
    """Settings for squares of these sides, each side a class of its own."""
    boxes = torch.tensor([[0.0, 0, side, side, angle] for side in sides])
    objects = Objects.from_polygons(to_corners(boxes), boxes[:, 2].unique(return_inverse=True)[1])
    settings = RequestedSettings[None](
        data=RequestedData(scale="auto", window="auto", overlap=0),
        train=TrainSettings(steps=1),
        predict=RequestedPredict(window="auto", overlap="auto"),
        model=None,
    )
    return changed(settings, fitted_to_objects(settings, [objects]))


@pytest.mark.parametrize(
    ("sides", "scale", "window"),
    [
        ([5], 2, 256),
        ([10], 1.4, 256),
        ([18], 1, 256),
        ([44], 0.5, 256),
        ([44] * 50 + [2], 0.5, 256),
        ([18] * 500 + [330] * 10, 1, 384),
        ([10] * 10 + list(range(100, 115)) * 10, 1.4, 256),
        ([8, 600], 1, 512),
    ],
)
def test_scale_and_window_follow_the_labels(sides, scale, window):
    data = fitted_to(sides).data
    assert (data.scale, data.window) == (scale, window)


def test_upright_labels_are_taken_to_overstate_their_objects():
    assert fitted_to([55], angle=0).data.scale == fitted_to([44]).data.scale


def test_objects_as_long_as_the_labelled_ones_come_out_whole():
    settings = fitted_to([18, 400])
    sizes = {"scale": settings.data.scale, **dict(settings.predict)}
    for x in range(500, 2000, 130):
        pixels = np.zeros((30, 3000, 3), np.uint8)
        pixels[5:25, x : x + 400, 0] = 255
        assert searched(pixels, **sizes).boxes.tolist() == [[x + 200, 15, 400, 20, 0]]


@pytest.mark.parametrize("length", [100, 200, 250, 700])
def test_an_object_longer_than_the_overlap_or_the_window_comes_out_once_and_whole(length):
    for x in range(3, 500, 37):
        pixels = np.zeros((300, 1300, 3), np.uint8)
        pixels[100:140, x : x + length, 0] = 255
        (box,) = searched(pixels).boxes.tolist()
        assert box == pytest.approx([x + length / 2, 120, length, 40, 0], abs=2 + length / 70)


def test_blank_windows_and_those_outside_the_area_are_not_computed():
    calls = []

    def counting(images):
        return calls.append(1) or find_bright_patches(images)

    pixels = np.zeros((256, 3000, 3), np.uint8)
    pixels[10:20, [*range(10, 20), *range(2990, 3000)], 0] = 255
    assert (len(searched(pixels, counting)), len(calls)) == (2, 2)
    for area, count in ((shapely.box(0, 0, 16, 99), 1), (shapely.box(0, 0, 14, 99), 0)):
        calls.clear()
        assert (len(searched(replace(Raster.of(pixels), area=area), counting)), len(calls)) == (
            count,
            1,
        )
    assert list(searched(pixels * 0).columns) == ["area"]


@pytest.mark.parametrize(("gsd", "area"), [(None, 1600), (0.5, 1600), (0.25, 400), (1, 6400)])
def test_the_network_sees_objects_at_the_models_resolution(gsd, area):
    pixels = np.zeros((100, 100, 3), np.uint8)
    pixels[20:60, 20:60, 0] = 255
    found = searched(replace(Raster.of(pixels), gsd=gsd), gsd=0.5)
    assert found.columns["area"].item() == pytest.approx(area, rel=0.2)
    assert found.boxes[0, :2].tolist() == [40, 40]


def find_overlapping_bars(images):
    """One object is red and one is green, so where both lie is yellow."""
    hulls = []
    for band in images[0, :2]:
        y, x = (band == 255).nonzero().T
        hulls += [[x.min(), y.min(), x.max() + 1, y.max() + 1]] if len(x) else []
    boxes = from_xyxy(torch.tensor(hulls).view(-1, 4))
    found = Detections(boxes, 0.5 + boxes[:, 2] / 1000, torch.zeros(len(boxes)).long())
    return [found.nms(find_overlapping_bars.nms_iou)]


find_overlapping_bars.nms_iou = 0.7


def two_bars(x, length):
    """Their IoU is 7/13."""
    pixels, shift = np.zeros((100, 700, 3), np.uint8), length * 3 // 10
    pixels[40:60, x : x + length, 0] = pixels[40:60, x + shift : x + shift + length, 1] = 255
    return pixels, [[left + length / 2, 50, length, 20, 0] for left in (x, x + shift)]


@pytest.mark.parametrize("length", [30, 100, 150])
def test_windows_merge_at_the_networks_own_threshold(length):
    for x in range(3, 400, 31):
        pixels, bars = two_bars(x, length)
        assert sorted(searched(pixels, find_overlapping_bars).boxes.tolist()) == bars


def test_merge_iou_takes_the_place_of_the_networks_threshold():
    assert len(searched(two_bars(50, 30)[0], find_overlapping_bars, merge_iou=0.5)) == 1


def overflowing(images):
    raise FloatingPointError


def with_an_infinite_column(images):
    (found,) = find_bright_patches(images)
    return [replace(found, columns={"area": found.columns["area"] / 0})]


@pytest.mark.parametrize("network", [overflowing, with_an_infinite_column])
def test_outputs_that_are_not_finite_end_in_an_error(network):
    with pytest.raises(UsageError, match="not finite"):
        searched(two_bars(50, 30)[0], network)


def test_what_overflows_float16_is_tried_again_in_float32():
    def network(images):
        search = overflowing if torch.is_autocast_enabled("cpu") else find_bright_patches
        return search(images), [images]

    hardware = replace(Hardware.choose("cpu"), precision=Precision.FLOAT16)
    raster = Raster.of(two_bars(50, 30)[0])
    ((found, *_),) = WindowBatches(network, hardware, 0).detect([Look(raster, raster.extent(), 1)])
    assert found.boxes.tolist() == [[65, 50, 30, 20, 0]]


@pytest.mark.parametrize("scale", [1, 2])
def test_a_second_scale_finds_what_is_too_long_for_the_first(scale):
    def short_sighted(images):
        """Its training window is 1,024 px, and it finds nothing much longer."""
        return [found[found.boxes[:, 2] < 1300] for found in find_bright_patches(images)]

    pixels = np.zeros((200, 2400 // scale, 3), np.uint8)
    pixels[20:44, 20:60], pixels[100:124, 100 : 100 + 2000 // scale] = (255, 0, 1), (255, 0, 2)
    lengths = [
        sorted(
            searched(pixels, short_sighted, scale, window=4096, scales=scales).boxes[:, 2].tolist()
        )
        for scales in (1, 2)
    ]
    assert lengths == [pytest.approx([40], abs=2), pytest.approx([40, 2000 / scale], abs=5)]


@pytest.mark.parametrize(
    ("longest", "scales", "overlap"), [(150, 1, 192), (300, 2, 384), (600, 3, 384), (2000, 4, 576)]
)
def test_long_objects_among_tiny_ones_get_further_scales_and_no_larger_window(
    longest, scales, overlap
):
    boxes = torch.tensor([[0.0, 0, 12, 4, 0.3]] * 300 + [[0, 0, longest, 30, 0.3]] * 10)
    labelled = Objects.from_polygons(to_corners(boxes), (boxes[:, 2] > 12).long())
    settings = RequestedSettings[None](
        data=RequestedData(scale="auto", window="auto"),
        train=TrainSettings(steps=1),
        predict=RequestedPredict(window="auto", overlap="auto", scales="auto"),
        model=None,
    )
    fitted = fitted_to_objects(settings, [labelled])
    names = "data.scale", "data.window", "predict.scales", "predict.overlap"
    assert [fitted[name] for name in names] == [2, 256, scales, overlap]
