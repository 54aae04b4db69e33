import inspect
import re

import pytest
import torch

from rs_necks import BFPN, FGAAFPN, FPN

RESNET50 = (256, 512, 1024, 2048)
WIDTHS = (8, 16, 24, 32)
LOW, HIGH, ALL = (4, 8, 16), (16, 32, 64), (4, 8, 16, 32, 64)


@pytest.fixture
def features():
    torch.manual_seed(0)
    sizes = [(25, 18), (13, 9), (7, 5), (4, 3)]
    return [
        torch.randn(2, c, *size, requires_grad=True) for c, size in zip(WIDTHS, sizes, strict=True)
    ]


@pytest.mark.parametrize(
    ("fgfm", "aamha", "as_the_paper_counts", "everything"),
    [
        ((), (), 3_344_384, 3_344_384),
        (LOW, (), 3_788_675, 5_764_748),
        (HIGH, (), 3_788_675, 5_764_748),
        (ALL, (), 4_084_869, 7_378_324),
        ((), HIGH, 3_608_072, 3_608_072),
        (LOW, HIGH, 4_052_363, 6_028_436),
    ],
)
def test_parameter_counts(fgfm, aamha, as_the_paper_counts, everything):
    with torch.device("meta"):
        neck = FGAAFPN(RESNET50, fgfm_strides=fgfm, aamha_strides=aamha)
    sizes = {name: parameter.numel() for name, parameter in neck.named_parameters()}
    left_out = sum(n for name, n in sizes.items() if "generator" in name or "calibration" in name)
    assert sum(sizes.values()) == everything
    assert everything - left_out == as_the_paper_counts


def test_with_both_modules_off_it_is_torchvisions_fpn(features):
    fpn = pytest.importorskip("torchvision.ops.feature_pyramid_network")
    ours = FGAAFPN(WIDTHS, 32, fgfm_strides=(), aamha_strides=())
    theirs = fpn.FeaturePyramidNetwork(list(WIDTHS), 32, fpn.LastLevelMaxPool())
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    pyramid = ours(features)
    torch.testing.assert_close(pyramid.levels, list(theirs(dict(enumerate(features))).values()))
    assert ours.losses(pyramid, []) == {}


def test_the_modules_sit_where_the_paper_puts_them(features):
    neck = FGAAFPN(WIDTHS, 32).eval()
    laterals, logits = neck.project(features), {}
    for n, stride in enumerate(LOW):
        laterals[n], logits[stride] = neck.fgfm[str(stride)](laterals[n])
    p3, p4, p5, p6, p7 = neck.fuse(laterals, features[-1])
    expected = [p3, p4, neck.aamha(p5, logits[16].sigmoid()), neck.aamha(p6), neck.aamha(p7)]
    torch.testing.assert_close(tuple(neck(features)), (expected, logits))


@pytest.mark.parametrize("fgfm", [(), LOW, HIGH, ALL])
@pytest.mark.parametrize("aamha", [(), LOW, HIGH, ALL])
def test_every_placement_trains_every_parameter(features, fgfm, aamha):
    neck = FGAAFPN(WIDTHS, 32, fgfm_strides=fgfm, aamha_strides=aamha)
    pyramid = neck(features)
    losses = neck.losses(pyramid, [torch.tensor([[30.0, 40, 30, 12, 0.5]])] * 2)
    (sum(level.square().mean() for level in pyramid.levels) + sum(losses.values())).backward()
    assert tuple(pyramid.foreground) == fgfm
    assert all(parameter.grad is not None for parameter in neck.parameters())


def test_the_foreground_loss_trains_only_the_foreground_heads(features):
    neck = FGAAFPN(WIDTHS, 32)
    boxes = [torch.tensor([[30.0, 40, 30, 12, 0.5]])] * 2
    neck.losses(neck(features), boxes)["foreground"].backward()
    assert all((p.grad is not None) == (".head." in name) for name, p in neck.named_parameters())
    assert all(feature.grad is None for feature in features)


def test_retinanets_levels(features):
    neck = FPN(WIDTHS[1:], 32, in_strides=(8, 16, 32), extra_levels=2, extra_by="conv")
    assert neck.strides == (8, 16, 32, 64, 128)
    assert [level.shape[2] for level in neck(features[1:]).levels] == [13, 7, 4, 2, 1]


def test_a_module_on_a_missing_level_is_refused():
    with pytest.raises(ValueError, match="stride 4"):
        FGAAFPN(WIDTHS[1:], in_strides=(8, 16, 32), fgfm_strides=(4, 8))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("skipped", "extra", "fgfm", "aamha"),
    [
        (0, 0, LOW, (16, 32)),
        (0, 2, LOW, HIGH),
        (1, 1, (8, 16), HIGH),
        (2, 1, (16,), HIGH),
        (3, 1, (32,), (32, 64)),
    ],
)
def test_the_defaults_fit_any_usual_pyramid(features, named, skipped, extra, fgfm, aamha):
    strides = (4, 8, 16, 32, 64, 128)[skipped : 4 + extra]
    shape = WIDTHS[skipped:], 32, strides[: 4 - skipped] if named else None, extra
    for kind in (FPN, BFPN, FGAAFPN):
        pyramid = (neck := kind(*shape))(features[skipped:])
        assert (neck.strides, len(pyramid.levels)) == (strides, len(strides))
    assert (tuple(pyramid.foreground), neck.aamha_strides) == (fgfm, aamha)


def test_the_subclass_in_the_docstring_gives_a_level_for_each_stride(features):
    (example,) = re.findall(r"```python\n(.*?)```", inspect.getdoc(FPN), re.DOTALL)
    exec(example, names := {})
    neck = names["GatedFPN"](WIDTHS, (4, 8, 16, 32))
    sizes = [(25, 18), (13, 9), (7, 5), (4, 3), (2, 2)]
    assert [level.shape for level in neck(features).levels] == [(2, 64, *size) for size in sizes]
    assert neck.strides == ALL
