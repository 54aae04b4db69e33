"""`rs-bench necks`: each neck's parameters and multiply-adds, counted by running it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from rs_bench.accuracy.tables import ALL, HIGH, LOW
from rs_bench.baseline import Baseline
from rs_bench.report import BLUE, ORANGE, Plot, Report, table
from rs_necks import BFPN, FGAAFPN, FGFM, Involution

_WIDTHS, _SIZE = (256, 512, 1024, 2048), 1024
_REPRODUCED_WITHIN = 0.005
_BARS = ("everything", "in full", "#a9c6e4"), ("counted_its_way", "as in the paper", BLUE)


class Cost(NamedTuple):
    """The size of a module, and its arithmetic for one image."""

    parameters: int
    multiply_adds: int


def _fgaa(fgfm: tuple[int, ...], aamha: tuple[int, ...]) -> Callable[..., nn.Module]:
    return partial(FGAAFPN, fgfm_strides=fgfm, aamha_strides=aamha)


# Each neck's maker, and its millions of parameters and its "GFLOPs" in FGAA-FPN's Table 4.
_NECKS: dict[str, tuple[Callable[..., nn.Module], tuple[float, float] | None]] = {
    "FPN": (_fgaa((), ()), None),
    "FGFM P3–P5": (_fgaa(LOW, ()), (3.79, 72.20)),
    "FGFM P5–P7": (_fgaa(HIGH, ()), (3.78, 60.25)),
    "FGFM P3–P7": (_fgaa(ALL, ()), (4.08, 72.39)),
    "AAMHA P3–P5": (_fgaa((), LOW), (4.12, 77.21)),
    "AAMHA P5–P7": (_fgaa((), HIGH), (3.61, 60.88)),
    "AAMHA P3–P7": (_fgaa((), ALL), (4.37, 80.94)),
    "FGAA-FPN": (_fgaa(LOW, HIGH), None),
    "BFPN, neither module": (partial(BFPN, mlffm=False, bdlam=False), None),
    "BFPN, MLFFM": (partial(BFPN, bdlam=False), None),
    "BFPN, BDLAM": (partial(BFPN, mlffm=False), None),
    "BFPN": (BFPN, None),
}


@torch.no_grad()
def count(neck: nn.Module, features: list[Tensor]) -> tuple[Cost, Cost]:
    """Return a neck's cost on the backbone's `features`, as the paper counts it and in full."""
    taps: list[int] = []
    for module in neck.modules():
        if isinstance(module, Involution):  # Its products are elementwise, which torch leaves out.
            module.register_forward_hook(lambda op, _, y: taps.append(y.numel() * op.size**2))
    with FlopCounterMode(display=False) as counter:
        neck.eval()(features)

    uncounted = [
        f"{name}.{part}"
        for name, module in neck.named_modules()
        if isinstance(module, FGFM)
        for part in ("generator", "calibration")
    ]
    sizes = {name: parameter.numel() for name, parameter in neck.named_parameters()}
    counted = [n for n in sizes if not n.startswith(tuple(uncounted)) and ".rho_" not in n]
    flops, root = counter.get_flop_counts(), type(neck).__name__
    layers = [torch.ops.aten.convolution]
    if isinstance(neck, BFPN):  # BDLAM's 1×1 convolutions are written as linear layers.
        layers += [torch.ops.aten.mm, torch.ops.aten.addmm]
    of_layers = sum(flops["Global"].get(layer, 0) for layer in layers)
    inside = [flops.get(f"{root}.{name}", {}) for name in uncounted]
    of_uncounted = sum(part.get(layer, 0) for part in inside for layer in layers)
    return (
        Cost(sum(sizes[name] for name in counted), (of_layers - of_uncounted) // 2),
        Cost(sum(sizes.values()), counter.get_total_flops() // 2 + sum(taps)),
    )


def report(baseline: Baseline | None = None) -> Report:
    """Return every neck's cost. A count fails if it is higher than in the `baseline`."""
    rows = [_row(name, *neck) for name, neck in _NECKS.items()]
    guarded = {
        f"{row['neck']}: {measure}": row["everything"][measure]
        for row in rows
        for measure in Cost._fields
    }
    failures = [
        f"{name} rose from {before:,.0f} to {guarded[name]:,}."
        for name, before in (baseline.figures(guarded, {}) if baseline else {}).items()
        if guarded[name] > before
    ]
    blocks: list[str | Plot] = [
        "# What each neck costs",
        f"Each cell has parameters / multiply-adds, for ResNet-50's maps of one {_SIZE} px image.",
        table(
            ["Neck", "Paper", "Ours, counted as in the paper", "Ours, counted in full"],
            [_cells(row) for row in rows],
        ),
        "FGAA-FPN's Table 4 counts convolutions, but not FGFM's weight generator. BFPN has no "
        "published figure, and there we count each weight's mean. The full count adds the "
        "generator, attention's matrix products, each weight's σ and involution's products. "
        "Neither count includes norms, activations or BDLAM's small Fourier transforms.",
        _plot(rows),
    ]
    return Report("necks", {"rows": rows, "guarded": guarded}, blocks, failures)


def _row(
    name: str, make: Callable[..., nn.Module], published: tuple[float, float] | None
) -> dict[str, Any]:
    """Return one neck's results, and whether they reproduce the `published` figures."""
    # On the CPU, torch counts fused attention as nothing. BDLAM runs only on a real device.
    with torch.device("cpu" if name.startswith("BFPN") else "meta"):
        sides = [_SIZE // (4 << level) for level in range(len(_WIDTHS))]
        features = [torch.zeros(1, width, n, n) for width, n in zip(_WIDTHS, sides, strict=True)]
        as_in_paper, in_full = count(make(_WIDTHS), features)
    paper = published and Cost(round(published[0] * 1e6), round(published[1] * 1e9))
    gaps = [abs(a / b - 1) for a, b in zip(as_in_paper, paper or (), strict=False)]
    return {
        "neck": name,
        "paper": paper and paper._asdict(),
        "counted_its_way": as_in_paper._asdict(),
        "everything": in_full._asdict(),
        "reproduced": max(gaps) <= _REPRODUCED_WITHIN if paper else None,
    }


def _cells(row: dict[str, Any]) -> list[str]:
    paper = "–"
    if cost := row["paper"]:
        paper = f"{cost['parameters'] / 1e6:.2f} M / {cost['multiply_adds'] / 1e9:.2f} G"
        paper += "" if row["reproduced"] else ", not reproduced"
    ours = (row["counted_its_way"], row["everything"])
    return [
        row["neck"],
        paper,
        *(f"{way['parameters']:,} / {way['multiply_adds'] / 1e9:,.2f} G" for way in ours),
    ]


def _plot(rows: list[dict[str, Any]]) -> Plot:
    labels = ["parameters, millions", "multiply-adds, billions"]
    plot, lines = Plot("necks", [row["neck"] for row in rows], labels), range(len(rows))
    for panel, measure, unit in zip(plot.panels, Cost._fields, (1e6, 1e9), strict=True):
        for key, label, colour in _BARS:
            values = [row[key][measure] / unit for row in rows]
            panel.barh(lines, values, 0.7, color=colour, label=label)
        published = [row["paper"][measure] / unit if row["paper"] else torch.nan for row in rows]
        panel.plot(published, lines, "D", color=ORANGE, label="paper")
    plot.panels[1].set(xscale="log", xlim=(10, None))
    return plot
