import re
from pathlib import Path

import pytest
import yaml

from fgaa.app import PAPER, SMALL

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "readme", sorted(ROOT.glob("packages/*/README.md")), ids=lambda p: p.parent.name
)
def test_each_packages_example_runs(readme, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", readme.read_text(encoding="utf-8"), re.DOTALL)
    assert "assert " in example
    exec(example, {})


@pytest.mark.parametrize(("preset", "column"), [(SMALL, 1), (PAPER, 2)])
def test_the_settings_page_lists_every_value(preset, column):
    page = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
    settings = preset.model_dump(mode="json")
    sections = {f"model.{name}": part for name, part in settings.pop("model").items()} | settings
    for name, values in sections.items():
        table = page.split(f"## {name}\n")[1].split("## ")[0]
        rows = re.findall(r"^\| `(\w+)` \| (.*?) \| (.*?) \|", table, re.MULTILINE)
        assert [row[0] for row in rows] == list(values)
        for row in rows:
            shown, value = yaml.safe_load(row[column]), values[row[0]]
            assert shown == value or shown == pytest.approx(value, rel=0.005), row
