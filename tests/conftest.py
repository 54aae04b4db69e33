import os
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from bayes_rcnn.cli import main as bayes_rcnn_main
from fgaa.cli import main as fgaa_main


@pytest.fixture
def data():
    if "RS_DATA" not in os.environ:
        pytest.skip("RS_DATA does not name the folder of real data")
    return Path(os.environ["RS_DATA"])


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs a command, checks its exit status, and returns what it printed."""

    def run(main, *arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["app", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run


@pytest.fixture(scope="session")
def trained():
    """Runs a training command into a folder, for fixtures that many tests share."""

    def run(app, folder, *command):
        arguments = [app, *map(str, (*command, "--out", folder))]
        with patch.object(sys, "argv", arguments), pytest.raises(SystemExit, match=r"^0$"):
            {"fgaa": fgaa_main, "bayes-rcnn": bayes_rcnn_main}[app]()
        return folder

    return run


@pytest.fixture
def fgaa(command):
    return partial(command, fgaa_main)


@pytest.fixture
def bayes_rcnn(command):
    return partial(command, bayes_rcnn_main)
