"""Timing the two sides in turn, so that both meet the same state of the machine."""

import time
from dataclasses import dataclass, field
from statistics import median

import torch
from torch import Tensor

from rs_bench.parity import agreement, as_detections
from rs_bench.peer_clock import PeerClock
from rs_bench.speed_works import Work
from rs_engine.messages import log


@dataclass
class Timing:
    """Each list has the seconds of each round."""

    title: str
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)
    floor: float | None = None
    check: str = ""

    @property
    def times_faster(self) -> float:
        return median(self.theirs) / median(self.ours)


@dataclass(frozen=True)
class Clock:
    device: torch.device
    rounds: int

    def time(self, work: Work) -> tuple[float, Tensor]:
        started = time.perf_counter()
        result = work()
        torch.get_device_module(self.device).synchronize()
        return time.perf_counter() - started, result.cpu()

    def rate(self, work: Work, operations: int) -> float:
        return operations / min(self.time(work)[0] for _ in range(20))

    def race(
        self, theirs: PeerClock, work: str, ours: dict[str, Work], warm_up: int = 1
    ) -> list[Timing]:
        """Each round, mmrotate does `work`, then we do it in each of our ways, by title."""
        timings = [Timing(title) for title in ours]
        log.info(f"Timing {work}.")
        for turn in range(-warm_up, self.rounds):
            their_seconds, expected = theirs(work)
            for timing in timings:
                seconds, result = self.time(ours[timing.title])
                timing.check = _compared(work, expected, result)
                if turn >= 0:
                    timing.theirs.append(their_seconds)
                    timing.ours.append(seconds)
        return timings


def _compared(work: str, theirs: Tensor, ours: Tensor) -> str:
    """Evidence that both sides did the same job."""
    if work == "train":
        return f"loss {float(ours):.2f}, theirs {float(theirs):.2f}"
    if work == "predict":
        found = agreement([as_detections(theirs)], [as_detections(ours)])
        return f"{found.ours} boxes, theirs {found.theirs}, {found.matched} twins"
    if work.startswith("nms"):
        return (
            f"{len(ours):,} kept, {int(torch.isin(ours, theirs).sum()):,} of their {len(theirs):,}"
        )
    return f"within {float((ours - theirs).abs().max()):.0e}"
