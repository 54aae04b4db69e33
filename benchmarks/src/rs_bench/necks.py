"""`rs-bench necks`: what each neck costs, counted from its modules."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from rs_bench.baseline import Baseline
from rs_bench.report import Plot, Report, table
from rs_bench.tables import HIGH, LEVELS, LOW
from rs_necks import BFPN, FGAAFPN, FGFM, Involution

_WIDTHS, _SIZE = (256, 512, 1024, 2048), 1024
_REPRODUCED_WITHIN = 0.005


class Cost(NamedTuple):
    parameters: int
    multiply_adds: int


def _fgaa(fgfm: tuple[int, ...], aamha: tuple[int, ...]) -> Callable[..., nn.Module]:
    return partial(FGAAFPN, fgfm_strides=fgfm, aamha_strides=aamha)


# With the millions of parameters and the "GFLOPs" of FGAA-FPN's Table 4.
_NECKS: dict[str, tuple[Callable[..., nn.Module], tuple[float, float] | None]] = {
    "FPN": (_fgaa((), ()), None),
    "FGFM P3–P5": (_fgaa(LOW, ()), (3.79, 72.20)),
    "FGFM P5–P7": (_fgaa(HIGH, ()), (3.78, 60.25)),
    "FGFM P3–P7": (_fgaa(LEVELS, ()), (4.08, 72.39)),
    "AAMHA P3–P5": (_fgaa((), LOW), (4.12, 77.21)),
    "AAMHA P5–P7": (_fgaa((), HIGH), (3.61, 60.88)),
    "AAMHA P3–P7": (_fgaa((), LEVELS), (4.37, 80.94)),
    "FGAA-FPN": (_fgaa(LOW, HIGH), None),
    "BFPN, neither module": (partial(BFPN, mlffm=False, bdlam=False), None),
    "BFPN, MLFFM": (partial(BFPN, bdlam=False), None),
    "BFPN, BDLAM": (partial(BFPN, mlffm=False), None),
    "BFPN": (BFPN, None),
}


@torch.no_grad()
def count(neck: nn.Module, features: list[Tensor]) -> tuple[Cost, Cost]:
    """The cost as the paper counts it, and with everything counted."""
    taps: list[int] = []
    for module in neck.modules():
        if isinstance(module, Involution):  # Its products are elementwise, which torch leaves out.
            module.register_forward_hook(lambda own, _, y: taps.append(y.numel() * own.size**2))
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
    of_uncounted = sum(own.get(layer, 0) for own in inside for layer in layers)
    return (
        Cost(sum(sizes[name] for name in counted), (of_layers - of_uncounted) // 2),
        Cost(sum(sizes.values()), counter.get_total_flops() // 2 + sum(taps)),
    )


def report(baseline: Baseline | None) -> Report:
    rows = [_row(name, *neck) for name, neck in _NECKS.items()]
    guarded = {
        f"{row['neck']}: {measure}": row["everything"][measure]
        for row in rows
        for measure in Cost._fields
    }
    failures = []
    if baseline:
        baseline.require({}, set(guarded))
        failures = [
            f"{name} rose from {baseline.guarded[name]:,.0f} to {value:,}."
            for name, value in guarded.items()
            if value > baseline.guarded.get(name, value)
        ]
    blocks: list[str | Plot] = [
        "# What each neck costs",
        f"Parameters / multiply-adds, for one {_SIZE} px image and ResNet-50's widths.",
        table(
            ["Neck", "Paper", "Ours, counted its way", "Ours, everything counted"],
            [_cells(row) for row in rows],
        ),
        "FGAA-FPN's Table 4 counts convolutions, but not FGFM's weight generator. For BFPN, "
        "which has no published figure, that way counts each weight's mean. Everything adds the "
        "generator, attention's matrix products, each weight's σ and involution's products. "
        "Neither counts norms, activations or BDLAM's small Fourier transforms.",
        _plot(rows),
    ]
    return Report("necks", {"rows": rows, "guarded": guarded}, blocks, failures)


def _row(
    name: str, make: Callable[..., nn.Module], published: tuple[float, float] | None
) -> dict[str, Any]:
    # On the CPU, torch counts fused attention as nothing. BDLAM runs only on a real device.
    with torch.device("cpu" if name.startswith("BFPN") else "meta"):
        sides = [_SIZE // (4 << level) for level in range(len(_WIDTHS))]
        features = [torch.zeros(1, width, n, n) for width, n in zip(_WIDTHS, sides, strict=True)]
        its_way, everything = count(make(_WIDTHS), features)
    paper = published and Cost(round(published[0] * 1e6), round(published[1] * 1e9))
    gaps = [abs(a / b - 1) for a, b in zip(its_way, paper or (), strict=False)]
    return {
        "neck": name,
        "paper": paper and paper._asdict(),
        "counted_its_way": its_way._asdict(),
        "everything": everything._asdict(),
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
        *(f"{own['parameters']:,} / {own['multiply_adds'] / 1e9:,.2f} G" for own in ours),
    ]


def _plot(rows: list[dict[str, Any]]) -> Plot:
    labels = ["parameters, millions", "multiply-adds, billions"]
    plot, places = Plot("necks", [row["neck"] for row in rows], labels), range(len(rows))
    for panel, measure, unit in zip(plot.panels, Cost._fields, (1e6, 1e9), strict=True):
        for key, colour in (("everything", "#a9c6e4"), ("counted_its_way", "#2f6ba8")):
            values = [row[key][measure] / unit for row in rows]
            panel.barh(places, values, 0.7, color=colour, label=key.replace("_", " "))
        published = [row["paper"][measure] / unit if row["paper"] else torch.nan for row in rows]
        panel.plot(published, places, "D", color="#e0782c", label="paper")
    plot.panels[1].set(xscale="log", xlim=(10, None))
    return plot
