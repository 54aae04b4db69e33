import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from rs_bench.apps import APPS
from rs_bench.cli import main
from rs_engine.detection.doctor import demo_task
from rs_engine.hardware import Hardware

ROOT = Path(__file__).parents[2]


@pytest.fixture
def bench(capsys, monkeypatch, tmp_path):
    """A function that runs `rs-bench` into `tmp_path / "out"`, and returns what it printed."""

    def run(*arguments, status=0):
        command = ["rs-bench", *map(str, arguments), f"--out={tmp_path / 'out'}"]
        monkeypatch.setattr(sys, "argv", command)
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run


@pytest.fixture
def installed():
    """A function that installs mmrotate `1.x` or `0.3` if need be, and returns its environment."""

    def install(line):
        folder = ROOT / ".peers" / {"1.x": "mmrotate", "0.3": "mmrotate-0.3"}[line]
        subprocess.run([ROOT / "benchmarks/install_mmrotate.sh", folder, line], check=True)
        return folder

    return install


@pytest.fixture
def untrained(tmp_path):
    """A function that saves an app's tiny, untrained model, whose first class is `ship`."""

    def save(app):
        tiny = {"model.backbone.name": "test_resnet", "model.neck.channels": 32}
        tiny |= {"model.rpn.proposals": 30, "model.rpn.max_proposals": 30, "data.window": 128}
        model, _ = demo_task(APPS[app], Hardware.choose("cpu"), tiny, APPS[app].presets["small"])
        return replace(model, classes=("ship", *model.classes[1:])).save(tmp_path / app)

    return save
