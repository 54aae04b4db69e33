"""The commands and Python examples in the released commit's docs still work."""

import math
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from .common import LAYERS, TINY, WINDOWS

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "benchmarks/README.md",
    *(f"apps/{name}/README.md" for name in ("bayes-rcnn", "fgaa")),
    *(f"docs/{name}.md" for name in ("background", "benchmarks", "commands", "long-runs", "maps")),
    *(f"docs/{name}.md" for name in ("mmrotate", "settings", "superres", "uncertainty")),
    *(f"packages/rs-{name}/README.md" for name in ("backbones", "bayes", "boxes", "detectors")),
    *(f"packages/rs-{name}/README.md" for name in ("engine", "eval", "heads", "imagery", "necks")),
    "packages/rs-superres/README.md",
]

UPGRADES = {
    "python benchmarks/uncertainty_cost.py": "rs-bench draws",
    "python benchmarks/superres_detection.py": "rs-bench superres",
    "python benchmarks/large_data.py": "rs-bench large",
    "python benchmarks/mosaic.py": "rs-bench mosaic",
    ".peers/mmrotate/bin/python benchmarks/mmrotate_parity.py": "rs-bench operators",
}
"""The scripts that became commands. Their arguments stay as they were."""

LEFT_OUT = {
    r"^(pip|uv tool) install |^uv build ": "Installs. tests/project/test_install.py runs today's.",
    r"^pytest$": "It is this suite.",
    r"^srun ": "Needs Slurm.",
    r"install_mmrotate|^rs-bench (operators|parity|speed)\b": "Needs mmrotate.",
    r"^_base_ = ": "A config for mmrotate, which needs it.",
    r"^rs-bench accuracy (DIOR|HRSC2016) ": "Needs those datasets, and full-size backbones.",
}

STAND_INS = {
    "scenes/val/images/demo0024.jpg": "more-scenes/first.jpg",
    "few": "DATA DOTA nwpu-vhr10",
    "few/train/images": "IMAGES",
    "few/val/images": "OTHER_IMAGES Set5",
    "new-region": "NEW_LABELS",
    "grounds": "GROUNDS backgrounds",
    "epoch_12.pth": "oriented_rcnn_r50_fpn_1x_dota_le90.pth",
    "scene.tif": "next-year.tif",
    "fgaa/small": "FGAA_MODEL",
    "bayes-rcnn/calibrated.safetensors": "MODEL/model.safetensors DETECTOR/model.safetensors",
}
"""What `make.py` made, and the names that the docs give it. The rest has the docs' own names."""
SHIPS = {"background": "bayes-rcnn", "superres": "bayes-rcnn", "uncertainty": "fgaa"}
"""The pages that take `runs/ships` as given, and the app that trained it."""

CUTS = {
    # The apps' examples assert that something is found, so these start from a model that can.
    r"^(\S+) train --steps 150": r"\1 train --init \1/small --steps 150",
    r"^(?!.*--(minutes|steps|epochs|resume))(\S+ (\w+ )?train|rs-bench (accuracy|uncertainty))\b": (
        r"\g<0> --steps 2"
    ),
    r"^torchrun (.*)": r"torchrun --standalone \1 --steps 2",
    r"--steps \d+": "--steps 2",
    r"--minutes \d+": "--minutes 0.005",
    r"--epochs \d+": "--epochs 0.2",
    r"(--devices|--nproc-per-node) 4": r"\1 1",  # tests/training/test_ranks.py runs several.
    r"^rs-bench accuracy (?!.*--seeds)": r"\g<0>--seeds 1 ",
    # It trains without the images of some classes, and ships and vehicles are in nearly all.
    r"nwpu-vhr10 --model MODEL": "scenes --model MODEL --leave-out plane --draws 2",
    r"^rs-bench (large|mosaic) MODEL": r"rs-bench \1 FGAA_MODEL",
    r"^rs-bench large ": r"\g<0>--fraction 0.001 ",
    r"^rs-bench (draws|superres|large|mosaic) ": r"\g<0>--out runs/\1 ",
    r"score found": "score task1",  # That page's `found` is of other images than DATA's.
}


def upgraded(line):
    """Return a line of the released docs as it is typed today."""
    for script, command in UPGRADES.items():
        line = line.replace(script, command)
    return line.removeprefix("uv run ")


def examples(page):
    """Return the language and text of each command and each Python example, in order."""
    found = []
    text = page.read_text(encoding="utf-8")
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        assert language in ("bash", "python", "json", "yaml", "")
        if language == "bash":
            found += [(language, upgraded(line)) for line in block.splitlines()]
        elif language == "python":
            found.append((language, block))
    return found + [
        ("bash", line) for line in re.findall(r"\| `((?:uv tool|uv build|pip) .*)` \|", text)
    ]


def cut_down(line):
    """Return the words of a command, with a budget of a few steps and a tiny network."""
    for pattern, replacement in CUTS.items():
        line = re.sub(pattern, replacement, line)
    words = shlex.split(line, comments=True)
    if {"train", "distil", "accuracy", "uncertainty"}.isdisjoint(words):
        return words
    if "--init" in words:
        return words + WINDOWS
    if "mrenet_tiny" in line:
        return words if words[1] == "background" else words + WINDOWS + LAYERS
    return words + TINY.get(words[1], TINY["train"])


@pytest.fixture
def folder(made, page, tmp_path, monkeypatch):
    """A working folder with everything that the page takes as given."""
    monkeypatch.chdir(tmp_path)
    for source in made.iterdir():
        Path(source.name).symlink_to(source)
    copies = [(source, name) for source, names in STAND_INS.items() for name in names.split()]
    if app := SHIPS.get(Path(page).stem):
        copies.append((f"{app}/calibrated.safetensors", "runs/ships/model.safetensors"))
    for source, name in copies:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if Path(source).is_dir() else shutil.copy)(source, name)
    for labels in Path("DOTA").glob("*/labelTxt"):
        labels.rename(f"{labels}-v1.5")


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.usefixtures("folder")
def test_a_page_works_from_top_to_bottom(today, unpacked, page, monkeypatch):
    monkeypatch.setattr("rs_bench.speed.draws.LIMIT", math.inf)  # No test is timed.
    for language, text in examples(unpacked / page):
        if any(re.search(pattern, text) for pattern in LEFT_OUT):
            continue
        if language == "python":
            exec(compile(text, page, "exec"), {})
            continue
        program, *arguments = cut_down(text)
        if program == "torchrun":
            subprocess.run([sys.executable, "-m", "torch.distributed.run", *arguments], check=True)
        else:
            today(program, *arguments)
        if "--out" in arguments:
            assert any(Path(arguments[arguments.index("--out") + 1]).iterdir()), text


def test_no_page_is_missed_and_no_exception_is_idle(unpacked):
    pages = {p.relative_to(unpacked).as_posix(): examples(p) for p in unpacked.rglob("*.md")}
    assert {page for page, found in pages.items() if found} == set(PAGES)
    texts = [text for found in pages.values() for _, text in found]
    for pattern in (*LEFT_OUT, *CUTS):
        assert any(re.search(pattern, text) for text in texts), pattern
    assert all(any(text.startswith(command) for text in texts) for command in UPGRADES.values())
