import pytest
import torch

from rs_boxes import box_iou, nms


def naive_nms(boxes, scores, threshold, groups):
    rivals = (box_iou(boxes, boxes) > threshold) & (groups[:, None] == groups)
    kept = []
    for n in sorted(range(len(boxes)), key=scores.tolist().__getitem__, reverse=True):
        if not rivals[kept, n].any():
            kept.append(n)
    return kept


@pytest.mark.parametrize("threshold", [0.1, 0.5])
@pytest.mark.parametrize(("count", "classes"), [(0, 1), (1, 1), (200, 1), (1700, 1), (1700, 3)])
def test_equals_the_greedy_loop(count, classes, threshold):
    torch.manual_seed(0)
    boxes = torch.rand(count, 5) * torch.tensor([400, 400, 60, 60, 6]) + 5
    scores, groups = torch.rand(count).round(decimals=2), torch.randint(classes, (count,))
    kept = nms(boxes, scores, threshold, groups if classes > 1 else None)
    assert kept.tolist() == naive_nms(boxes, scores, threshold, groups)


def test_a_suppressed_box_suppresses_nothing():
    chain = torch.tensor([[6.0 * n, 0, 10, 10, 0] for n in range(1001)])
    assert nms(chain, -chain[:, 0], 0.1).tolist() == list(range(0, 1001, 2))
