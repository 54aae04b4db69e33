"""The `rs-bench` command. Each subcommand loads torch only once it runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from rs_engine.choices import Precision
from rs_engine.cli import options
from rs_engine.cli.main import command_group, run_commands
from rs_engine.cli.printing import print_json, print_lines
from rs_engine.messages import log

if TYPE_CHECKING:
    from rs_bench.report import Report

Out = Annotated[Path, Option(help="The folder for the report.")]
Data = Annotated[
    Path | None, Argument(help="A labelled dataset.", show_default="synthetic demo scenes")
]
Baseline = Annotated[
    Path | None, Option(help="An earlier report's JSON. Exit with 1 if this one is worse.")
]
StudyFolder = Annotated[
    Path | None,
    Option(help="The folder for the runs and the report.", show_default="one under runs"),
]
Peer = Annotated[Path, Option(help="mmrotate's environment: see install_mmrotate.sh.")]
_PEER = Path(".peers/mmrotate")

cli = command_group("Measure the two detectors. Each command writes JSON and a Markdown report.")


@cli.command()
def necks(
    out: Out = Path("runs/bench-necks"), baseline: Baseline = None, as_json: options.Json = False
) -> None:
    """Count the parameters and multiply-adds of every neck."""
    from rs_bench import necks
    from rs_bench.baseline import read_baseline

    _publish(necks.report(read_baseline(baseline, "necks")), out, as_json)


@cli.command()
@options.adding(options.label_options)
def accuracy(
    labels: dict[str, Any],
    data: Data = None,
    tables: Annotated[
        list[str] | None,
        Option(
            "--table",
            help="fgaa-3, -4 or -5; bayes-2, -3, -4, -5 or -neck. Repeatable.",
            show_default="fgaa-3",
        ),
    ] = None,
    rows: Annotated[
        str, Option(metavar="A,B", help="Train only these rows.", show_default="all")
    ] = "",
    preset: Annotated[str, Option(help="small, or the papers' own recipes: paper.")] = "small",
    steps: Annotated[
        int | None, Option(min=1, help="For each run.", show_default="600; the paper's 12 epochs")
    ] = None,
    seeds: Annotated[int, Option(min=1, max=100, help="Runs of each row.")] = 2,
    sets: options.Sets = None,
    out: StudyFolder = None,
    baseline: Baseline = None,
    as_json: options.Json = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = Precision.AUTO,
) -> None:
    """Train and score the rows of the papers' tables. Run it again to go on where it stopped."""
    from rs_bench import accuracy
    from rs_bench.baseline import read_baseline
    from rs_bench.study import Study
    from rs_bench.tables import choose_tables
    from rs_engine.config.overrides import parse_assignments
    from rs_engine.hardware import Hardware

    earlier, preset = read_baseline(baseline, "accuracy"), preset.lower()
    chosen = choose_tables(tables or ["fgaa-3"], options.listed(rows), preset)
    out = out or _folder("accuracy", data)
    hardware = Hardware.choose(device, precision)
    study = Study.open(out, data, labels, preset, steps, parse_assignments(sets or ()), hardware)
    _publish(accuracy.report(study, chosen, seeds, earlier), out, as_json)


@cli.command()
@options.adding(options.label_options)
def uncertainty(
    labels: dict[str, Any],
    data: options.Data,
    model: Annotated[
        Path | None,
        Option(help="A `bayes-rcnn` model of DATA, trained for longer.", show_default="none"),
    ] = None,
    leave_out: Annotated[
        str,
        Option(metavar="A,B", help="The classes to leave out.", show_default="the two most apart"),
    ] = "",
    steps: Annotated[int, Option(min=1, help="For each of three runs.")] = 1000,
    draws: Annotated[int, Option(min=2, max=256, help="Of the weights.")] = 30,
    sets: options.Sets = None,
    out: StudyFolder = None,
    as_json: options.Json = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = Precision.AUTO,
) -> None:
    """Test what Bayes R-CNN's uncertainty tells, and whether calibration keeps its promises."""
    from rs_bench.study import Study
    from rs_bench.uncertainty.measure import report
    from rs_engine.config.overrides import parse_assignments
    from rs_engine.hardware import Hardware

    out, hardware = out or _folder("uncertainty", data), Hardware.choose(device, precision)
    study = Study.open(out, data, labels, "small", steps, parse_assignments(sets or ()), hardware)
    _publish(report(study, options.listed(leave_out), model, draws), out, as_json)


def _folder(benchmark: str, data: Path | None) -> Path:
    return Path("runs", f"bench-{benchmark}-{data.resolve().name if data else 'demo'}")


@cli.command()
def speed(
    checkpoint: Annotated[
        Path | None,
        Option(help="A trained Oriented R-CNN of mmrotate 1.x.", show_default="random weights"),
    ] = None,
    image: Annotated[
        Path | None, Option(help="Repeated to fill the window.", show_default="a synthetic scene")
    ] = None,
    size: Annotated[int, Option(min=128, max=4096, help="The window's side.")] = 1024,
    rounds: Annotated[int, Option(min=1, help="Timed turns, after warming up.")] = 3,
    only: Annotated[
        str,
        Option(metavar="A,B", help="Of iou, nms-0.1, nms-0.5, roi-align, train, predict, calls."),
    ] = "",
    peer: Peer = _PEER,
    out: Out = Path("runs/bench-speed"),
    as_json: options.Json = False,
    device: options.DeviceOption = "cpu",
) -> None:
    """Time us and mmrotate in turn, on the same inputs and weights, and count a GPU's calls."""
    from rs_bench import speed

    works = speed.choose_works(options.listed(only))
    _publish(speed.report(peer, works, checkpoint, image, size, rounds, device), out, as_json)


@cli.command()
@options.adding(options.label_options)
def parity(
    labels: dict[str, Any],
    data: Data = None,
    peer: Peer = _PEER,
    depth: Annotated[int, Option(help="The ResNet's: 18, 34, 50, 101 or 152.")] = 18,
    steps: Annotated[int, Option(min=1, help="Of training in mmrotate.")] = 40,
    out: Out = Path("runs/bench-parity"),
    as_json: options.Json = False,
) -> None:
    """Train in mmrotate 0.3 or 1.x, import the checkpoint, and compare the detections."""
    from rs_bench import parity

    _publish(parity.report(data, labels, peer, depth, steps, out), out, as_json)


def _publish(report: "Report", out: Path, as_json: bool) -> None:
    page = report.save(out)
    if as_json:
        print_json(report.content)
    else:
        print_lines(report.markdown(), "")
    log.info("\n".join([f"Report: {page}", *report.failures]))
    if report.failures:
        raise Exit(1)


def main() -> None:
    run_commands(cli)
