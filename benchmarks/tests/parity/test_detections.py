import json

import pytest
import torch

from rs_bench.parity.agreement import agreement, as_detections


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
def test_matches_share_corners_score_and_class(change, matched):
    row = torch.tensor([50, 50, 30, 10, 0.3, 0.5, 0])
    found = agreement([as_detections(row)], [as_detections((row + torch.tensor(change)).repeat(2))])
    assert (found, found.share) == ((1, 2, matched), matched / 2)


@pytest.mark.slow
def test_a_checkpoint_of_the_old_line_finds_the_same_objects(bench, installed):
    report = json.loads(bench("parity", "--peer", installed("0.3"), "--json").out)
    assert report["mmrotate"] == "0.3.4"
    assert report["matched"] >= max(200, 0.99 * report["theirs"])
