"""`rs-bench speed`: us and mmrotate in turn, on the same inputs and the same weights."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from rs_bench import calls
from rs_bench.peer import Peer
from rs_bench.peer_clock import PeerClock, peer_clock
from rs_bench.race import Clock, Timing
from rs_bench.report import Plot, Report, escaped, table
from rs_bench.speed_works import Contender, convolution, make_inputs, operators
from rs_detectors.mmrotate import CheckpointError, import_checkpoint, read_checkpoint
from rs_engine.allocator import keep_large_blocks
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.messages import log

_OPERATORS = {
    "iou": "Rotated IoU, 2,000 × 2,000",
    "nms-0.1": "Rotated NMS at 0.1, 10,000 boxes",
    "nms-0.5": "Rotated NMS at 0.5, 10,000 boxes",
    "roi-align": "RoIAlign and its gradient, 2,000 boxes",
}
_DETECTOR = {"train": "training step", "predict": "prediction"}
_CALLS = "calls"
_DOTA_CLASSES, _CLASS_BIAS = 15, "roi_head.bbox_head.fc_cls.bias"
# torch has no count for this operator. It gets the shapes of its arguments.
_UNCOUNTED = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: (
        lambda queries, keys, *_, **__: 4 * queries.numel() * keys[2]
    )
}


def choose_works(names: Sequence[str]) -> list[str]:
    known, wanted = [*_OPERATORS, *_DETECTOR, _CALLS], {name.lower() for name in names}
    if unknown := wanted - set(known):
        raise UsageError(f"There is no work {min(unknown)!r}. Choose from: {', '.join(known)}.")
    return [name for name in known if name in wanted or not wanted]


def report(
    environment: Path,
    works: Sequence[str],
    checkpoint: Path | None,
    image: Path | None,
    size: int,
    rounds: int,
    device: str,
) -> Report:
    """The counts of calls need no mmrotate, so they can be had alone."""
    timed = [work for work in works if work != _CALLS]
    race = Report("speed", {}, ["# Speed"])
    if timed:
        race = _race(environment, timed, checkpoint, image, size, rounds, device)
    if _CALLS not in works:
        return race
    log.info("Counting calls.")
    rows = calls.count_calls()
    return Report("speed", {**race.results, _CALLS: rows}, [*race.blocks, *calls.blocks(rows)])


def _race(
    environment: Path,
    works: Sequence[str],
    checkpoint: Path | None,
    image: Path | None,
    size: int,
    rounds: int,
    device: str,
) -> Report:
    peer, default = Peer.at(environment), Hardware.choose(device)
    if peer.is_old:
        raise UsageError(f"{environment} has mmrotate {peer.version}. Give a --peer with 1.x.")
    precisions = list(dict.fromkeys([default, Hardware.choose(device, "float32")]))
    weights, classes = _trained(checkpoint) if checkpoint else ({}, _DOTA_CLASSES)
    inputs = {name: x.to(default.device) for name, x in make_inputs(image, size, classes).items()}
    clock = Clock(default.device, rounds)
    with TemporaryDirectory() as name:
        shared = Path(name, "shared.pth")
        changes = {"model.backbone.init_cfg": None, "model.roi_head.bbox_head.num_classes": classes}
        about = {"config": str(peer.oriented_rcnn), "changes": changes, "weights": weights}
        about |= {"checkpoint": str(shared), "device": default.device.type}
        with peer_clock(peer, inputs | about, Path(name)) as theirs:
            timings = [
                timing
                for work, ours in operators(inputs).items()
                if work in works
                for timing in clock.race(theirs, work, {_OPERATORS[work]: ours})
            ]
            imported = import_checkpoint(shared, classes=[f"c{n}" for n in range(classes)])
            contenders = [Contender(imported, False, hardware) for hardware in precisions]
            contenders.append(Contender(imported, True, default))
            rates = {hardware: clock.rate(*convolution(hardware)) for hardware in precisions}
            timings += _detector_timings(clock, theirs, works, contenders, inputs, rates)

    source = f"the weights of {escaped(checkpoint.name)}" if checkpoint else "random weights"
    speeds = " and ".join(f"{rate / 1e9:,.0f} GFLOP/s on {own}" for own, rate in rates.items())
    blocks: list[str | Plot] = [
        f"# Speed against mmrotate {escaped(peer.version)}",
        f"Medians of {rounds} turns each, after warming up. Oriented R-CNN has ResNet-50 and "
        f"{source}, and sees one {size} px window, with 50 objects in training. mmrotate always "
        "runs its plain FPN in float32. FGAA-FPN's two modules are untrained. Each side allocates "
        "memory as its own commands do: ours reuse freed blocks and ask for huge pages.",
        table(
            ["Work", "mmrotate, s", "Ours, s", "Times faster", "Floor, s", "Results"],
            [_cells(timing) for timing in timings],
        ),
        "The floor is the time that our convolutions and matrix products would take at the "
        f"measured rate of a 3×3 convolution: {escaped(speeds)}.",
        _plot(timings),
    ]
    results = {
        "mmrotate": peer.version,
        "weights": checkpoint and checkpoint.name,
        "size": size,
        "flops_per_second": {str(own): rate for own, rate in rates.items()},
        "rows": [asdict(timing) | {"times_faster": timing.times_faster} for timing in timings],
    }
    return Report("speed", results, blocks)


def _detector_timings(
    clock: Clock,
    theirs: PeerClock,
    works: Sequence[str],
    contenders: list[Contender],
    inputs: dict[str, Tensor],
    rates: dict[Hardware, float],
) -> Iterator[Timing]:
    offered = [contender.works(inputs) for contender in contenders]
    for work in filter(_DETECTOR.__contains__, works):
        if work == "predict":
            keep_large_blocks()  # as the `predict` command does
        titles = [
            f"{'FGAA-FPN' if own.full else 'Plain FPN'}, {_DETECTOR[work]}, "
            f"{own.hardware.precision}"
            for own in contenders
        ]
        ours = {title: own[work] for title, own in zip(titles, offered, strict=True)}
        timings = clock.race(theirs, work, ours, warm_up=2)  # The heap settles in the second.
        for own, timing in zip(contenders, timings, strict=True):
            with FlopCounterMode(display=False, custom_mapping=_UNCOUNTED) as counter:
                ours[timing.title]()
            timing.floor = counter.get_total_flops() / rates[own.hardware]
            yield timing


def _trained(checkpoint: Path) -> tuple[dict[str, Any], int]:
    """Its weights and its number of classes. mmrotate's own loader would run its code."""
    try:
        weights = read_checkpoint(checkpoint).weights
    except CheckpointError as error:
        raise UsageError(f"{checkpoint} cannot be used: {error}.") from None
    needed = {"backbone.layer3.5.conv3.weight", "neck.fpn_convs.0.conv.bias", _CLASS_BIAS}
    if not needed <= weights.keys() or "backbone.layer3.6.conv3.weight" in weights:
        raise UsageError(f"{checkpoint} is no Oriented R-CNN with ResNet-50 and FPN. Give one.")
    return weights, len(weights[_CLASS_BIAS]) - 1


def _cells(timing: Timing) -> list[str]:
    seconds = (f"{median(own):.3g}" for own in (timing.theirs, timing.ours))
    floor = "–" if timing.floor is None else f"{timing.floor:.3g}"
    return [timing.title, *seconds, f"{timing.times_faster:.1f}", floor, timing.check]


def _plot(timings: list[Timing]) -> Plot:
    plot, places = Plot("speed", [own.title for own in timings], ["seconds"]), range(len(timings))
    plot.figure.set_figwidth(9)
    (panel,) = plot.panels
    theirs, ours = [median(own.theirs) for own in timings], [median(own.ours) for own in timings]
    panel.hlines(places, ours, theirs, color="#bbbbbb")
    panel.plot([own.floor or torch.nan for own in timings], places, "k|", label="floor")
    panel.plot(ours, places, "o", color="#2f6ba8", label="ours")
    panel.plot(theirs, places, "o", color="#e0782c", label="mmrotate")
    panel.set_xscale("log")
    return plot
