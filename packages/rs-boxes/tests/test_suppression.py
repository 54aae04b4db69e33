import pytest
import torch
from torchvision.ops import batched_nms

from rs_boxes import box_iou, hull_nms, nms, to_xyxy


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


@pytest.mark.parametrize("threshold", [0, 0.3, 0.8])
def test_upright_nms_is_torchvisions(threshold):
    torch.manual_seed(0)
    clusters = torch.rand(30, 5) * torch.tensor([400, 400, 60, 60, 6]) + 20
    boxes = clusters.repeat(60, 1) + torch.randn(1800, 5) * torch.tensor([4, 4, 3, 3, 0.2])
    scores, groups = torch.rand(1800), torch.randint(3, (1800,))
    expected = batched_nms(to_xyxy(boxes), scores, groups, threshold)
    assert hull_nms(boxes, scores, threshold, groups).tolist() == expected.tolist()


def test_groups_may_have_any_numbers():
    groups = torch.tensor([-5, 2**40, 2**40 + 1, 2**40])
    assert nms(torch.ones(4, 5), torch.ones(4), 0.5, groups).tolist() == [0, 1, 2]


def test_a_suppressed_box_suppresses_nothing():
    chain = torch.tensor([[6.0 * n, 0, 10, 10, 0] for n in range(1001)])
    assert nms(chain, -chain[:, 0], 0.1).tolist() == list(range(0, 1001, 2))
