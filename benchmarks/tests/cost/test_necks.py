import json

import torch

from rs_bench.cost.necks import count
from rs_necks import BFPN

CELLS = [(1024 // stride) ** 2 for stride in (4, 8, 16, 32, 64)]
FPN = sum((w + 9 * 256) * 256 * n for w, n in zip((256, 512, 1024, 2048), CELLS, strict=False))


def fgfm(cells):
    """Return the multiply-adds of the foreground head, and of the weight generator."""
    return 9 * (256 * 64 + 64) * sum(cells), (9 * 257 + 256) * 256 * sum(cells)


def aamha(cells):
    """Return the multiply-adds of the four projections, and of attention's two products."""
    return 4 * 256 * 256 * sum(cells), 2 * 256 * sum(n * n for n in cells)


def test_counts_are_those_of_the_formulas_and_a_rise_fails(bench, tmp_path):
    baseline = tmp_path / "baseline.json"
    earlier = {"FPN: parameters": 3_344_384, "BFPN: parameters": 10**8, "FGAA-FPN: parameters": 6e6}
    baseline.write_text(json.dumps({"benchmark": "necks", "guarded": earlier}))
    report = json.loads(bench("necks", "--json", "--baseline", baseline, status=1).out)
    assert report["failures"] == ["FGAA-FPN: parameters rose from 6,000,000 to 6,028,436."]
    assert report == json.loads((tmp_path / "out/necks.json").read_text())
    assert "](necks.png)" in (tmp_path / "out/necks.md").read_text(encoding="utf-8")
    assert (tmp_path / "out/necks.png").read_bytes().startswith(b"\x89PNG")

    rows = {row["neck"]: row for row in report["rows"]}
    for name, parts in {
        "FPN": [],
        "FGFM P3–P5": [fgfm(CELLS[:3])],
        "FGFM P3–P7": [fgfm(CELLS)],
        "AAMHA P3–P7": [aamha(CELLS)],
        "FGAA-FPN": [fgfm(CELLS[:3]), aamha(CELLS[2:])],
    }.items():
        assert rows[name]["counted_its_way"]["multiply_adds"] == FPN + sum(a for a, _ in parts)
        assert rows[name]["everything"]["multiply_adds"] == FPN + sum(map(sum, parts))
    assert rows["FGAA-FPN"]["counted_its_way"]["parameters"] == 4_052_363
    unlike = [name for name, row in rows.items() if row["reproduced"] is False]
    assert unlike == ["AAMHA P3–P5", "AAMHA P3–P7"]


def test_a_bayesian_weight_counts_once_or_twice():
    neck = BFPN([6], 4, extra_levels=0, mlffm=False, bdlam=False)
    as_in_paper, in_full = count(neck, [torch.zeros(1, 6, 5, 5)])
    assert as_in_paper == (6 * 4 + 4 + 9 * 16 + 4, 25 * (6 * 4 + 9 * 16))
    assert in_full == (2 * as_in_paper.parameters, as_in_paper.multiply_adds)
