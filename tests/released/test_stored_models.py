"""What the released commit stored opens today, and predicts what it predicted then."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.testing import assert_close

from .common import (
    APPS,
    DETECTORS,
    EXACT,
    LAYERS,
    MEASURES,
    UNCHANGED,
    UNFINISHED,
    backbone_maps,
)

pytestmark = pytest.mark.slow

CALIBRATED = {"probability", "radius_px"}
UNCERTAIN = {
    "epistemic",
    "aleatoric",
    "centre_std_px",
    "width_std_px",
    "height_std_px",
    "angle_std",
}
# A column that is not named may differ by a thousandth of its value.
TOLERANCES = {"boxes": {"atol": 2e-3, "rtol": 0}, "scores": {"atol": 2e-5, "rtol": 0}}
RELATIVE = {"atol": 1e-9, "rtol": 1e-3}


@pytest.fixture(autouse=True)
def expected(made, monkeypatch):
    """What the released code measured. Tests run in its folder, and write elsewhere."""
    monkeypatch.chdir(made)
    return torch.load("expected.pt")


def test_each_side_imports_its_own_sources(unpacked):
    sources = json.loads(Path("sources.json").read_text())
    packages = {folder.name for folder in unpacked.glob("**/src/*")}
    ours = {name: Path(file) for name, file in sources.items() if name.split(".")[0] in packages}
    assert ours.keys() >= packages - {"rs_bench"} > {"fgaa", "bayes_rcnn", "rs_engine"}
    assert all(file.is_relative_to(unpacked) for file in ours.values())
    assert not any(Path(app.__file__).is_relative_to(unpacked) for app in APPS.values())


@pytest.mark.parametrize("program", ["fgaa", "bayes-rcnn", "rs-bench"])
def test_the_released_commands_start(released, program):
    assert "Usage" in released(program, "--help")


def in_order_of(old, new):
    """`new` with each row where its twin is in `old`, as near-equal scores may swap."""

    def keys(table):
        return torch.column_stack([table["boxes"], table["scores"], 1e4 * table["labels"]]).double()

    _, order = linear_sum_assignment(torch.cdist(keys(old), keys(new), p=1))
    return {name: column[order] for name, column in new.items()}


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_finds_what_it_found(name, expected):
    then, now = expected[name], MEASURES[name]()
    assert now["classes"] == then["classes"]
    for image, old in then["tables"].items():
        new = now["tables"][image]
        assert len(new["scores"]) == len(old["scores"]) >= 5, image
        assert "calibrated" not in name or old.keys() >= CALIBRATED
        assert name.startswith("fgaa") or old.keys() >= UNCERTAIN
        new = in_order_of(old, new)
        for column, values in old.items():
            close = TOLERANCES.get(column, RELATIVE) if values.is_floating_point() else {}
            assert_close({column: new[column]}, {column: values}, **close)


@pytest.mark.parametrize("app", APPS)
def test_a_calibration_keeps_and_counts_what_it_did(app, expected):
    then, now = expected[f"{app} decisions"], MEASURES[f"{app} decisions"]()
    assert min(then["kept"], then["kept for a recall"]) > 0
    assert_close(now, then, atol=0.011, rtol=0)  # Expected counts have two decimals.


def test_superres_enlarges_as_it_did(expected):
    (pixels, spread), (old_pixels, old_spread) = MEASURES["superres"](), expected["superres"]
    assert_close(pixels, old_pixels, atol=1, rtol=0)
    assert (pixels != old_pixels).float().mean() < 1e-3  # A few may round the other way.
    assert old_spread.mean() > 1e-3
    assert_close(spread, old_spread, atol=5e-5, rtol=1e-3)


def test_backgrounds_get_the_shares_that_they_got(expected):
    one, other = expected["background"]
    assert abs(one["sea"] - other["sea"]) > 0.01
    assert_close(MEASURES["background"](), expected["background"], atol=1e-5, rtol=0)


def test_a_run_from_a_distilled_backbone_has_the_same_maps(today, expected, tmp_path):
    options = *UNCHANGED, *LAYERS, "--set=model.backbone.normalise=false"
    today("bayes-rcnn", "train", "few", "--init=backbone", "--out", tmp_path, *options)
    assert all(level.std() > 0.01 for level in expected["backbone"])
    assert_close(backbone_maps(tmp_path), expected["backbone"], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_run_is_resumed_to_its_end(today, name, tmp_path):
    """Today's code may draw other random numbers, so the last weights are not compared."""
    run = shutil.copytree(f"unfinished/{name}", tmp_path / "run")
    assert "after step 3" in today(*UNFINISHED[name][0].split(), "--out", run, "--resume").err
    training = json.loads((run / "metrics.json").read_text())["training"]
    assert (training["steps"], training["skipped"]) == (6, 0)
    assert len((run / "metrics.csv").read_text().splitlines()) == 1 + 6
    assert [file.name for file in run.glob("*.safetensors")] == ["model.safetensors"]


@pytest.mark.parametrize("app", APPS)
def test_an_unfinished_run_starts_another(today, app, tmp_path):
    start = f"unfinished/{app}-small/checkpoint.safetensors"
    options = *UNCHANGED, "--set=model.head.quality_weight=0"  # which would add a layer
    today(app, "train", "few", "--init", start, "--out", tmp_path, *options)
    now, then = (APPS[app].load(run, **EXACT) for run in (tmp_path, f"{app}/from-checkpoint"))
    assert_close(now.network.state_dict(), then.network.state_dict(), atol=1e-8, rtol=0)
