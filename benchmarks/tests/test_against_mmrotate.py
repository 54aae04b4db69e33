import json
import re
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
def test_both_sides_of_the_speed_report_do_the_same_work(bench, tmp_path):
    peer = installed(".peers/mmrotate", "1.x")
    trained = json.loads(bench("parity", peer, "--depth=50", "--json").out)["checkpoint"]
    options = "--size=256", "--rounds=1", "--only=iou,nms-0.1,roi-align,train,predict", "--json"
    report = bench("speed", peer, "--checkpoint", tmp_path / "out" / trained, *options)
    rows = json.loads(report.out)["rows"]

    def figures(words):
        (check,) = (row["check"] for row in rows if words in row["title"])
        return [float(n.replace(",", "")) for n in re.findall(r"\d[\d,.e-]*", check)]

    assert max(figures("IoU") + figures("RoIAlign")) < 1e-3
    assert len(set(figures("NMS"))) == 1
    ours, theirs = figures("Plain FPN, training step, float32")
    assert ours == pytest.approx(theirs, rel=0.2)  # Each side draws its own samples.
    ours, theirs, twins = figures("Plain FPN, prediction, float32")
    assert twins >= max(1, 0.99 * ours, 0.99 * theirs)
