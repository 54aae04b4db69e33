import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from rs_bayes import BayesLayer, sampling
from rs_necks import BDLAM, BFPN, FPN, MLFFM, Involution

WIDTHS = (8, 16, 20, 32)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def maps(batch=1):
    sizes = (21, 13), (11, 7), (6, 4), (3, 2)
    return [torch.randn(batch, c, *size) for c, size in zip(WIDTHS, sizes, strict=True)]


@pytest.mark.parametrize(("size", "out_channels"), [(1, None), (3, None), (5, 48)])
def test_involution_equals_a_naive_loop(size, out_channels):
    layer, x = Involution(32, size, out_channels).eval(), torch.randn(2, 4, 3, 32)
    projected = layer.project(x)
    wanted = torch.zeros_like(projected)
    for b, i, j in itertools.product(range(2), range(4), range(3)):
        kernel = layer.generate(projected[b, i, j]).view(size, size, -1)
        for u, v in itertools.product(range(size), repeat=2):
            y, z = i + u - size // 2, j + v - size // 2
            if 0 <= y < 4 and 0 <= z < 3:
                wanted[b, i, j] += (
                    kernel[u, v].repeat_interleave((out_channels or 32) // 4) * projected[b, y, z]
                )
    assert_close(layer(x), wanted)


@pytest.mark.parametrize(("height", "width"), [(5, 7), (4, 6)])
def test_bdlam_is_equations_16_and_17_with_the_dft_written_out(height, width):
    bdlam, x = BDLAM(16).double().eval(), torch.randn(1, 16, height, width).double()
    block, pixels = bdlam.overall, x[0].permute(1, 2, 0)

    def on_strip(layer, strip):
        return layer(strip[None, :, None])[0, :, 0]

    def z(strip, mix):
        n = len(strip)
        k, t = torch.arange(n // 2 + 1).double()[:, None], torch.arange(n).double()
        cos, sin = (f(2 * math.pi * k * t / n) / n**0.5 for f in (torch.cos, torch.sin))
        strip = block.norm(strip)
        real, imaginary = on_strip(mix, torch.cat([cos @ strip, -sin @ strip], 1)).chunk(2, 1)
        mirrored = 2 - (2 * k % n == 0).double()  # The half spectrum holds most terms once.
        return cos.T @ (mirrored * real) - sin.T @ (mirrored * imaginary)

    z_h, z_w = z(pixels.mean(1), block.spectrum_h), z(pixels.mean(0), block.spectrum_w)
    s_h = on_strip(block.gate_h, on_strip(block.join, z_h)).sigmoid()
    s_w = on_strip(block.gate_w, on_strip(block.join, z_w)).sigmoid()
    s_2 = (s_h + z_h)[:, None] * (s_w + z_w)
    assert_close(bdlam(x)[0].permute(1, 2, 0), pixels * (bdlam.nearby(pixels[None])[0] + s_2))


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (7, 13), (8, 5)])
def test_bdlam_trains_on_one_image_of_any_size(size, bfloat16):
    bdlam, x = BDLAM(24), torch.randn(1, 24, *size)
    with torch.autocast("cpu", torch.bfloat16, bfloat16):
        y = bdlam(x)
    y.square().mean().backward()
    assert y.shape == x.shape
    assert all(parameter.grad.isfinite().all() for parameter in bdlam.parameters())


def test_a_larger_map_of_the_same_content_gets_the_same_global_gate():
    block, x = BDLAM(16).overall.eval(), torch.randn(1, 6, 5, 16)
    assert_close(block(x.tile(1, 3, 2, 1)), block(x).tile(1, 3, 2, 1), atol=5e-3, rtol=0)


def test_mlffm_convolves_each_third_with_its_own_kernel():
    mlffm, x = MLFFM(10, 8).eval(), torch.randn(1, 10, 6, 5)
    thirds = x[:, :4], x[:, 4:7], x[:, 7:]
    wanted = [
        F.conv2d(third, branch.mu_kernel, branch.mu_bias, padding="same")
        for third, branch in zip(thirds, mlffm.branches, strict=True)
    ]
    assert [branch.kernel_size[0] for branch in mlffm.branches] == [1, 3, 5]
    assert_close(mlffm(x), torch.cat(wanted, 1))
    assert mlffm(x).shape == (1, 8, 6, 5)


def test_with_both_modules_off_the_posterior_mean_is_the_plain_fpn():
    neck, plain, features = BFPN(WIDTHS, 16, mlffm=False, bdlam=False), FPN(WIDTHS, 16), maps()
    means = {name: value for name, value in neck.state_dict().items() if ".mu_" in name}
    plain.load_state_dict(
        {name.replace("mu_kernel", "weight").replace("mu_", ""): v for name, v in means.items()}
    )
    assert_close(neck.eval()(features).levels, plain(features).levels)


@pytest.mark.parametrize(("mlffm", "bdlam"), list(itertools.product([False, True], repeat=2)))
def test_each_switch_acts_alone_and_every_weight_is_bayesian_and_learns(mlffm, bdlam):
    neck, features = BFPN(WIDTHS, 16, mlffm=mlffm, bdlam=bdlam), maps(2)
    kinds = {type(module) for module in neck.modules()}
    assert (MLFFM in kinds, BDLAM in kinds) == (mlffm, bdlam)
    owners = [module for module in neck.modules() if list(module.parameters(recurse=False))]
    assert all(isinstance(module, BayesLayer | torch.nn.LayerNorm) for module in owners)
    with sampling(neck):
        levels, alone = neck(features).levels, neck([f[1:] for f in features]).levels
    assert [level.shape[1:] for level in levels[::4]] == [(16, 21, 13), (16, 2, 1)]
    assert_close([level[1:] for level in levels], alone, atol=1e-4, rtol=1e-4)
    sum(level.square().mean() for level in levels).backward()
    assert all(parameter.grad.any() for parameter in neck.parameters())
