import pytest
import torch

from rs_backbones import TimmPyramid, add_bands


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "mrenet_tiny"])
def test_more_bands_change_nothing_at_first_but_can_learn(name):
    backbone, images = TimmPyramid(name, pretrained=False).eval(), torch.randn(1, 5, 64, 64)
    before = backbone(images[:, :3])
    add_bands(backbone, 5)
    after = backbone(images)
    torch.testing.assert_close(after, before)
    after[-1].square().sum().backward()
    gains = [p.grad for name, p in backbone.named_parameters() if name.endswith("of_others_gain")]
    assert any(gain is not None and gain.all() for gain in gains)
