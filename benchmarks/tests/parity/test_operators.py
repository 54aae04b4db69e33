"""`.ci/run` runs this benchmark with mmrotate itself."""

import json
import math

from rs_bench.peer import Peer


def environment(folder, version):
    """Return an option for a folder that is laid out like an environment with mmrotate."""
    for name in ("mmrotate", f"mmrotate-{version}.dist-info"):
        (folder / "lib/python3.11/site-packages" / name).mkdir(parents=True)
    return f"--peer={folder}"


def test_an_error_over_its_limit_or_not_a_number_fails(bench, tmp_path, monkeypatch):
    errors = {"near": 1e-4, "far": 2e-4, "broken": math.nan}
    checks = [{"name": name, "error": error, "limit": 1e-4} for name, error in errors.items()]
    monkeypatch.setattr(Peer, "run", lambda *given, **_: given[-1].write_text(json.dumps(checks)))
    printed = bench("operators", environment(tmp_path, "1.2.1"), "--json", status=1)
    failures = json.loads(printed.out)["failures"]
    assert [failure.partition(":")[0] for failure in failures] == ["far", "broken"]


def test_the_old_mmrotate_is_refused(bench, tmp_path):
    assert "that has 1.x" in bench("operators", environment(tmp_path, "0.3.4"), status=2).err
