import torch

from rs_boxes import Detections
from rs_engine.detection.inference.scene_search import across_scales


def seen(*lengths, score):
    boxes = torch.tensor([[3000.0 * n, 0, length, 20, 0] for n, length in enumerate(lengths)])
    return Detections(boxes, torch.full((len(boxes),), score), torch.zeros(len(boxes)).long())


def test_each_object_comes_once_from_the_scale_that_suits_its_length():
    lengths = 40, 300, 450, 900, 2500  # Scales part at 320 and 640 px.
    found = across_scales([seen(*lengths, score=s) for s in (0.5, 0.75, 1.0)], 256, 0.1)
    by_length = dict(zip(found.boxes[:, 2].tolist(), found.scores.tolist(), strict=True))
    assert by_length == {40: 0.5, 300: 0.75, 450: 0.75, 900: 1, 2500: 1}
    assert len(found) == len(lengths)


def test_one_scale_keeps_every_length():
    assert len(across_scales([seen(2, 2500, score=0.5)], 256, 0.1)) == 2
