import math

import pytest
import torch

from rs_boxes import Objects, Targets, paired_iou, regularize, to_corners
from rs_heads import DenseHead

STRIDES = (8, 16)
BOXES = [(30, 34, 40, 9, 0.6), (90, 40, 20, 20, -0.7), (60, 100, 70, 30, -1.5), (110, 90, 6, 3, 0)]


def levels(requires_grad=False):
    return [torch.randn(1, 32, 128 // n, 128 // n, requires_grad=requires_grad) for n in STRIDES]


def targets(boxes, labels, ignore=False):
    objects = Objects.from_polygons(to_corners(torch.tensor(boxes)), torch.tensor(labels))
    objects.ignore.fill_(ignore)
    return Targets.of([objects], torch.device("cpu"))


@pytest.mark.parametrize("angle", [-math.pi / 2, -0.79, -0.1, 0, 0.78, 0.79, 1.57])
def test_values_that_are_written_out_by_hand_give_the_box(angle):
    code = [turn(times * angle) for times in (4, 2) for turn in (math.cos, math.sin)]
    values = torch.tensor([[0.5, -0.25, math.log(3), math.log(0.5), *code]])
    box = DenseHead(8, 1, STRIDES).decode(values, torch.tensor([[20.0, 12]]), torch.tensor([8.0]))
    assert paired_iou(box, torch.tensor([[24, 10, 48, 8, angle]])) > 0.999


def test_cells_are_listed_by_level_row_and_column():
    cells = DenseHead(8, 1, STRIDES).cells([torch.zeros(1, 8, 2, 3), torch.zeros(1, 8, 1, 2)])
    fine = [[x, y] for y in (4, 12) for x in (4, 12, 20)]
    assert cells.centres.tolist() == [*fine, [8, 8], [24, 8]]
    assert cells.strides.tolist() == [8] * 6 + [16] * 2


def test_it_learns_thin_square_large_and_tiny_boxes():
    torch.manual_seed(0)
    head, maps, truth = DenseHead(32, 4, STRIDES, layers=1), levels(), targets(BOXES, [0, 1, 2, 3])
    optimiser = torch.optim.Adam(head.parameters(), 0.01)
    for step in range(150):
        optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / 150)
        optimiser.zero_grad()
        sum(head.losses(maps, truth).values()).backward()
        optimiser.step()
    logits, values = head.predict(head.embed(head.convolve(maps))[0])
    best, (centres, strides, _) = logits.argmax(0), head.cells(maps)
    found = regularize(head.decode(values[best], centres[best], strides[best]))
    assert (paired_iou(found, truth.boxes) > 0.85).all()
    assert (logits.amax(0).sigmoid() > 0.6).all()


def test_an_ignored_box_is_neither_object_nor_background():
    head, maps = DenseHead(32, 1, STRIDES, layers=0), levels(requires_grad=True)
    losses = head.losses(maps, targets([(32.0, 64, 64, 128, 0)], [0], ignore=True))
    sum(losses.values()).backward()
    taught = maps[0].grad[0].abs().sum(0) > 0
    assert losses["box"] == 0
    assert not taught[:, :8].any()
    assert taught[:, 8:].all()
