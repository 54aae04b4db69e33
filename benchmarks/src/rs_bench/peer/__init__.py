"""Running mmrotate, which has an environment of its own. The scripts here run inside that."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rs_engine.errors import UsageError

SCRIPTS = Path(__file__).parent


@dataclass(frozen=True)
class Peer:
    python: Path
    package: Path
    version: str

    @classmethod
    def at(cls, folder: Path) -> "Peer":
        package = next(folder.glob("lib/python*/site-packages/mmrotate"), None)
        about = package and next(package.parent.glob("*mmrotate-*.dist-info"), None)
        if not (package and about):
            raise UsageError(
                f"{folder} holds no environment with mmrotate. Make one with "
                "benchmarks/install_mmrotate.sh, or give yours with --peer."
            )
        return cls(folder.absolute() / "bin/python", package.absolute(), about.stem.split("-")[-1])

    @property
    def is_old(self) -> bool:
        return self.version.startswith("0.")

    @property
    def oriented_rcnn(self) -> Path:
        name = "oriented-rcnn-le90_r50_fpn_1x_dota.py"
        name = "oriented_rcnn_r50_fpn_1x_dota_le90.py" if self.is_old else name
        return self.package / ".mim/configs/oriented_rcnn" / name

    @property
    def environment(self) -> dict[str, str]:
        """Ours, without what our commands set for their own allocator."""
        ours = {name: v for name, v in os.environ.items() if name != "THP_MEM_ALLOC_ENABLE"}
        # On two threads, the old torch can hang in a convolution's gradient.
        return ours | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"} if self.is_old else ours

    def run(self, log: Path, *arguments: str | Path) -> None:
        with log.open("w") as file:
            command = [self.python, *arguments]
            done = subprocess.run(command, stdout=file, stderr=file, env=self.environment)
        if done.returncode:
            raise self.failure(log)

    def failure(self, log: Path) -> UsageError:
        last = "\n".join(log.read_text(errors="replace").splitlines()[-12:])
        return UsageError(f"mmrotate {self.version} stopped. Its last words:\n{last}")
