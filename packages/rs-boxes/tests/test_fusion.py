import math

import torch

from rs_boxes import Objects, Overlaps, fuse, paired_iou


def votes(*rows):
    return Overlaps(*map(torch.tensor, zip(*rows, strict=True)))


def test_a_leader_moves_to_the_weighted_mean_and_one_without_votes_stays():
    leaders = torch.tensor([[10.0, 10, 20, 8, 0.1], [90, 90, 9, 4, 1]])
    voters = torch.tensor([[10.0, 10, 20, 8, 0.1], [14, 6, 24, 12, 0.5]])
    fused = fuse(leaders, voters, votes((0, 0, 3.0), (0, 1, 1.0)))
    torch.testing.assert_close(fused, torch.tensor([[11, 9, 21, 9, 0.2], [90, 90, 9, 4, 1]]))


def test_angles_on_both_sides_of_the_jump_fuse_to_a_vertical_box():
    boxes = torch.tensor([[0, 0, 30, 6, math.pi / 2 - 0.1], [0, 0, 30, 6, -math.pi / 2 + 0.1]])
    fused = fuse(boxes[:1], boxes, votes((0, 0, 1.0), (0, 1, 1.0)))
    assert paired_iou(fused, torch.tensor([[0.0, 0, 6, 30, 0]])) > 0.999


def test_tall_upright_boxes_keep_the_angle_0():
    boxes = torch.tensor([[0.0, 0, 4, 30, 0], [0, 0, 6, 32, 0]])
    fused = fuse(boxes[:1], boxes, votes((0, 0, 1.0), (0, 1, 1.0)), upright=True)
    assert fused.tolist() == [[0, 0, 5, 31, 0]]


def test_objects_with_different_numbers_of_points_can_be_joined():
    square = torch.tensor([[[0.0, 0], [4, 0], [4, 4], [0, 4]]])
    pentagon = torch.cat([square, torch.tensor([[[-1.0, 2]]])], 1)
    joined = Objects.cat([Objects.from_polygons(p, torch.tensor([1])) for p in (square, pentagon)])
    assert joined.polygons[:, 4].tolist() == [[0, 4], [-1, 2]]
