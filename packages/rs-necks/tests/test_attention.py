import pytest
import torch

from rs_necks import AAMHA, FGFM, aamha
from rs_necks.aamha import attention


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    torch.manual_seed(0)
    q, keys = torch.zeros(1, 1, 501, 4), 201
    weights = attention(q, q[:, :, :keys], torch.eye(keys), torch.zeros(1, 1, 501, keys), share)
    assert (weights == 0).float().mean() == pytest.approx(share, abs=0.005)
    assert weights.unique().tolist() == pytest.approx([0, 1 / keys / (1 - share)], rel=1e-3)
    assert (weights == 0).flatten()[:-1].view(-1, 4).float().mean(0).std() < 0.01


def test_recomputed_chunks_drop_the_same_weights(monkeypatch):
    module, x = AAMHA(32, dropout=0.5), torch.randn(1, 32, 4, 4, requires_grad=True)
    gradients = []
    for kept in (2**30, 0):
        monkeypatch.setattr(aamha, "_KEPT_BYTES", kept)
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(module(x).pow(3).sum(), [x, module.orientation]))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("learning", [False, True])
def test_bfloat16_stays_close_to_float32(learning):
    torch.manual_seed(0)
    fgfm, attend = FGFM(64), AAMHA(64, dropout=0).train(learning)
    x = torch.randn(2, 64, 9, 12).contiguous(memory_format=torch.channels_last)
    results = []
    for dtype in (torch.float32, torch.bfloat16):
        with (
            torch.set_grad_enabled(learning),
            torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16),
        ):
            modulated, logits = fgfm(x.to(dtype))
            results.append(attend(modulated, logits.detach().sigmoid()).float())
    torch.testing.assert_close(*results, atol=0.06, rtol=0)
