"""The page that sums up a folder of results for a colleague. It is one file with no scripts."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from rs_engine.detection.totals.searched import Census, Total, joined
from rs_engine.detection.totals.summary_map import SummaryMap
from rs_engine.detection.totals.zones import ZoneCounts
from rs_engine.detection.trained import TrainedDetector
from rs_imagery.drawing.boxes import class_colour
from rs_imagery.raster.bands.layout import COLOURS
from rs_imagery.words import counted

_MOST_ROWS, _BINS, _TIP_CLASSES, _MOST_NAMED = 200, 30, 8, 30
_NAMING = ("name", "label", "title", "id")


def write_summary(
    path: Path,
    model: TrainedDetector,
    census: Census,
    zones: ZoneCounts | None,
    thumbnails: Mapping[str, bytes],
    inputs: Sequence[str],
    notes: Sequence[str],
) -> None:
    """Write the page. It names the `inputs`, but holds no folder's path."""
    from jinja2 import Environment, PackageLoader

    colours = {model.classes[n]: f"rgb{class_colour(n)}" for n in census.labels}
    notes = [note.replace("`", "") for note in (*notes, *_doubts(census))]
    content: dict[str, Any] = {"colours": colours, "notes": notes}
    content["totals"] = [[name, *_cells(total)] for name, total in census.totals.items()]
    content["area"] = census.mapped and _area(shapely.union_all(census.seen).area)
    if on_map := SummaryMap.of(census):
        content |= {"map": on_map, "picture": on_map.picture(thumbnails)}
        content["outlines"] = list(_outlines(on_map, zones)) if zones else []
        if zones and len(content["outlines"]) <= _MOST_NAMED:
            spots = zip(on_map.middles(list(zones.shapes)), _zone_names(zones), strict=True)
            content["zone_names"] = [(*spot, name) for spot, name in spots if spot]
    if zones:
        content |= {"zone_rows": _zone_rows(zones), "zone_count": len(zones.seen)}
    content["sizes"] = None if model.settings.data.points else _histogram(census)
    content |= {"model": dict(_about(model)), "inputs": inputs, "most_rows": _MOST_ROWS}
    environment = Environment(loader=PackageLoader("rs_engine.reports"), autoescape=True)
    page = environment.get_template("summary.html").render(content)
    path.write_text(page, encoding="utf-8", errors="replace")


def _doubts(census: Census) -> Iterator[str]:
    if census.overlap:
        yield "There is no total, because the images overlap, and were not searched as a mosaic."
    if census.failed:
        yield f"{counted(census.failed, 'further image')} could not be read, so there is no total."
    if census.familiar < 1:
        yield (
            f"{100 * (1 - census.familiar):.3g} % of the imagery is unfamiliar to the model. "
            "Where that is over 5 %, a count has no interval, and may be far from the truth."
        )
    if lost := len(census.images) - len(census.mapped):
        yield f"The map leaves out {counted(lost, 'image')} without a georeference."


def _cells(total: Total) -> list[str]:
    expected = "" if total["expected"] is None else f"{total['expected']:,.1f}"
    interval = "" if total["low"] is None else "{low:,} to {high:,}".format(**total)
    return [f"{total['kept']:,}", expected, interval]


def _area(square_metres: float) -> str:
    return (
        f"{square_metres / 1e6:,.2f} km²"
        if square_metres >= 1e6
        else f"{square_metres / 1e4:,.2f} ha"
    )


def _zone_names(zones: ZoneCounts) -> list[str]:
    """Return what to call each zone: the field that is most like a name, or else the first."""
    fields = zones.zones.fields
    field = next((name for word in _NAMING for name in fields if word in name.lower()), None)
    return [str("" if name is None else name) for name in fields[field or next(iter(fields))]]


def _outlines(on_map: SummaryMap, zones: ZoneCounts) -> Iterator[tuple[str, str]]:
    """Yield the SVG path and the tooltip of each zone on the map."""
    rows = zip(on_map.paths(list(zones.shapes)), _zone_names(zones), zones.totals, strict=True)
    for path, name, totals in rows:
        commonest = sorted(totals.items(), key=lambda pair: -pair[1]["kept"])[:_TIP_CLASSES]
        found = ", ".join(f"{total['kept']:,} {kind}" for kind, total in commonest if total["kept"])
        if path:
            yield path, f"{name}: {found or ('no objects' if totals else 'no figures')}"


def _zone_rows(zones: ZoneCounts) -> list[list[str]]:
    """Return a row for each class that a zone has, and one for a zone that has none."""
    rows, names = [], _zone_names(zones)
    kept = [
        sum(total["kept"] for total in totals.values()) - (not totals) for totals in zones.totals
    ]
    for zone in np.argsort(np.negative(kept), kind="stable")[: _MOST_ROWS + 1].tolist():
        seen, totals = f"{100 * zones.seen[zone]:.0f} %", zones.totals[zone]
        present = [n for n, t in totals.items() if t["kept"] or (t["expected"] or 0) >= 0.5]
        for name in present:
            density = zones.figures(zone, name)[-1]
            rows.append([names[zone], name, *_cells(totals[name]), f"{density or 0:,.1f}", seen])
        if not present:
            rows.append([names[zone], "any" * bool(totals), "0" * bool(totals), "", "", "", seen])
    return rows


def _histogram(census: Census) -> dict[str, Any] | None:
    """Return stacked bars of the objects' lengths, each as a class, a bin, a start and a count."""
    metres = len(census.mapped) == len(census.images)
    tally = joined([image.tally for image in census.images])
    units = [(image.gsd or 1) if metres else 1 for image in census.images]
    lengths = tally.length * np.repeat(units, [len(image.tally.kept) for image in census.images])
    lengths, labels = lengths[tally.kept > 0], tally.label[tally.kept > 0]
    if not len(lengths):
        return None
    longest = float(np.quantile(lengths, 0.995, method="higher"))
    unit = 10 ** np.floor(np.log10(longest / _BINS))
    step = unit * min(times for times in (1, 2, 5, 10) if times * unit * _BINS > longest)
    bins, tops, bars = (lengths // step).clip(max=_BINS - 1).astype(int), np.zeros(_BINS, int), []
    for label in census.labels:
        counts = np.bincount(bins[labels == label], minlength=_BINS)
        name = census.confidence.classes[label]
        bars += [(name, n, tops[n], counts[n]) for n in np.flatnonzero(counts)]
        tops += counts
    unit_name = "m" if metres else "px"
    return {"bars": bars, "bins": _BINS, "step": step, "most": tops.max(), "unit": unit_name}


def _about(model: TrainedDetector) -> Iterator[tuple[str, str]]:
    data, calibration = model.settings.data, model.calibration
    if model.file:
        yield "File", "/".join(model.file.parts[-2:])
    yield "Made by", model.kind
    yield "Checksum", model.checksum()
    yield "Classes", ", ".join(model.classes)
    yield "Bands", ", ".join(dict.fromkeys(data.band_names or COLOURS))
    yield "Resolution", f"{data.gsd:.3g} m a pixel" if data.gsd else "unknown"
    yield "Calibrated on", counted(calibration.images, "image") if calibration else "nothing"
