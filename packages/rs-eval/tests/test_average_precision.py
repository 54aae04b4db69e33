import numpy as np
import pytest
import torch

from rs_boxes import Detections, Objects, box_iou, to_corners
from rs_eval import Outlines, score_detections


def square(x, width=10):
    return [[x, 0], [x + width, 0], [x + width, 10], [x, 10]]


def summary(found, truth, difficult=()):
    """One image and one class. `found` is in order of falling score."""
    ignore = torch.tensor([n in difficult for n in range(len(truth))])
    objects = Objects.from_polygons(
        torch.tensor(truth).float(), torch.zeros(len(truth)).long(), ignore
    )
    polygons = np.array(found, np.float32).reshape(-1, 4, 2)
    zeros = np.zeros(len(found), int)
    outlines = Outlines(zeros, polygons, np.linspace(1, 0.1, len(found)), zeros)
    return score_detections(outlines, [objects], ["ship", "unlabelled"]).summary()


def test_a_worked_example():
    scores = summary([square(0), square(500), square(100)], [square(0), square(100), square(200)])
    assert scores["map50"] == pytest.approx((4 * 1 + 3 * 2 / 3) / 11)
    assert scores["map50_area"] == pytest.approx(1 / 3 + 1 / 3 * 2 / 3)
    assert list(scores["classes"]) == ["ship"]


def test_the_overlap_must_be_strictly_above_the_threshold():
    scores = summary([square(0, 7.5)], [square(0)])
    assert (scores["map50"], scores["map75"], scores["map"]) == (1, 0, 0.5)


def test_a_second_hit_is_false_even_if_another_object_would_take_it():
    assert summary([square(0), square(0.5)], [square(0), square(2)])["map50_area"] == 0.5


def test_difficult_objects_are_neither_hits_nor_misses():
    found = [square(100), square(100), square(0)]
    assert summary(found, [square(0), square(100), square(200)], difficult=(1, 2))["map"] == 1


def test_a_recall_of_three_tenths_misses_the_devkits_rounded_step():
    truth = [square(20 * n) for n in range(10)]
    assert summary(truth[:3], truth)["map50"] == pytest.approx(3 / 11)


def test_the_drawn_polygon_is_scored_not_its_rectangle():
    trapezium = [[0, 0], [10, 0], [7, 10], [3, 10]]
    assert summary([square(0)], [trapezium])["map75"] == 0


def test_corners_out_of_order_score_as_the_box_they_mean():
    bow_tie = [[0, 0], [10, 0], [0, 10], [10, 10]]
    assert summary([square(0), square(5, 0)], [bow_tie])["map"] == 1
    assert summary([bow_tie], [square(0)])["map"] == 1


def test_no_detections_and_no_objects():
    assert summary([], [square(0)])["map"] == 0
    with pytest.raises(ValueError, match="no objects"):
        summary([square(0)], [square(0)], difficult=(0,))


def naive_ap(found, truth, label, threshold):
    ranked = sorted(
        (-float(detections.scores[n]), image, n)
        for image, detections in enumerate(found)
        for n in range(len(detections))
        if detections.labels[n] == label
    )
    total = sum(int(((objects.labels == label) & ~objects.ignore).sum()) for objects in truth)
    taken, false, points = set(), 0, []
    for _, image, n in ranked:
        iou = box_iou(found[image].boxes[n : n + 1], truth[image].boxes)[0]
        iou, best = (iou * (truth[image].labels == label)).max(0)
        if iou > threshold and truth[image].ignore[best]:
            continue
        if iou > threshold and (image, int(best)) not in taken:
            taken.add((image, int(best)))
        else:
            false += 1
        points.append((len(taken) / total, len(taken) / (len(taken) + false)))
    steps = np.arange(0, 1.1, 0.1)
    return np.mean([max((p for r, p in points if r >= step), default=0) for step in steps])


def test_random_scenes_equal_a_loop():
    torch.manual_seed(0)
    found, truth = [], []
    for _ in range(4):
        boxes = torch.rand(15, 5) * torch.tensor([150, 150, 30, 30, 3]) + 15
        labels = torch.randint(2, (15,))
        truth.append(Objects.from_polygons(to_corners(boxes), labels, torch.rand(15) < 0.2))
        guesses = boxes.repeat(2, 1) + torch.randn(30, 5) * torch.tensor([3, 3, 3, 3, 0.1])
        found.append(Detections(guesses, torch.rand(30), labels.repeat(2)))
    scores = score_detections(Outlines.of(found), truth, "ab").summary()
    for label, name in enumerate("ab"):
        assert scores["classes"][name]["ap50"] == pytest.approx(naive_ap(found, truth, label, 0.5))
        assert scores["classes"][name]["ap75"] == pytest.approx(naive_ap(found, truth, label, 0.75))
