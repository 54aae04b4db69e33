from dataclasses import dataclass, field

import pytest

from rs_engine.config.overrides import parse_assignments, read_config
from rs_engine.config.settings import changed, to_yaml
from rs_engine.detection.settings import RequestedData, RequestedPredict, RequestedSettings
from rs_engine.errors import UsageError
from rs_engine.optimisation import TrainSettings


@dataclass(frozen=True)
class Model:
    width: int = field(default=8, metadata={"ge": 1})
    strides: tuple[int, ...] = (4, 8)


PRESET = RequestedSettings[Model](
    data=RequestedData(), train=TrainSettings(epochs=12), predict=RequestedPredict(), model=Model()
)


def with_options(*assignments):
    return changed(PRESET, parse_assignments(assignments))


def test_values_take_their_settings_type():
    settings = with_options("train.learning_rate=1e-4", " Model.Strides = [16]", "data.scale=auto")
    assert settings.train.learning_rate == 1e-4
    assert (settings.model.strides, settings.data.scale) == ((16,), "auto")


def test_a_new_budget_replaces_the_presets():
    train = with_options("train.steps=5").train
    assert (train.steps, train.epochs) == (5, None)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["model.widht=3"], "no setting 'model.widht'. Did you mean model.width"),
        (["batch=3"], "Did you mean train.batch"),
        (["model.width=0"], "model.width: .*greater than or equal to 1"),
        (["train.batch=many"], "train.batch: .*integer"),
        (["train.minutes=.nan"], "train.minutes"),
        (["train.steps=5", "train.minutes=5"], "only one"),
        (["predict.overlap=1024"], "overlap of 1024"),
        (["train.batch"], "NAME=VALUE"),
        (["model.strides=" + "[" * 5000], "YAML"),
        (["model.strides=[&a [1], *a]"], "aliases"),
    ],
)
def test_mistakes_are_named(assignments, message):
    with pytest.raises(UsageError, match=message):
        with_options(*assignments)


def test_saved_settings_are_a_config_file(tmp_path):
    settings = with_options("train.steps=5", "model.width=3")
    text = "\ufeff" + to_yaml(settings.model_dump(mode="json")).replace("\n", "\r\n")
    (tmp_path / "settings.yaml").write_bytes(text.encode())
    assert changed(PRESET, read_config(tmp_path / "settings.yaml"), "file") == settings


def test_a_broken_config_names_its_line(tmp_path):
    (tmp_path / "a.yaml").write_text("train:\n  steps: 5\n\tbatch: 2\n")
    with pytest.raises(UsageError, match=r"a\.yaml, line 3"):
        read_config(tmp_path / "a.yaml")


def test_an_empty_section_changes_nothing(tmp_path):
    (tmp_path / "a.yaml").write_text("data:\n  # flips: false\n")
    assert changed(PRESET, read_config(tmp_path / "a.yaml"), "file") == PRESET
