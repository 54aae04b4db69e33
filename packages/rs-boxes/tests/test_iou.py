import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rs_boxes import box_iou, hull_iou, paired_iou, sparse_iou, to_xyxy
from rs_boxes.pairs import touching_pairs


def shapely_polygons(boxes):
    cx, cy, w, h, angle = boxes.double().numpy().T[..., None]
    outline = (np.array([-1, 1, 1, -1]) * w + 1j * np.array([-1, -1, 1, 1]) * h) / 2
    corners = cx + 1j * cy + outline * np.exp(1j * angle)
    return shapely.polygons(np.stack([corners.real, corners.imag], -1))


def shapely_iou(a, b):
    a, b = shapely_polygons(a), shapely_polygons(b)
    # Without a grid, GEOS itself errs on some pairs whose sides coincide.
    shared = shapely.area(shapely.intersection(a, b, grid_size=1e-9))
    return torch.from_numpy(shared / (shapely.area(a) + shapely.area(b) - shared))


def random_boxes(count, extent, sides=(10, 100), seed=0):
    unit = torch.rand(count, 5, generator=torch.Generator().manual_seed(seed))
    boxes = (unit - torch.tensor([0, 0, 0, 0, 0.5])) * torch.tensor([extent, extent, 1, 1, 7])
    boxes[:, 2:4] = sides[0] * (sides[1] / sides[0]) ** unit[:, 2:4]
    return boxes


def floats(low, high):
    return st.floats(low, high, width=32)


angles = floats(-7, 7) | st.sampled_from([0, math.pi / 4, math.pi / 2, -math.pi / 2, math.pi])
shapes = st.tuples(floats(0.125, 2000), floats(0.125, 2000), angles)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(floats(0, 20000), floats(0, 20000), floats(-1, 1), floats(-1, 1), shapes, shapes)
def test_any_pair_equals_shapely(x, y, dx, dy, first, second):
    a = torch.tensor([[x, y, *first]])
    b = torch.tensor([[x + dx * first[0], y + dy * first[1], *second]])
    assert abs(box_iou(a, b) - shapely_iou(a, b)) < 1e-4


def slid(boxes):
    step = boxes[:, 2:3] / 3 * torch.stack([boxes[:, 4].cos(), boxes[:, 4].sin()], 1)
    return torch.cat([boxes[:, :2] + step, boxes[:, 2:]], 1)


FAMILIES = {
    "identical": lambda a: a,
    "sides swapped, turned": lambda a: (
        a[:, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, math.pi / 2])
    ),
    "one side halved": lambda a: a * torch.tensor([1, 1, 1, 0.5, 1]),
    "jittered": lambda a: a + 1e-5 * random_boxes(len(a), 1, (1, 2), seed=1),
    "slid along the axis": slid,
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("extent", [100, 20000])
def test_families_that_other_libraries_get_wrong(family, extent):
    a = random_boxes(3000, extent, sides=(0.5, 2000))
    b = FAMILIES[family](a)
    expected = shapely_iou(a, b)
    assert (paired_iou(a, b) - expected).abs().max() < 1e-4
    assert (paired_iou(b, a) - expected).abs().max() < 1e-4


def test_the_matrix_misses_no_pair():
    a, b = random_boxes(900, 1000), random_boxes(700, 1000, seed=1)
    i, j = shapely.STRtree(shapely_polygons(b)).query(shapely_polygons(a))
    expected = torch.zeros(900, 700)
    expected[i, j] = shapely_iou(a[i], b[j]).float()
    torch.testing.assert_close(box_iou(a, b), expected, atol=1e-5, rtol=0)


def test_hull_iou_equals_torchvision():
    upright_iou = pytest.importorskip("torchvision.ops").box_iou
    a, b = random_boxes(900, 600), random_boxes(700, 600, seed=1)
    i, j, iou = hull_iou(a, b)
    dense = torch.zeros(900, 700).index_put_((i, j), iou, accumulate=True)
    torch.testing.assert_close(dense, upright_iou(to_xyxy(a), to_xyxy(b)))


def test_pairs_come_in_small_blocks_even_when_all_touch():
    hulls = torch.tensor([[0.0, 0, 1, 1]]).repeat(1500, 1)
    sizes = [len(i) for i, _ in touching_pairs(hulls, hulls)]
    assert sum(sizes) == 1500**2
    assert max(sizes) <= 2**18


def test_only_nearby_pairs_are_held():
    boxes = random_boxes(20000, 20000)
    assert 20000 <= len(sparse_iou(boxes, boxes).iou) < 60000


def test_a_nan_box_hides_no_other():
    boxes = random_boxes(1000, 1000)
    boxes[5] = math.nan
    assert (box_iou(boxes, boxes).diagonal() > 0.999).sum() == 999


def test_empty_and_flat_boxes():
    flat = torch.tensor([[5.0, 5, 10, 0, 0.3], [5, 5, 0, 0, 0]])
    assert box_iou(flat, flat).tolist() == [[0, 0], [0, 0]]
    assert box_iou(flat[:0], flat).shape == (0, 2)


def test_half_precision_and_integers_are_computed_in_float32():
    a, b = torch.tensor([[8, 8, 4, 2, 0]]), torch.tensor([[9, 8, 4, 2, 0]])
    with torch.autocast("cpu", torch.bfloat16):
        assert box_iou(a, b.bfloat16()).item() == pytest.approx(0.6, abs=1e-6)


def test_gradient_equals_finite_differences():
    a, b = (random_boxes(20, 30, seed=seed).double().requires_grad_() for seed in (0, 1))
    assert torch.autograd.gradcheck(paired_iou, (a, b))


def test_gradient_is_finite_where_sides_coincide():
    a = torch.tensor([[5.0, 5, 4, 2, 0], [5, 5, 4, 2, math.pi / 2]], requires_grad=True)
    paired_iou(a, a.detach()[[0, 0]]).sum().backward()
    assert a.grad.abs().max() < 10
