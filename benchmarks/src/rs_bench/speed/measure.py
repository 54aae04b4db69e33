"""`rs-bench speed`: timing our detector and mmrotate's, on the same inputs and weights."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from rs_bench.cost import calls
from rs_bench.peer import Peer
from rs_bench.report import BLUE, ORANGE, Plot, Report, escaped, table
from rs_bench.speed.race import Race, Timing, peer_clock
from rs_bench.speed.works import Contender, convolution, make_inputs, operators
from rs_detectors.mmrotate import CheckpointError, import_checkpoint, read_checkpoint
from rs_engine.allocator import keep_large_blocks
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.messages import log
from rs_imagery.words import counted

_OPERATORS = {
    "iou": "Rotated IoU, 2,000 × 2,000",
    "nms-0.1": "Rotated NMS at 0.1, 10,000 boxes",
    "nms-0.5": "Rotated NMS at 0.5, 10,000 boxes",
    "roi-align": "RoIAlign and its gradient, 2,000 boxes",
}
_DETECTOR = {"train": "training step", "predict": "prediction"}
_CALLS = "calls"
_DOTA_CLASSES, _CLASS_BIAS = 15, "roi_head.bbox_head.fc_cls.bias"
# torch has no formula for this operator's arithmetic. Ours is given its arguments' shapes.
_UNCOUNTED = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: (
        lambda queries, keys, *_, **__: 4 * queries.numel() * keys[2]
    )
}


@dataclass(frozen=True)
class Contest:
    """What both sides are timed on. The fields are the options of `rs-bench speed`."""

    peer: Path
    checkpoint: Path | None = None
    image: Path | None = None
    size: int = 1024
    rounds: int = 3
    device: str = "cpu"


def report(contest: Contest, only: Sequence[str] = ()) -> Report:
    """Return the times of the named pieces of work, or of all. `calls` needs no mmrotate."""
    known = [*_OPERATORS, *_DETECTOR, _CALLS]
    wanted = {name.lower() for name in only or known}
    if unknown := wanted - set(known):
        raise UsageError(f"--only has no choice {min(unknown)!r}. Choose from: {', '.join(known)}.")
    works = [work for work in known if work in wanted - {_CALLS}]
    timed = _timed(contest, works) if works else Report("speed", {}, ["# Speed"])
    if _CALLS not in wanted:
        return timed
    log.info("Counting calls.")
    rows = calls.count_calls()
    return Report("speed", {**timed.results, _CALLS: rows}, [*timed.blocks, *calls.blocks(rows)])


def _timed(contest: Contest, works: Sequence[str]) -> Report:
    peer, default = Peer.at(contest.peer, old_too=False), Hardware.choose(contest.device)
    precisions = list(dict.fromkeys([default, Hardware.choose(contest.device, "float32")]))
    checkpoint, size = contest.checkpoint, contest.size
    weights, classes = _trained(checkpoint) if checkpoint else ({}, _DOTA_CLASSES)
    inputs = make_inputs(contest.image, size, classes)
    inputs = {name: tensor.to(default.device) for name, tensor in inputs.items()}
    with TemporaryDirectory() as scratch:
        shared = Path(scratch, "shared.pth")
        changes = {"model.backbone.init_cfg": None, "model.roi_head.bbox_head.num_classes": classes}
        about = {"config": str(peer.oriented_rcnn), "changes": changes, "weights": weights}
        about |= {"checkpoint": str(shared), "device": default.device.type}
        with peer_clock(peer, inputs | about, Path(scratch)) as theirs:
            race = Race(theirs, default.device, contest.rounds)
            timings = [
                timing
                for work, ours in operators(inputs).items()
                if work in works
                for timing in race.run(work, {_OPERATORS[work]: ours})
            ]
            imported = import_checkpoint(shared, classes=[f"c{n}" for n in range(classes)])
            contenders = [Contender(imported, False, hardware) for hardware in precisions]
            contenders.append(Contender(imported, True, default))
            rates = {hardware: race.rate(*convolution(hardware)) for hardware in precisions}
            timings += _detector_timings(race, works, contenders, inputs, rates)

    source = f"the weights of {escaped(checkpoint.name)}" if checkpoint else "random weights"
    speeds = " and ".join(f"{rate / 1e9:,.0f} GFLOP/s on {on}" for on, rate in rates.items())
    heading = ["Work", "mmrotate, s", "Ours, s", "Times faster", "Floor, s", "Results"]
    blocks: list[str | Plot] = [
        f"# Speed against mmrotate {escaped(peer.version)}",
        f"Each time is the median of {counted(contest.rounds, 'round')}, after warming up. "
        f"Oriented R-CNN has ResNet-50 and {source}. It sees one {size} px window, with 50 objects "
        "in training. mmrotate always runs its plain FPN in float32. FGAA-FPN's two modules are "
        "untrained. Each side allocates memory as its commands do, so ours reuses freed blocks "
        "and asks for huge pages.",
        table(heading, [_cells(timing) for timing in timings]),
        "The floor is the time that our convolutions and matrix products would take at the "
        f"measured rate of a 3×3 convolution: {escaped(speeds)}.",
        _plot(timings),
    ]
    results = {
        "mmrotate": peer.version,
        "weights": checkpoint and checkpoint.name,
        "size": size,
        "flops_per_second": {str(hardware): rate for hardware, rate in rates.items()},
        "rows": [asdict(timing) | {"times_faster": timing.times_faster} for timing in timings],
    }
    return Report("speed", results, blocks)


def _detector_timings(
    race: Race,
    works: Sequence[str],
    contenders: list[Contender],
    inputs: dict[str, Tensor],
    rates: dict[Hardware, float],
) -> Iterator[Timing]:
    """Yield each contender's timing in training and in prediction, with its floor."""
    offered = [(contender, contender.works(inputs)) for contender in contenders]
    for work in filter(_DETECTOR.__contains__, works):
        if work == "predict":
            keep_large_blocks()  # The `predict` command does the same.
        ours = {contender.title(_DETECTOR[work]): ready[work] for contender, ready in offered}
        timings = race.run(work, ours, warm_up=2)  # The heap settles in the second round.
        for contender, timing in zip(contenders, timings, strict=True):
            with FlopCounterMode(display=False, custom_mapping=_UNCOUNTED) as counter:
                ours[timing.title]()
            timing.floor = counter.get_total_flops() / rates[contender.hardware]
            yield timing


