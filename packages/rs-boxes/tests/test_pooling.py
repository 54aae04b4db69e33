import itertools
import math

import pytest
import torch

from rs_boxes import roi_align, to_xyxy

STRIDES = (4, 8, 16)


def bilinear(feature, x, y):
    _, height, width = feature.shape
    if not (-1 <= x <= width and -1 <= y <= height):
        return feature[:, 0, 0] * 0
    x, y = min(max(x, 0), width - 1), min(max(y, 0), height - 1)
    return sum(
        feature[:, row, column] * (1 - abs(x - column)) * (1 - abs(y - row))
        for row in {math.floor(y), math.ceil(y)}
        for column in {math.floor(x), math.ceil(x)}
    )


def naive_roi(levels, box, size, samples):
    cx, cy, w, h, angle = box
    level = min(max(math.floor(math.log2(math.sqrt(w * h) / 56)), 0), len(levels) - 1)
    cells = []
    for row, column in itertools.product(range(size), repeat=2):
        values = []
        for i, j in itertools.product(range(samples), repeat=2):
            u = ((column + (j + 0.5) / samples) / size - 0.5) * w
            v = ((row + (i + 0.5) / samples) / size - 0.5) * h
            x = cx + u * math.cos(angle) - v * math.sin(angle)
            y = cy + u * math.sin(angle) + v * math.cos(angle)
            values.append(
                bilinear(levels[level], x / STRIDES[level] - 0.5, y / STRIDES[level] - 0.5)
            )
        cells.append(sum(values) / samples**2)
    return torch.stack(cells, 1).view(-1, size, size)


@pytest.fixture
def levels():
    torch.manual_seed(0)
    return [torch.randn(3, 4, 160 // s, 208 // s, dtype=torch.float64) for s in STRIDES]


@pytest.mark.parametrize(("size", "samples"), [(3, 2), (2, 3)])
def test_values_and_gradients_equal_a_loop(levels, size, samples):
    levels = [level.requires_grad_() for level in levels]
    reach = torch.tensor([208, 160, 400, 250, 6], dtype=torch.float64)
    boxes = [torch.rand(count, 5) * reach + 1 for count in (9, 0, 7)]
    pooled = roi_align(levels, boxes, STRIDES, size, samples)
    expected = torch.stack(
        [
            naive_roi([level[image] for level in levels], box, size, samples)
            for image, image_boxes in enumerate(boxes)
            for box in image_boxes.tolist()
        ]
    )
    torch.testing.assert_close(pooled, expected)
    weights = torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(pooled, levels, weights), torch.autograd.grad(expected, levels, weights)
    )


def test_upright_boxes_equal_torchvision(levels):
    theirs = pytest.importorskip("torchvision.ops").roi_align
    boxes = [torch.rand(20, 5).double() * torch.tensor([208, 160, 90, 90, 0]) for _ in range(3)]
    expected = theirs(levels[0], [to_xyxy(b) for b in boxes], 7, 1 / 4, 2, aligned=True)
    torch.testing.assert_close(roi_align(levels[:1], boxes, [4]), expected)


def test_bfloat16_gradients_survive_many_boxes_on_one_spot():
    level = torch.ones(1, 8, 4, 4, dtype=torch.bfloat16, requires_grad=True)
    roi_align([level], [torch.tensor([[8.0, 8, 4, 4, 0]]).repeat(2000, 1)], [4]).sum().backward()
    assert level.grad.float().sum().item() == pytest.approx(2000 * 8 * 49, rel=0.02)


def test_no_boxes(levels):
    pooled = roi_align([levels[0].requires_grad_()], [torch.zeros(0, 5).double()] * 3, [4])
    pooled.sum().backward()
    assert pooled.shape == (0, 4, 7, 7)
    assert not levels[0].grad.any()
