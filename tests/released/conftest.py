import subprocess
from importlib.metadata import entry_points
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SCRIPT = HERE.parents[1] / ".ci/released"


@pytest.fixture(scope="session")
def released():
    """Runs `.ci/released`, and returns what it printed."""

    def run(*arguments, cwd=None):
        done = subprocess.run([SCRIPT, *arguments], cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture(scope="session")
def unpacked(released):
    return Path(released("folder"))


@pytest.fixture(scope="session")
def made(released, unpacked, tmp_path_factory):
    """The folder that the released code filled, by running `make.py`."""
    released("python", HERE / "make.py", unpacked, cwd=(folder := tmp_path_factory.mktemp("made")))
    return folder


@pytest.fixture
def today(command):
    """Runs one of today's commands in this process, given its name and arguments."""

    def run(program, *arguments):
        return command(entry_points(group="console_scripts")[program].load(), *arguments)

    return run