def _trained(checkpoint: Path) -> tuple[dict[str, Any], int]:
    """Return a checkpoint's weights and its number of classes, without running code from it."""
    try:
        weights = read_checkpoint(checkpoint).weights
    except CheckpointError as error:
        raise UsageError(f"{checkpoint} cannot be used: {error}.") from None
    needed = {"backbone.layer3.5.conv3.weight", "neck.fpn_convs.0.conv.bias", _CLASS_BIAS}
    if not needed <= weights.keys() or "backbone.layer3.6.conv3.weight" in weights:
        raise UsageError(
            f"{checkpoint} is not an Oriented R-CNN with ResNet-50 and FPN. "
            "`rs-bench parity --depth 50` makes one."
        )
    return weights, len(weights[_CLASS_BIAS]) - 1


def _cells(timing: Timing) -> list[str]:
    seconds = (f"{median(side):.3g}" for side in (timing.theirs, timing.ours))
    floor = "–" if timing.floor is None else f"{timing.floor:.3g}"
    return [timing.title, *seconds, f"{timing.times_faster:.1f}", floor, timing.check]


def _plot(timings: list[Timing]) -> Plot:
    plot, rows = Plot("speed", [row.title for row in timings], ["seconds"]), range(len(timings))
    plot.figure.set_figwidth(9)
    (panel,) = plot.panels
    theirs, ours = [median(row.theirs) for row in timings], [median(row.ours) for row in timings]
    panel.hlines(rows, ours, theirs, color="#bbbbbb")
    panel.plot([row.floor or torch.nan for row in timings], rows, "k|", label="floor")
    panel.plot(ours, rows, "o", color=BLUE, label="ours")
    panel.plot(theirs, rows, "o", color=ORANGE, label="mmrotate")
    panel.set_xscale("log")
    return plot
