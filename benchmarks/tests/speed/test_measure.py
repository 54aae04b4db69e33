import json
import re

import pytest


@pytest.mark.slow
def test_both_sides_of_the_speed_report_do_the_same_work(bench, installed, tmp_path):
    peer = f"--peer={installed('1.x')}"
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
    ours, theirs, matched = figures("Plain FPN, prediction, float32")
    assert matched >= max(1, 0.99 * ours, 0.99 * theirs)
