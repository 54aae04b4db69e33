import pytest
import timm
import torch
from torch.testing import assert_close

from rs_backbones import TimmClassifier, WeightsUnavailableError


@pytest.mark.parametrize(
    "name",
    ["mrenet_tiny", "test_resnet", "test_vit", "mobilenetv3_small_050", "shufflenet_v2_x2_0"],
)
def test_any_family_takes_the_size_asked_for(name):
    classifier = TimmClassifier(name, classes=3, size=96, pretrained=False)
    assert classifier(torch.zeros(2, 3, 96, 96, dtype=torch.uint8)).shape == (2, 3)
    assert classifier.head.in_features >= 32


def test_a_weights_file_gives_timms_own_features(tmp_path):
    original = timm.create_model("test_resnet").eval()
    torch.save(original.state_dict(), file := tmp_path / "weights.pth")
    classifier = TimmClassifier("test_resnet", 2, 64, str(file)).eval()
    classifier.head = torch.nn.Identity()
    images, config = torch.rand(1, 3, 64, 64), original.pretrained_cfg
    mean, std = (torch.tensor(config[name])[:, None, None] for name in ("mean", "std"))
    assert_close(original.fc(classifier(images * 255)), original((images - mean) / std))
    with pytest.raises(WeightsUnavailableError):
        TimmClassifier("mrenet_tiny", 2, 64, str(file))
