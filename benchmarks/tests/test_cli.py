import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["accuracy", "--table=fgaa-9"], "Choose from: fgaa-3"),
        (["accuracy", "--rows=mlffm"], "Choose from: fpn"),
        (["accuracy", "--set=train.minutes=1"], "Give --steps"),
        (["accuracy", "--set=data.train_splits=[train,val]"], "data.val_split"),
        (["accuracy", "--baseline", __file__], "not a report of `rs-bench accuracy`"),
        (["speed", "--peer=nowhere"], "install_mmrotate.sh"),
        (["speed", "--only=nms"], "Choose from: iou"),
    ],
)
def test_a_mistake_names_its_remedy(bench, arguments, words):
    assert words in bench(*arguments, status=2).err


def test_help_and_mistyped_paths_are_answered_without_torch(tmp_path):
    (tmp_path / "model.safetensors").touch()
    commands = [
        "--help",
        "necks --baseline nowhere",
        "accuracy nowhere",
        "superres . nowhere .",
        "mosaic . nowhere",
        "uncertainty . --model nowhere",
        "speed --checkpoint nowhere",
        "draws . nowhere",
        "large nowhere",
        "parity --peer nowhere",
        "operators --peer nowhere",
    ]
    script = f"""
import sys
from rs_bench.cli import main
for command in {commands}:
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as stop:
        assert stop.code == (0 if command == "--help" else 2), command
assert "torch" not in sys.modules
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Error: nowhere") == len(commands) - 1
