import os
import sys
from pathlib import Path

import pytest

from fgaa.cli import main


@pytest.fixture
def data():
    if "RS_DATA" not in os.environ:
        pytest.skip("RS_DATA does not name the folder of real data")
    return Path(os.environ["RS_DATA"])


@pytest.fixture
def fgaa(capsys, monkeypatch):
    """Runs the command, checks its exit status, and returns what it printed."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["fgaa", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run
