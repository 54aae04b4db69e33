import json
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from rs_bench.accuracy import comparison
from rs_bench.accuracy.comparison import verdict
from rs_bench.accuracy.study import Study
from rs_bench.accuracy.tables import choose_tables
from rs_bench.apps import APPS
from rs_engine.detection.training.request import make_request
from rs_engine.training.history import History
from rs_eval import Estimate, Ranking
from rs_eval.matching import Outcome
from rs_imagery import write_demo_dataset

TABLES = ["fgaa-3,fgaa-4,fgaa-5", "bayes-2,bayes-3,bayes-4,bayes-5,bayes-neck"]
TINY = [
    "--steps=1",
    "--rows=fpn,full",
    *(
        f"--set={assignment}"
        for assignment in (
            "data.window=128",
            "data.scale=0.25",
            "model.backbone.name=test_resnet",
            "model.backbone.pretrained=false",
            "model.neck.channels=32",
            "model.rpn.proposals=30",
            "model.rpn.max_proposals=30",
        )
    ),
]


@pytest.mark.parametrize("preset", ["small", "paper"])
def test_rows_differ_within_a_table_and_agree_between_tables(preset):
    by_name, sizes = {}, []
    for table in choose_tables(TABLES, [], preset):
        by_row = [
            make_request(APPS[table.app], preset, [(r.changes, "row")]).settings for r in table.rows
        ]
        sizes.append(len({settings.model_dump_json() for settings in by_row}))
        for row, settings in zip(table.rows, by_row, strict=True):
            assert by_name.setdefault((table.app, row.name), settings) == settings
    assert sizes == [4, 6, 4, 8, 8, 3, 7, 4]


def test_a_study_follows_the_papers_protocol_resumes_and_finds_regressions(bench, tmp_path):
    data, out = tmp_path / "<b>[x]", tmp_path / "out"
    write_demo_dataset(data, train=0, val=2, seed=1)
    shutil.move(data / "val", data / "test")
    write_demo_dataset(data, train=2, val=1)
    command = ["accuracy", data, *TINY]
    first = bench(*command, "--seeds=1")
    assert first.err.count("Training on 3 images, and scoring on 2.") == 2
    assert "one seed cannot tell" in first.out
    assert r"# Accuracy on \<b\>\[x\]" in (out / "accuracy.md").read_text(encoding="utf-8")

    (out / "fgaa/full/seed-0/model.safetensors").unlink()  # as if stopped there
    (out / "fgaa/fpn/seed-0/metrics.json").unlink()  # which is no reason to train again
    second = bench(*command, "--seeds=1", "--json")
    assert [line for line in second.err.splitlines() if line.startswith("Training fgaa")] == [
        "Training fgaa, row full, seed 0."
    ]
    report = json.loads(second.out)
    assert [row["row"] for row in report["tables"][0]["rows"]] == ["fpn", "full"]
    assert "Scoring 2 images of the split 'test'" in second.err

    baseline = tmp_path / "baseline.json"
    command += ["--seeds=1", "--baseline", baseline]
    for guarded, status, words in [
        (report["guarded"], 0, "Report"),
        ({"fgaa/full": 0.5}, 1, "fgaa/full: map50_area fell from 0.500"),
        ({"fgaa/other": 0.5}, 2, "none of these rows"),
    ]:
        baseline.write_text(json.dumps(report | {"guarded": guarded}))
        assert words in bench(*command, status=status).err

    bench("accuracy", data, *TINY, "--rows=fpn")
    assert "seed: 1" in (out / "fgaa/fpn/seed-1/settings.yaml").read_text()
    assert "had other steps" in bench(*command, "--steps=2", status=2).err
    (data / "train/labelTxt/demo0000.txt").write_text("")
    assert "had other labels" in bench(*command, status=2).err


