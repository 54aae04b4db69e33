"""Running mmrotate, which has a separate Python environment: the *peer*.

The other modules here are scripts that run inside that environment.
"""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rs_engine.errors import UsageError

SCRIPTS = Path(__file__).parent


def unaided_environment() -> dict[str, str]:
    """Return our environment variables without the one that our commands set for memory."""
    return {name: text for name, text in os.environ.items() if name != "THP_MEM_ALLOC_ENABLE"}


@dataclass(frozen=True)
class Peer:
    """An environment with mmrotate: its interpreter, and mmrotate's folder and version."""

    python: Path
    package: Path
    version: str

    @classmethod
    def at(cls, folder: Path, old_too: bool = True) -> "Peer":
        """Return the environment in `folder`. It must have mmrotate 1.x, or 0.3 if `old_too`."""
        package = next(folder.glob("lib/python*/site-packages/mmrotate"), None)
        about = package and next(package.parent.glob("*mmrotate-*.dist-info"), None)
        if not (package and about):
            raise UsageError(
                f"{folder} holds no environment with mmrotate. Make one with "
                "benchmarks/install_mmrotate.sh, or give yours with --peer."
            )
        peer = cls(folder.absolute() / "bin/python", package.absolute(), about.stem.split("-")[-1])
        if peer.is_old and not old_too:
            raise UsageError(f"{folder} has mmrotate {peer.version}. Give a --peer that has 1.x.")
        return peer

    @property
    def is_old(self) -> bool:
        """Whether it has mmrotate 0.3, whose configs and tools differ from those of 1.x."""
        return self.version.startswith("0.")

    @property
    def oriented_rcnn(self) -> Path:
        """The path of mmrotate's config for Oriented R-CNN with ResNet-50 on DOTA."""
        name = "oriented-rcnn-le90_r50_fpn_1x_dota.py"
        name = "oriented_rcnn_r50_fpn_1x_dota_le90.py" if self.is_old else name
        return self.package / ".mim/configs/oriented_rcnn" / name

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables to run it with."""
        ours = unaided_environment()
        # On two threads, the old torch can hang in a convolution's gradient.
        return ours | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"} if self.is_old else ours

    def run(self, log: Path, *arguments: str | Path, **variables: str) -> None:
        """Run its Python with further environment `variables`, and write the output to `log`."""
        with log.open("w") as file:
            command, environment = [self.python, *arguments], self.environment | variables
            done = subprocess.run(command, stdout=file, stderr=file, env=environment)
        if done.returncode:
            raise self.failure(log)

    def failure(self, log: Path) -> UsageError:
        """Return the error for a failed run, which quotes the end of its `log`."""
        last = "\n".join(log.read_text(errors="replace").splitlines()[-12:])
        return UsageError(f"mmrotate {self.version} stopped. Its output ended with:\n{last}")
