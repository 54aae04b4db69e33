import json
import subprocess
from pathlib import Path

import pytest
import torch

from rs_bench.parity import agreement, as_detections

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("change", "matched"),
    [
        ([0.03, 0.03, 0, 0, torch.pi, 0.0009, 0], 1),
        ([0, 0, -20, 20, torch.pi / 2, 0, 0], 1),
        ([0.04, 0.04, 0, 0, 0, 0, 0], 0),
        ([0, 0, 0, 0, 0.004, 0, 0], 0),
        ([0, 0, 0, 0, 0, 0.0011, 0], 0),
        ([0, 0, 0, 0, 0, 0, 1], 0),
    ],
)
def test_twins_share_corners_score_and_class(change, matched):
    row = torch.tensor([50, 50, 30, 10, 0.3, 0.5, 0])
    found = agreement([as_detections(row)], [as_detections((row + torch.tensor(change)).repeat(2))])
    assert (found, found.share) == ((1, 2, matched), matched / 2)


def installed(folder, line):
    subprocess.run([ROOT / "benchmarks/install_mmrotate.sh", ROOT / folder, line], check=True)
    return f"--peer={ROOT / folder}"


@pytest.mark.slow
def test_a_checkpoint_of_the_old_line_finds_the_same_objects(bench):
    report = json.loads(bench("parity", installed(".peers/mmrotate-0.3", "0.3"), "--json").out)
    assert report["mmrotate"] == "0.3.4"
    assert report["matched"] >= max(200, 0.99 * report["theirs"])


@pytest.mark.slow
def test_both_sides_of_the_speed_report_do_the_same_work(bench):
    options = "--size=256", "--rounds=1", "--only=nms-0.1,roi-align,train,predict", "--json"
    rows = json.loads(bench("speed", installed(".peers/mmrotate", "1.x"), *options).out)["rows"]
    kept, pooled, *detectors = rows
    assert len({word for word in kept["check"].split() if word[0].isdigit()}) == 1
    assert float(pooled["check"].split()[-1]) < 1e-3
    assert len(detectors) >= 4
    assert all(len(row["ours"]) == len(row["theirs"]) == 1 and row["floor"] for row in detectors)
