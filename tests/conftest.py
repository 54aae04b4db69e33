import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from bayes_rcnn.cli import main as bayes_rcnn_main
from fgaa.cli import main as fgaa_main
from rs_engine.config.overrides import parse_assignments
from rs_imagery import write_demo_dataset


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


@pytest.fixture(scope="session")
def tiny():
    """Settings for a model too small to be good, but able to score after 120 steps."""
    return [
        f"--set={assignment}"
        for assignment in (
            "data.window=128",
            "data.scale=0.6",
            "train.warmup_steps=10",
            "train.backbone_rate=1",
            "model.backbone.name=test_resnet",
            "model.backbone.pretrained=false",
            "model.backbone.frozen_stages=0",
            "model.head.width=64",
            "model.head.most_from_truth=null",
            "model.rpn.proposals=300",
        )
    ]


@pytest.fixture(scope="session")
def tiny_settings(tiny):
    """The same settings, as a Python call takes them."""
    return parse_assignments(option.removeprefix("--set=") for option in tiny)


@pytest.fixture(scope="session")
def write_scenes(tmp_path_factory):
    """Writes demo scenes in which one class's name looks like markup."""

    def write(name, train, val):
        write_demo_dataset(root := tmp_path_factory.mktemp(name), train, val)
        for labels in root.glob("*/labelTxt/*"):
            labels.write_text(labels.read_text().replace("vehicle", "<i>$car$[/x]"))
        return root

    return write


@pytest.fixture(scope="session")
def scenes(write_scenes):
    return write_scenes("scènes à trier", train=8, val=4)


@pytest.fixture(scope="session")
def run(tiny, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    command = ["train", scenes, "--out", folder, "--steps", "120", *tiny]
    done = subprocess.run([sys.executable, "-m", "fgaa", *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert str(folder / "report.html") in done.stdout
    return folder
