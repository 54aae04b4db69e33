"""Both apps start, train and predict. `.ci/full` also runs this on the oldest torch and typer."""

import json
from importlib.metadata import entry_points
from unittest.mock import patch

import pytest
import typer

pytestmark = pytest.mark.slow


@pytest.fixture(params=["fgaa", "bayes-rcnn"])
def main(request):
    return entry_points(group="console_scripts")[request.param].load()


def names(command, *words):
    """Yield the words that name a command, and those of every command under it."""
    yield words
    for name, child in getattr(command, "commands", {}).items():
        yield from names(child, *words, name)


def test_every_command_has_help(command, main):
    with patch.object(typer.Typer, "__call__", autospec=True) as called:
        main()
    every = list(names(typer.main.get_command(called.call_args.args[0])))
    assert {("train",), ("predict",)} < set(every)
    for words in every:
        assert "Usage" in command(main, *words, "--help").out


def test_it_trains_and_predicts(command, main, tiny, scenes, tmp_path):
    run, found, image = tmp_path / "run", tmp_path / "found", min(scenes.glob("val/images/*"))
    command(main, "train", scenes, "--steps", 3, "--out", run, *tiny)
    assert json.loads((run / "metrics.json").read_text())["training"]["steps"] == 3
    command(main, "predict", run, image, "--threshold", 0, "--out", found)
    assert json.loads((found / f"{image.stem}.json").read_text())["detections"]
