import numpy as np
import shapely
import torch

from rs_boxes import box_mask, box_masks, to_corners


def test_cells_inside_are_shapelys():
    torch.manual_seed(0)
    boxes = torch.rand(60, 5) * torch.tensor([420, 300, 40, 20, 6]) + torch.tensor(
        [-9, -9, 8, 8, 0]
    )
    x, y = np.meshgrid(np.arange(100) * 4 + 2, np.arange(70) * 4 + 2)
    covered = shapely.union_all(shapely.polygons(to_corners(boxes.double()).numpy()))
    assert np.array_equal(box_mask(boxes, 70, 100, stride=4), shapely.contains_xy(covered, x, y))


def test_an_object_smaller_than_a_cell_marks_the_cell_of_its_centre():
    boxes = torch.tensor([[33.0, 17, 1, 1, 0], [-3, 5, 1, 1, 0], [70, 5, 1, 1, 0]])
    assert box_mask(boxes, 4, 4, stride=16).nonzero().tolist() == [[1, 2]]


def test_a_batch_on_several_grids_is_each_image_on_each():
    torch.manual_seed(0)
    boxes = [torch.rand(count, 5) * torch.tensor([70, 50, 20, 9, 3]) for count in (4, 0, 9)]
    grids = (12, 16, 4), (3, 4, 16)
    for masks, grid in zip(box_masks(boxes, grids), grids, strict=True):
        assert torch.equal(masks, torch.stack([box_mask(rows, *grid) for rows in boxes]))
        assert masks.any((1, 2)).tolist() == [True, False, True]


def test_no_boxes():
    assert not box_mask(torch.zeros(0, 5), 3, 4).any()
