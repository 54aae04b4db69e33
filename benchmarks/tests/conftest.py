import sys

import pytest

from rs_bench.cli import main


@pytest.fixture
def bench(capsys, monkeypatch, tmp_path):
    """Runs `rs-bench` into `tmp_path / "out"`, checks its exit status, and returns its output."""

    def run(*arguments, status=0):
        command = ["rs-bench", *map(str, arguments), f"--out={tmp_path / 'out'}"]
        monkeypatch.setattr(sys, "argv", command)
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run
