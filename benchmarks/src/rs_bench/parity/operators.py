"""`rs-bench operators`: whether each part of our detector computes what mmrotate's does."""

import json
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from rs_bench.peer import SCRIPTS, Peer
from rs_bench.report import Report, escaped, table

_PACKAGES = ("rs_backbones", "rs_bayes", "rs_boxes", "rs_detectors", "rs_heads", "rs_necks")


def report(environment: Path) -> Report:
    """Return each part's largest difference from mmrotate 1.x, which is in `environment`.

    Our model packages run inside that environment, whose torch is the oldest that they support.
    """
    peer = Peer.at(environment, old_too=False)
    with TemporaryDirectory() as folder:
        # Only these are linked, since our other libraries must not replace that environment's.
        for package in _PACKAGES:
            Path(folder, package).symlink_to(str(files(package)))
        log, result = Path(folder, "log"), Path(folder, "checks.json")
        peer.run(log, SCRIPTS / "operators.py", peer.oriented_rcnn, result, PYTHONPATH=folder)
        checks = json.loads(result.read_bytes())

    rows = [[check["name"], f"{check['error']:.1e}", f"{check['limit']:.0e}"] for check in checks]
    failures = [
        "{name}: the difference is {error:.1e}, and the limit is {limit:.0e}.".format(**check)
        for check in checks
        if not check["error"] <= check["limit"]  # NaN fails too.
    ]
    blocks = [
        f"# Each part against mmrotate {escaped(peer.version)}",
        "Both sides have the same seeded random weights and inputs.",
        table(["Part", "Difference", "Limit"], rows),
    ]
    return Report("operators", {"mmrotate": peer.version, "checks": checks}, blocks, failures)
