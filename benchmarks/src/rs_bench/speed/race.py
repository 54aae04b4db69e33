"""Timing mmrotate and our detector in turn, so that a change in the machine's speed hits both."""

import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import Tensor

from rs_bench.parity.agreement import agreement, as_detections
from rs_bench.peer import SCRIPTS, Peer
from rs_bench.speed.works import Work
from rs_engine.messages import log

PeerClock = Callable[[str], tuple[float, Tensor]]
"""A function that takes the name of some work, and returns mmrotate's seconds and its result."""


@dataclass
class Timing:
    """One row of the speed report.

    Attributes:
        ours: Our seconds in each round.
        theirs: mmrotate's seconds in each round.
        floor: The seconds that our convolutions and matrix products alone would take.
        check: How the two sides' results compare, in words.
    """

    title: str
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)
    floor: float | None = None
    check: str = ""

    @property
    def times_faster(self) -> float:
        """mmrotate's median time, divided by ours."""
        return median(self.theirs) / median(self.ours)


@dataclass(frozen=True)
class Race:
    """Times both sides on one device, for a number of rounds."""

    theirs: PeerClock
    device: torch.device
    rounds: int

    def time(self, work: Work) -> tuple[float, Tensor]:
        """Return the seconds that our work takes, and its result on the CPU."""
        started = time.perf_counter()
        result = work()
        torch.get_device_module(self.device).synchronize()
        return time.perf_counter() - started, result.cpu()

    def rate(self, work: Work, operations: int) -> float:
        """Return our best rate at some work, in `operations` a second."""
        return operations / min(self.time(work)[0] for _ in range(20))

    def run(self, work: str, ours: dict[str, Work], warm_up: int = 1) -> list[Timing]:
        """Return a timing for each of our ways to do the named `work`, given by their titles."""
        timings = [Timing(title) for title in ours]
        log.info(f"Timing {work}.")
        for turn in range(-warm_up, self.rounds):
            their_seconds, expected = self.theirs(work)
            for timing in timings:
                seconds, result = self.time(ours[timing.title])
                timing.check = _compared(work, expected, result)
                if turn >= 0:
                    timing.theirs.append(their_seconds)
                    timing.ours.append(seconds)
        return timings


@contextmanager
def peer_clock(peer: Peer, inputs: dict[str, Any], scratch: Path) -> Iterator[PeerClock]:
    """Start `peer/timing.py` on the `inputs`, and yield its clock. Files go in `scratch`."""
    torch.save(inputs, scratch / "inputs.pt")
    command = [peer.python, SCRIPTS / "timing.py", scratch / "inputs.pt", inputs["device"]]
    with answering(command, peer.environment, scratch / "log", peer.failure) as seconds:
        yield lambda work: (seconds(work), torch.load(scratch / "result.pt", weights_only=True))


@contextmanager
def answering(
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    log: Path,
    failure: Callable[[Path], Exception],
) -> Iterator[Callable[[str], float]]:
    """Start a peer's script, and yield a function that asks it for the seconds of some work."""
    pipe = subprocess.PIPE
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=errors, env=environment, text=True
        ) as process,
    ):

        def answer() -> float:
            for line in process.stdout or ():
                if line.startswith("seconds "):
                    return float(line.split()[1])
            raise failure(log)

        def ask(work: str) -> float:
            print(work, file=process.stdin, flush=True)
            return answer()

        answer()  # Wait until it has started, so that it does not slow our first round.
        yield ask


def _compared(work: str, theirs: Tensor, ours: Tensor) -> str:
    """Return a comparison of the results, which shows that both sides did the same job."""
    if work == "train":
        return f"loss {float(ours):.2f}, theirs {float(theirs):.2f}"
    if work == "predict":
        found = agreement([as_detections(theirs)], [as_detections(ours)])
        return f"{found.ours} boxes, theirs {found.theirs}, {found.matched} matching"
    if work.startswith("nms"):
        shared = int(torch.isin(ours, theirs).sum())
        return f"{len(ours):,} kept, {shared:,} of their {len(theirs):,}"
    return f"within {float((ours - theirs).abs().max()):.0e}"
