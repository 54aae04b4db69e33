"""Asking a waiting mmrotate process to do one piece of work at a time."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rs_bench.peer import SCRIPTS, Peer

PeerClock = Callable[[str], tuple[float, Tensor]]
"""From the name of some work to mmrotate's seconds and its result."""


@contextmanager
def peer_clock(peer: Peer, inputs: dict[str, Any], scratch: Path) -> Iterator[PeerClock]:
    torch.save(inputs, scratch / "inputs.pt")
    command = [peer.python, SCRIPTS / "timing.py", scratch / "inputs.pt", inputs["device"]]
    pipe = subprocess.PIPE
    with (
        (scratch / "log").open("w") as log,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, env=peer.environment, text=True
        ) as process,
    ):

        def answer() -> float:
            for line in process.stdout or ():
                if line.startswith("seconds "):
                    return float(line.split()[1])
            raise peer.failure(scratch / "log")

        def time(work: str) -> tuple[float, Tensor]:
            print(work, file=process.stdin, flush=True)
            return answer(), torch.load(scratch / "result.pt", weights_only=True)

        answer()  # Its start-up must not share the processor with our first turn.
        yield time
