import pytest
import torch
from torch import nn

from rs_necks import BFPN, FGAAFPN, FPN
from rs_necks.tiles import in_tiles

WIDTHS, STRIDES = (8, 12, 16, 20), (4, 8, 16, 32)
FORM = {"residual": True, "before_fusion": True, "tile": 128}


def features(side):
    return [torch.randn(2, c, side // s, side // s) for c, s in zip(WIDTHS, STRIDES, strict=True)]


def made(kind, **options):
    torch.manual_seed(0)
    plain = {"conv": nn.Conv2d, "linear": nn.Linear} if kind is BFPN else {}
    return kind(WIDTHS, 16, **options, **plain).eval()


def disturbed(neck):
    for parameter in neck.parameters():
        parameter.data += torch.randn_like(parameter) * 0.05
    return neck


@pytest.mark.parametrize("kind", [FGAAFPN, BFPN])
@pytest.mark.parametrize("before_fusion", [False, True])
def test_a_new_neck_computes_the_plain_fpn(kind, before_fusion):
    neck, fpn = made(kind, **FORM | {"before_fusion": before_fusion}), FPN(WIDTHS, 16)
    weights = {name.replace(".lateral.", "."): value for name, value in neck.state_dict().items()}
    assert not fpn.load_state_dict(weights, strict=False).missing_keys
    maps = features(160)
    torch.testing.assert_close(neck(maps).levels, fpn(maps).levels)


@pytest.mark.parametrize("kind", [FGAAFPN, BFPN])
def test_every_weight_learns_although_the_modules_start_at_zero(kind):
    neck, maps = made(kind, **FORM), features(160)
    optimiser = torch.optim.SGD(neck.parameters(), 0.05)
    for _ in range(2):
        optimiser.zero_grad()
        pyramid = neck(maps)
        losses = neck.losses(pyramid, [torch.tensor([[60.0, 60, 50, 30, 0.3]])] * 2)
        sum([*(level.square().mean() for level in pyramid.levels), *losses.values()]).backward()
        optimiser.step()
    assert [name for name, p in neck.named_parameters() if not p.grad.any()] == []


@pytest.mark.parametrize("kind", [FGAAFPN, BFPN])
def test_a_window_gives_the_same_inside_a_larger_one_only_with_tiles(kind):
    def difference(**options):
        neck, large = disturbed(made(kind, **options)), features(1152)
        large = [level + torch.linspace(0, 3, level.shape[3]) for level in large]
        small = [x[..., : 256 // s, : 256 // s] for x, s in zip(large, STRIDES, strict=True)]
        a, b = (neck(maps).levels[2][..., :7, :7] for maps in (small, large))
        return (a - b).norm() / a.norm()

    assert difference(**FORM) < 1e-5
    assert difference() > 0.01


def test_attention_reaches_the_finest_level_only_before_fusion():
    for before_fusion in (False, True):
        neck = made(FGAAFPN, residual=True, before_fusion=before_fusion)
        before = neck(maps := features(96)).levels[0]
        disturbed(neck.aamha)
        assert torch.equal(neck(maps).levels[0], before) != before_fusion


@pytest.mark.parametrize("guide_features", [False, True])
def test_the_foreground_loss_reaches_the_features_only_if_it_guides_them(guide_features):
    neck = made(FGAAFPN, guide_features=guide_features)
    boxes = [torch.tensor([[30.0, 30, 30, 20, 0]])] * 2
    neck.losses(neck(features(64)), boxes)["foreground"].backward()
    assert (neck.lateral[0].weight.grad is not None) == guide_features


@pytest.mark.parametrize("size", [(8, 12), (9, 3), (5, 11), (4, 4)])
def test_tiles_agree_with_a_loop(size):
    def module(x, y):
        return x * y - x.mean((2, 3), keepdim=True)

    torch.manual_seed(0)
    x, y = torch.randn(2, 3, *size), torch.randn(2, 1, *size)
    result = in_tiles(module, 4, x, y)
    for row in range(size[0]):
        for column in range(size[1]):
            cells = zip((row, column), size, strict=True)
            top, left = (max(min(n // 4 * 4, length - 4), 0) for n, length in cells)
            tile = module(*(part[..., top : top + 4, left : left + 4] for part in (x, y)))
            torch.testing.assert_close(
                result[..., row, column], tile[..., row - top, column - left]
            )
