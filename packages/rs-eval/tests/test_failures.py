import torch

from rs_boxes import ANY_CLASS, Detections, Objects, to_corners
from rs_eval import Outlines, summarise_failures


def squares(*rows):
    return torch.tensor([[x, 0, side, side, 0.0] for x, side in rows])


def test_each_detection_and_object_is_counted_once():
    boxes = squares((0, 10), (100, 10), (200, 40), (300, 40), (500, 100))
    region = torch.tensor([False] * 4 + [True])
    labels = torch.tensor([0, 0, 1, 1, ANY_CLASS])
    truth = Objects(boxes, labels, to_corners(boxes), region, region)
    # A hit, its double, a wrong class, a hit, one too weak, one on nothing, one in DontCare.
    found = Detections(
        squares((0, 10), (1, 10), (100, 10), (200, 40), (300, 40), (400, 10), (500, 10)),
        torch.tensor([0.9, 0.8, 0.9, 0.9, 0.3, 0.9, 0.9]),
        torch.tensor([0, 0, 1, 1, 1, 1, 0]),
    )
    summary = summarise_failures(Outlines.of([found, found[:0]]), [truth, truth[:0]], "ab", 0.5)
    assert summary["confusion"] == {"a": {"a": 1, "b": 1}, "b": {"b": 1}}
    assert (summary["missed"], summary["false_alarms"]) == ({"b": 1}, {"a": 1, "b": 1})
    assert [tuple(row.values()) for row in summary["recall_by_size"]] == [
        (0, 16, 2, 0.5),
        (32, 64, 2, 0.5),
    ]
