import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torchvision.models.detection._utils import BoxCoder

from rs_boxes import from_xyxy, regularize, to_xyxy
from rs_heads import FocalLoss, UprightCoder


def test_the_upright_coder_is_torchvisions():
    torch.manual_seed(0)
    references, boxes = F.pad(torch.rand(2, 50, 4) * 60 + 5, (0, 1))
    ours, theirs = UprightCoder((0.1, 0.1, 0.2, 0.2)), BoxCoder((10, 10, 5, 5))
    wanted = theirs.encode_single(to_xyxy(boxes), to_xyxy(references))
    for form in (boxes, regularize(boxes)):
        assert_close(ours.encode(references, form), wanted, atol=1e-4, rtol=1e-4)
    offsets = torch.randn(50, 4) * 3
    decoded = from_xyxy(theirs.decode_single(offsets, to_xyxy(references)))
    assert_close(ours.decode(references, offsets), decoded)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_loss_is_equation_18(gamma):
    torch.manual_seed(0)
    logits, labels = torch.randn(20, 4), torch.randint(4, (20,))
    p = logits.softmax(1)[torch.arange(20), labels]
    assert_close(FocalLoss(gamma, 3)(logits, labels), -3 * ((1 - p) ** gamma * p.log()).sum())
    certain = torch.tensor([[200.0, 0], [0, 200]], requires_grad=True)
    FocalLoss(gamma)(certain, torch.tensor([0, 0])).backward()
    assert_close(certain.grad, torch.tensor([[0.0, 0], [-1, 1]]))
