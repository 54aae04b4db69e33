"""Building, and installing outside the checkout as the READMEs say to."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = {
    tomllib.loads(file.read_text())["project"]["name"]: file.parent
    for pattern in ("packages/*", "apps/*", "benchmarks")
    for file in sorted(ROOT.glob(f"{pattern}/pyproject.toml"))
}
MODEL_PACKAGES = FOLDERS.keys() - {
    "rs-imagery",
    "rs-eval",
    "rs-engine",
    "rs-bench",
    "fgaa",
    "bayes-rcnn",
}
WORKSPACE = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["uv"]


def requirements(name):
    project = tomllib.loads((FOLDERS[name] / "pyproject.toml").read_text())["project"]
    return dict(re.fullmatch(r"([\w-]+)(.*)", line).groups() for line in project["dependencies"])


def with_siblings(name):
    return {name}.union(*map(with_siblings, requirements(name).keys() & FOLDERS.keys()))


def blocks(name, language):
    readme = (FOLDERS[name] / "README.md").read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", readme, re.DOTALL)


@pytest.mark.parametrize("name", FOLDERS)
def test_siblings_have_ranges_and_model_packages_need_only_torch(name):
    for other, versions in requirements(name).items():
        if other in FOLDERS:
            assert re.fullmatch(r">=[\d.]+,<[\d.]+", versions)
        elif name in MODEL_PACKAGES:
            assert other in ("torch", "torchvision", "timm")
    if FOLDERS[name].parent.name == "packages":
        paths = " ".join(f"packages/{package}" for package in sorted(with_siblings(name)))
        assert f"pip install {paths}\n" in blocks(name, "bash")


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs a script with nothing of the checkout in reach, and with the workspace's torch."""
    home = tmp_path_factory.mktemp("home")
    (home / "constraints.txt").write_text("\n".join(WORKSPACE["constraint-dependencies"]))
    path = [
        folder
        for folder in os.environ["PATH"].split(os.pathsep)
        if not folder.startswith(sys.prefix)
    ]
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in ("VIRTUAL_ENV", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    }
    env |= dict.fromkeys(("UV_CONSTRAINT", "PIP_CONSTRAINT"), str(home / "constraints.txt"))
    env |= {"UV_TOOL_DIR": str(home / "tools"), "UV_TOOL_BIN_DIR": str(home / "bin")}
    env |= {"UV_PYTHON": sys._base_executable, "PATH": os.pathsep.join([str(home / "bin"), *path])}

    def run(script, folder):
        done = subprocess.run(
            ["bash", "-ec", script], cwd=folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    return run


@pytest.fixture(scope="module")
def clone(shell, tmp_path_factory):
    """Of the last commit, with its wheels in `dist`."""
    shell(
        f"git clone --quiet '{ROOT}' . && uv build --all-packages",
        folder := tmp_path_factory.mktemp("clone"),
    )
    return folder


def wheels(clone, *names):
    own = set().union(*map(with_siblings, names))
    return " ".join(str(next(clone.glob(f"dist/{name.replace('-', '_')}-*.whl"))) for name in own)


@pytest.fixture(scope="module")
def with_pip(shell, clone, tmp_path_factory):
    """The line that activates an environment in which pip has installed both apps' wheels."""
    folder = tmp_path_factory.mktemp("pip")
    both = wheels(clone, "fgaa", "bayes-rcnn")
    shell(f'"$UV_PYTHON" -m venv . && bin/pip install --no-compile {both}', folder)
    return f". {folder}/bin/activate\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", FOLDERS)
def test_each_wheel_installs_alone_and_runs_its_example(shell, clone, name, tmp_path):
    activate = ". .venv/bin/activate; unset UV_PYTHON\n"
    listed = shell(
        f"uv venv; {activate} uv pip install {wheels(clone, name)}; uv pip list --format json",
        tmp_path,
    )
    installed = {package["name"] for package in json.loads(listed)}
    assert installed & FOLDERS.keys() == with_siblings(name)
    assert name not in MODEL_PACKAGES or installed.isdisjoint(["lightning", "rasterio", "shapely"])
    assert next(tmp_path.glob(f".venv/lib/*/site-packages/{name.replace('-', '_')}/py.typed"))
    commands = [] if FOLDERS[name].parent.name == "packages" else blocks(name, "bash")[:1]
    (tmp_path / "example.py").write_text(example := "".join(blocks(name, "python")))
    assert commands or example
    shell(activate + "".join(commands) + "python example.py", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("app", ["fgaa", "bayes-rcnn"])
@pytest.mark.parametrize("source", ["wheels", "git"])
def test_an_installed_app_trains(shell, clone, app, source, scenes, tmp_path, request):
    install = f"uv tool install --force 'git+file://{clone}#subdirectory=apps/{app}'\n"
    install = install if source == "git" else request.getfixturevalue("with_pip")
    shell(f"{install}{app} train '{scenes}' --steps 2 --tensorboard --out run", tmp_path)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["training"]["steps"] == 2


@pytest.mark.slow
def test_the_readmes_commands_work(shell, clone, with_pip, scenes):
    """Only their budgets are cut. `.ci/run` runs the first two whole."""
    readme = (clone / "README.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"```bash\n(.*?)```", readme, re.DOTALL))
    checkpoint = re.search(r"\S+\.pth", script).group()
    shell(
        f"""ln -s '{scenes}' DATA
        gdal_translate -a_srs EPSG:32631 -a_ullr 5e5 4000256 500256 4e6 \
          DATA/val/images/*08.jpg scene.tif
        mkdir tiles && cp scene.tif tiles && gdaltindex districts.shp scene.tif
        '{ROOT}/benchmarks/install_mmrotate.sh' '{ROOT}/.peers/mmrotate'
        uv run rs-bench parity --peer '{ROOT}/.peers/mmrotate' --out made
        mv made/*.pth {checkpoint}""",
        clone,
    )
    for long, short in [
        ("--minutes 20", "--steps 2"),
        ("fgaa train  ", "fgaa train --steps 2 "),
        ("pytest", "pytest --collect-only"),
    ]:
        assert long in script
        script = script.replace(long, short)
    shell(script, clone)
    assert "features" in json.loads((clone / "found/scene.geojson").read_text())
    guide = (clone / "docs/how-to/install.md").read_text(encoding="utf-8")
    installs = re.findall(r"\| `((?:uv|pip) .*)` \|", guide)
    assert len(installs) == 4
    shell(with_pip + "\n".join([*installs, "bayes-rcnn --help"]), clone)
