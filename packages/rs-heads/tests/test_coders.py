import math

import pytest
import torch

from rs_boxes import from_xyxy, paired_iou, regularize, to_xyxy
from rs_heads import AnchorGrid, MidpointCoder, RotatedCoder


def random_boxes(seed):
    torch.manual_seed(seed)
    low, span = torch.tensor([0, 0, 8, 8, -2]), torch.tensor([300, 300, 150, 150, 4])
    return regularize(low + span * torch.rand(2000, 5))


def test_rotated_offsets_round_trip():
    coder, proposals, boxes = RotatedCoder(), random_boxes(0), random_boxes(1)
    offsets = coder.encode(proposals, boxes)
    torch.testing.assert_close(coder.decode(proposals, offsets), boxes, atol=1e-3, rtol=0)
    assert offsets[:, 4].abs().max() * 0.1 <= math.pi / 4 + 1e-6


@pytest.mark.parametrize("angle", [None, 0, -math.pi / 2, math.pi / 4, 1e-4, -1e-4, 2e-3, -2e-3])
def test_midpoint_offsets_round_trip(angle):
    coder, anchors, boxes = MidpointCoder(), from_xyxy(to_xyxy(random_boxes(0))), random_boxes(1)
    if angle is not None:
        boxes[:, 4] = angle
    assert paired_iou(coder.decode(anchors, coder.encode(anchors, boxes)), boxes).min() > 0.98


def test_midpoint_offsets_of_a_worked_example():
    # Corners (4, 0), (10, 8), (6, 11), (0, 3): a 10 × 5 box in a 10 × 11 hull.
    box = torch.tensor([[5, 5.5, 10, 5, math.atan2(8, 6)]])
    anchor = torch.tensor([[0.0, 0, 20, 11, 0]])
    expected = torch.tensor([[0.25, 0.5, math.log(0.5), 0, -0.1 / 0.5, 2.5 / 11 / 0.5]])
    torch.testing.assert_close(MidpointCoder().encode(anchor, box), expected)
    torch.testing.assert_close(MidpointCoder().decode(anchor, expected), box)


def test_rotated_offsets_lie_in_the_proposals_frame():
    proposal = torch.tensor([[0, 0, 10, 4, -math.pi / 2]])
    box = torch.tensor([[0, -5, 10, 4, -math.pi / 2]])
    torch.testing.assert_close(
        RotatedCoder().encode(proposal, box), torch.tensor([[5.0, 0, 0, 0, 0]])
    )


@pytest.mark.parametrize("coder", [MidpointCoder(), RotatedCoder()])
def test_wild_offsets_decode_to_finite_boxes(coder):
    assert coder.decode(random_boxes(0), torch.randn(2000, len(coder.stds)) * 1e3).isfinite().all()


def test_anchors_sit_on_the_grid_with_no_half_cell_shift():
    anchors = AnchorGrid([4], 8, (0.25, 1))([torch.zeros(1, 1, 2, 3)])
    assert anchors[:3].tolist() == [[0, 0, 64, 16, 0], [0, 0, 32, 32, 0], [4, 0, 64, 16, 0]]
    assert anchors[-1].tolist() == [8, 4, 32, 32, 0]
