import re
from collections import Counter
from pathlib import Path

import pytest
import yaml

from bayes_rcnn import app as bayes
from fgaa import app as fgaa
from rs_engine.config.settings import dotted

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "readme", sorted(ROOT.glob("packages/*/README.md")), ids=lambda p: p.parent.name
)
def test_each_packages_example_runs(readme, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", readme.read_text(encoding="utf-8"), re.DOTALL)
    assert "assert " in example
    exec(example, {})


@pytest.mark.parametrize(
    ("column", "preset"), list(enumerate([fgaa.SMALL, fgaa.PAPER, bayes.SMALL, bayes.PAPER]))
)
def test_the_settings_page_lists_every_value(preset, column):
    page = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")
    shown = {}
    for section, table in re.findall(r"^## (\S+)\n((?:(?!## ).*\n)+)", page, re.MULTILINE):
        for name, cells in re.findall(r"^\| `(\w+)` \| (.*)", table, re.MULTILINE):
            if (cell := cells.split(" | ")[column]) != "–":
                shown[f"{section}.{name}"] = yaml.safe_load(cell)
    values = dotted(preset.model_dump(mode="json"))
    assert shown.keys() == values.keys()
    for name, value in values.items():
        assert shown[name] == value or shown[name] == pytest.approx(value, rel=0.005), name


@pytest.mark.parametrize("app", [fgaa, bayes], ids=["fgaa", "bayes-rcnn"])
def test_the_settings_page_lists_what_large_changes(app):
    page = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w.]+)` \| (\S+) \|$", page, re.MULTILINE)
    small, large = (dotted(preset.model_dump(mode="json")) for preset in (app.SMALL, app.LARGE))
    assert small | {name: yaml.safe_load(value) for name, value in rows if name in small} == large


def test_the_settings_page_lists_what_fast_changes():
    page = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(model\.[\w.]+)` \| ([^|]+) \| ", page, re.MULTILINE)
    small, fast = (dotted(preset.model_dump(mode="json")) for preset in (fgaa.SMALL, fgaa.FAST))
    listed = small | {name: yaml.safe_load(value) for name, value in rows} | {"model.kind": "dense"}
    assert fast.items() <= listed.items()


@pytest.mark.parametrize("package", ["rs_imagery", "rs_engine"])
def test_the_architecture_page_explains_every_folder(package):
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    tree = page.split(f"```text\n{package}/\n")[1].split("```")[0]
    listed, path = set(), []
    for indent, name in re.findall(r"^( +)(\w+)/ +[A-Z]", tree, re.MULTILINE):
        path[len(indent) // 2 - 1 :] = [name]
        listed.add(Path(*path))
    (source,) = ROOT.glob(f"packages/*/src/{package}")
    assert listed == {file.parent.relative_to(source) for file in source.glob("*/**/__init__.py")}


def test_no_folder_has_more_than_twelve_modules():
    files = (
        file
        for top in ("packages", "apps", "benchmarks", "tests")
        for file in (ROOT / top).rglob("[!_]*.py")
    )
    assert {
        folder: n for folder, n in Counter(file.parent for file in files).items() if n > 12
    } == {}


def test_links_outside_the_manual_lead_somewhere():
    """MkDocs checks the links inside it."""
    patterns = "*.md", "packages/*/*.md", "apps/*/*.md", "benchmarks/*.md"
    for page in (page for pattern in patterns for page in ROOT.glob(pattern)):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = (
                re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
            )
            anchors = [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings
            ]
            assert not anchor or anchor in anchors, (page, file, anchor)


def test_the_pages_that_the_code_names_exist():
    sources = [*ROOT.glob("[pa]*/*/src/**/*.py"), *ROOT.glob("benchmarks/src/**/*.py")]
    named = {
        page
        for file in sources
        for page in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8"))
    }
    assert named
    assert {page for page in named if not (ROOT / page).exists()} == set()