def test_a_stopped_run_goes_on_from_its_checkpoint(bench, squares, monkeypatch):
    record, steps = History.record, []

    def stopping_after_the_first(history, *arguments):
        record(history, *arguments)
        steps.append(history.steps)
        if history.steps == 1:
            signal.raise_signal(signal.SIGINT)

    write_demo_dataset(squares, train=1, val=0)
    monkeypatch.setattr(History, "record", stopping_after_the_first)
    command = "accuracy", squares, *TINY, "--rows=fpn", "--steps=2", "--seeds=1"
    bench(*command, status=130)
    bench(*command)
    assert steps == [1, 2]


@pytest.mark.parametrize(
    ("difference", "expected"),
    [
        (Estimate(0.02, 0.01, 0.03, [0.019, 0.021]), "better"),
        (Estimate(-0.02, -0.03, -0.01, [-0.019, -0.021]), "worse"),
        (Estimate(0.02, -0.01, 0.05, [0.019, 0.021]), "not distinguishable"),
        (Estimate(0.02, 0.01, 0.05, [0.01, 0.03]), "higher on every seed, but not proven"),
        (Estimate(-0.2, -0.3, -0.1, [-0.1, -0.3]), "lower on every seed, but not proven"),
        (Estimate(0.02, 0.01, 0.05, [-0.01, 0.05]), "not distinguishable"),
    ],
)
def test_a_verdict_needs_the_interval_and_the_seeds(difference, expected):
    assert verdict(difference) == expected


def test_a_row_is_compared_with_the_first_seed_by_seed():
    def ranking(app, row, seed):
        """Each of four images has ten objects, of which this many are found, and nothing else."""
        hits = {"fpn": [2, 6], "full": [5, 9]}[row.name][seed]
        images = np.arange(4).repeat(hits)
        return Ranking(images, 0 * images, np.ones((len(images), 10), np.int8), np.full((4, 1), 10))

    about = {
        "conditions": {"data": "x"},
        "steps": 1,
        "changes": {},
        "preset": "small",
        "hardware": "",
    }
    study = SimpleNamespace(ranking=ranking, check=lambda app, row: None, **about)
    tables = choose_tables(["fgaa-3"], ["full", "fpn"], "small")
    first, second = comparison.report(
        study, tables, comparison.train_rows(study, tables, 2)
    ).results["tables"][0]["rows"]
    assert first["map50_area"]["by_seed"] == pytest.approx([0.2, 0.6])
    difference = second["differences"]["map50_area"]
    assert [difference[key] for key in ("low", "value", "high")] == pytest.approx([0.3] * 3)
    assert difference["verdict"] == "better"


def test_several_datasets_give_each_ones_gain_and_their_mean(bench, tmp_path, monkeypatch):
    hits = {("a", "fpn"): 1, ("a", "full"): 4, ("b", "fpn"): 3, ("b", "full"): 2}

    def ranking(study, app, row, seed):
        count, objects = hits[study.data.name, row.name], np.array([[1, 1], *[[1, 0]] * 3])
        outcomes = np.full((count, 10), Outcome.HIT, np.int8)
        return Ranking(np.arange(count), np.zeros(count, int), outcomes, objects)

    monkeypatch.setattr(Study, "ranking", ranking)
    for name in "ab":
        write_demo_dataset(tmp_path / name, train=1, val=1)
    command = "accuracy", tmp_path / "a", tmp_path / "b", *TINY
    first, full = json.loads(bench(*command, "--least-objects=2", "--json").out)["tables"][0][
        "rows"
    ]
    assert first["mean"]["value"] == pytest.approx(0.5)
    assert [gain["value"] for gain in full["datasets"].values()] == pytest.approx([0.75, -0.25])
    assert full["mean"]["low"] < full["mean"]["value"] == pytest.approx(0.25)
    assert (tmp_path / "out/b/accuracy.md").exists()
    assert "Lower --least-objects" in bench(*command, "--least-objects=500", status=2).err
    assert "same name" in bench(*command, tmp_path / "a", status=2).err
