import math

import pytest
import shapely
import torch

import rs_boxes
from rs_boxes import Detections


@pytest.fixture
def boxes():
    torch.manual_seed(0)
    return torch.rand(200, 5) * torch.tensor([500, 500, 80, 80, 12]) + torch.tensor(
        [0, 0, 2, 2, -6]
    )


def test_a_positive_angle_turns_clockwise_on_screen():
    corners = rs_boxes.to_corners(torch.tensor([10, 20, 4, 2, math.pi / 2]))
    torch.testing.assert_close(corners, torch.tensor([[11.0, 18], [11, 22], [9, 22], [9, 18]]))


def test_the_regular_form_is_the_same_rectangle(boxes):
    regular = rs_boxes.regularize(boxes)
    assert (regular[:, 2] >= regular[:, 3]).all()
    assert ((regular[:, 4] >= -math.pi / 2) & (regular[:, 4] < math.pi / 2)).all()
    assert rs_boxes.paired_iou(regular, boxes).min() > 0.9999


def test_wrapping_never_returns_the_open_end():
    below = torch.tensor(-math.pi / 2).nextafter(torch.tensor(-2.0))
    assert (
        rs_boxes.wrap_angle(torch.stack([below, torch.tensor(math.pi / 2)])) < math.pi / 2
    ).all()


def test_corners_round_trip_in_any_order(boxes):
    found = rs_boxes.from_corners(rs_boxes.to_corners(boxes)[:, [2, 0, 1, 3]])
    torch.testing.assert_close(found, rs_boxes.regularize(boxes), atol=2e-3, rtol=0)


@pytest.mark.parametrize("points", [4, 7])
def test_the_fitted_rectangle_is_shapelys(points):
    torch.manual_seed(0)
    polygons = torch.rand(200, points, 2, dtype=torch.float64) * 50 + 20000
    fitted = rs_boxes.from_corners(polygons)
    clouds = shapely.multipoints(polygons.numpy())
    least = shapely.area(shapely.oriented_envelope(shapely.multipoints(polygons.numpy() - 20000)))
    torch.testing.assert_close(fitted[:, 2] * fitted[:, 3], torch.from_numpy(least))
    outlines = shapely.polygons(rs_boxes.to_corners(fitted).numpy())
    assert shapely.covers(shapely.buffer(outlines, 1e-6), clouds).all()


def test_hulls_bound_the_corners(boxes):
    corners = rs_boxes.to_corners(boxes)
    hulls = torch.cat([corners.amin(1), corners.amax(1)], 1)
    torch.testing.assert_close(rs_boxes.to_xyxy(boxes), hulls, atol=1e-3, rtol=0)
    assert rs_boxes.from_xyxy(torch.tensor([0, 0, 2, 6])).tolist() == [1, 3, 2, 6, 0]


def test_torchvision_sees_the_same_corners(boxes):
    box_convert = pytest.importorskip("torchvision.ops").box_convert
    theirs = rs_boxes.to_torchvision(boxes)
    corners = box_convert(theirs, "cxcywhr", "xyxyxyxy").view(-1, 4, 2)
    torch.testing.assert_close(corners, rs_boxes.to_corners(boxes), atol=1e-3, rtol=0)
    assert rs_boxes.paired_iou(rs_boxes.from_torchvision(theirs), boxes).min() > 0.9999


def test_columns_follow_their_detections():
    boxes = torch.tensor([[5.0, 5, 4, 2, 0], [5, 5, 4, 2, 0.1], [50, 5, 4, 2, 0.2]])
    scores = torch.tensor([0.2, 0.5, 0.9])
    found = Detections(boxes, scores, torch.zeros(3).long(), {"doubt": torch.tensor([1, 2, 3])})
    merged = Detections.cat([found[:1], found[1:]]).nms(0.5).moved(10, 0, scale=2)
    assert merged.columns["doubt"].tolist() == [3, 2]
    torch.testing.assert_close(merged.boxes[0], torch.tensor([120, 10, 8, 4, 0.2]))
