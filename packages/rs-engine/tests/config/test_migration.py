import pytest

from rs_engine.config.migration import migrate


@pytest.mark.parametrize(
    ("neck", "more", "kinds"),
    [
        ({"alpha": 0.8}, {}, ("oriented-rcnn", "fgaa")),
        ({"alpha": 0.8}, {"posterior": {}}, ("bayes-heads", "fgaa")),
        ({"mlffm": True}, {"posterior": {}}, ("bayes-rcnn", "bfpn")),
    ],
)
def test_a_checkpoint_of_version_1_names_its_kinds_in_both_places(neck, more, kinds):
    models = [{"backbone": {}, "neck": dict(neck), **more} for _ in range(2)]
    first, second = ({"settings": {"model": model}} for model in models)
    migrate({"recipe": first | {"model": second}}, 1)
    assert [(model["kind"], model["neck"]["kind"]) for model in models] == [kinds] * 2


def test_other_tasks_settings_stay_as_they_are():
    migrate(fields := {"settings": {"model": {"scale": 2}}}, 1)
    assert fields == {"settings": {"model": {"scale": 2}}}
