import subprocess
import sys

import pytest


@pytest.mark.slow
def test_importing_loads_no_heavy_library_but_torch():
    code = "import sys, rs_eval; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "rs_eval" in loaded
    assert loaded.isdisjoint(["torchvision", "timm", "scipy", "matplotlib"])
