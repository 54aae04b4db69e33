"""The shipped configs, trained by mmrotate's own tool."""

import re
from pathlib import Path

import pytest
import torch

import fgaa
from rs_bench.parity.agreement import agreement
from rs_bench.parity.detections import detect_in_mmrotate
from rs_bench.parity.training import TILE, train_in_mmrotate, write_tiles
from rs_bench.peer import Peer
from rs_detectors.mmrotate import read_checkpoint
from rs_imagery import read_dataset, write_demo_dataset

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
DETECTORS = [
    "oriented-rcnn",
    "rotated-faster-rcnn",
    "roi-transformer",
    "gliding-vertex",
    "rotated-retinanet",
]
# With the usual first weights, proposals score so near 0.5 that some tie in float32, and either
# side may then keep either one.
SPREAD_OBJECTNESS = {
    "model.rpn_head.init_cfg.type": "Normal",
    "model.rpn_head.init_cfg.layer": "Conv2d",
    "model.rpn_head.init_cfg.std": 0.01,
    "model.rpn_head.init_cfg.override.type": "Normal",
    "model.rpn_head.init_cfg.override.name": "rpn_cls",
    "model.rpn_head.init_cfg.override.std": 0.3,
}


@pytest.fixture
def peer(installed, monkeypatch):
    sources = [ROOT / f"packages/rs-{name}/src" for name in ("necks", "boxes", "bayes")]
    monkeypatch.setenv("PYTHONPATH", ":".join(map(str, sources)))
    return Peer.at(installed("1.x"))


@pytest.mark.parametrize("detector", DETECTORS)
def test_the_foreground_head_learns(detector, peer, tmp_path):
    write_demo_dataset(tmp_path / "demo", 4, 1)
    images = write_tiles(read_dataset(tmp_path / "demo").splits["train"], tmp_path / "tiles", 4)
    changes = {
        "model.backbone.init_cfg": None,
        "default_hooks.checkpoint.interval": 1,
        "default_hooks.logger.interval": 1,
        "test_dataloader.dataset.pipeline.1.scale": (TILE, TILE),
    }
    resize = 2 if detector == "gliding-vertex" else 3  # Its pipeline converts no boxes.
    changes[f"train_dataloader.dataset.pipeline.{resize}.scale"] = (TILE, TILE)
    if detector == "oriented-rcnn":
        changes |= SPREAD_OBJECTNESS
    config = ROOT / f"packages/rs-necks/configs/{detector}.py"
    work = train_in_mmrotate(peer, config, changes, tmp_path / "tiles", 15, 2)

    losses = re.findall(r"loss_foreground: ([\d.]+)", (tmp_path / "train.log").read_text())
    assert len(losses) == 2
    assert all(float(loss) > 0.1 for loss in losses)
    # The recipe has no weight decay, so only a gradient moves a weight.
    before, after = (read_checkpoint(work / f"iter_{n}.pth").weights for n in (1, 2))
    heads = [name for name in after if re.match(r"neck\.fgaa\.fgfm\.\d+\.head\.", name)]
    assert len(heads) == 12
    assert not any(torch.equal(before[name], after[name]) for name in heads)

    if detector == "oriented-rcnn":  # This detector can also be imported.
        checkpoint = work / "iter_2.pth"
        theirs = detect_in_mmrotate(peer, work, checkpoint, images[:1])
        fgaa.import_checkpoint(checkpoint, tmp_path / "model")
        ours = fgaa.load(tmp_path / "model", "cpu", "float32").predict(images[0], threshold=0)
        result = agreement(theirs, [ours])
        assert result.theirs >= 100
        assert result.share >= 0.99
