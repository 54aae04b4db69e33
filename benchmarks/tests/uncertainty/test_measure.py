import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import entropy

from rs_bench.uncertainty.intervals import interval
from rs_bench.uncertainty.probe import Probe

TINY = [
    f"--set={assignment}"
    for assignment in (
        "data.window=128",
        "model.backbone.name=test_resnet",
        "model.backbone.pretrained=false",
        "model.neck.channels=32",
        "model.rpn.proposals=30",
        "model.rpn.max_proposals=30",
    )
]


@pytest.fixture
def data(tmp_path):
    """Classes a and b have images of their own, and c and d share theirs."""
    random = np.random.default_rng(0)
    for split, count in (("train", 12), ("val", 6)):
        for folder in ("images", "labelTxt"):
            (tmp_path / "data" / split / folder).mkdir(parents=True)
        for n in range(count):
            pixels = random.integers(0, 255, (96, 96, 3), np.uint8)
            Image.fromarray(pixels).save(tmp_path / f"data/{split}/images/{n}.png")
            names = ["a", "b", "cd"][n % 3]
            lines = [
                f"10 {y} 40 {y} 40 {y + 15} 10 {y + 15} {c}"
                for y, c in zip((9, 50), names, strict=False)
            ]
            (tmp_path / f"data/{split}/labelTxt/{n}.txt").write_text("\n".join(lines))
    return tmp_path / "data"


def test_three_models_are_trained_on_their_parts_and_measured(bench, data, tmp_path):
    printed = bench("uncertainty", data, "--steps=1", "--draws=2", "--json", *TINY)
    for images in (12, 4, 3):
        assert f"Training on {images} images" in printed.err
    assert "Objects to learn: c 4, d 4." in printed.err
    results = json.loads(printed.out)
    assert results["conditions"]["left_out"] == ["a", "b"]
    head, neck = results["left_out"].values()
    assert (head["objects"], head["unknown"]) == (8, 4)
    assert head["auroc"]["entropy"] == neck["auroc"]["entropy"]
    assert results["degraded"]["blur of σ 4 px"]["aleatoric"]["value"] != 1
    assert results["promises"]["radius"] is None
    assert "| epistemic |" in (tmp_path / "out/uncertainty.md").read_text()


@pytest.mark.parametrize(("names", "cause"), [("x", "no class 'x'"), ("a,b,c", "two classes")])
def test_bad_classes_are_refused_before_training(bench, data, names, cause):
    printed = bench("uncertainty", data, "--steps=1", f"--leave-out={names}", *TINY, status=2)
    assert cause in printed.err
    assert "Training" not in printed.err


def test_the_signals_are_their_definitions():
    logits, drawn = torch.tensor([[1.0, 2, 4]]), torch.tensor([[[1.0, 2, 4]], [[0, 3, 3]]])
    signals = Probe(np.zeros(1), np.zeros(1), logits, drawn).signals()
    mean, likeliest = logits[0].softmax(0).numpy(), drawn.softmax(2)[:, 0, 1].numpy()
    expected = 1 - mean[1], entropy(mean), (likeliest * (1 - likeliest)).mean(), likeliest.var()
    every = drawn.softmax(2)[:, 0].numpy()
    expected += np.cov(every.T, bias=True).trace(), entropy(every.mean(0)) - entropy(every.T).mean()
    assert np.concatenate(list(signals.values())) == pytest.approx(expected, rel=1e-5)


def test_images_are_resampled_whole():
    values, images = np.repeat(np.random.default_rng(0).normal(size=50), 40), np.arange(2000) // 40
    figure = interval(images, lambda weights: np.average(values, weights=weights))
    assert figure["high"] - figure["low"] == pytest.approx(3.92 * values.std() / 50**0.5, rel=0.1)
