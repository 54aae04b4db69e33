"""The `rs-bench` command. A subcommand imports torch only after its paths have been checked."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from rs_bench.peer import Peer
from rs_engine.choices import Precision
from rs_engine.cli import options
from rs_engine.cli.main import command_group, run_commands
from rs_engine.cli.options import adding, existing, existing_model, label_options, listed
from rs_engine.cli.printing import print_json, print_lines
from rs_engine.errors import UsageError
from rs_engine.messages import log

if TYPE_CHECKING:
    from rs_bench.accuracy.study import Study
    from rs_bench.report import Report

_PEER = Path(".peers/mmrotate")


def _checked_peer(folder: Path) -> Path:
    """Refuse a mistyped `--peer`. The default may be missing, since some work needs no peer."""
    if folder != _PEER:
        Peer.at(folder)
    return folder


def _optional_path(about: str, default: str, kind: Any = Option) -> Any:
    """Return an option, or another `kind` of parameter, whose path must exist if it is given."""
    return kind(help=about, show_default=default, callback=existing)


DataOrDemo = Annotated[Path | None, _optional_path("A dataset.", "synthetic scenes", Argument)]
Baseline = Annotated[
    Path | None, _optional_path("An earlier report's JSON file. Fail if this one is worse.", "none")
]
PeerOption = Annotated[
    Path, Option(help="mmrotate's environment: see install_mmrotate.sh.", callback=_checked_peer)
]


@dataclass(frozen=True)
class Output:
    """The options of every command, which say where its report goes."""

    out: Annotated[
        Path | None, Option(help="The folder for the results.", show_default="one under runs")
    ] = None
    as_json: options.Json = False

    def folder(self, name: str) -> Path:
        """Return the folder that was given, or else `runs/bench-NAME`."""
        return self.out or Path("runs", f"bench-{name}")

    def publish(self, report: "Report", folder: Path | None = None) -> None:
        """Save and print the report. Exit with status 1 if it has failures."""
        page = report.save(folder or self.folder(report.name))
        if self.as_json:
            print_json(report.content)
        else:
            print_lines(report.markdown(), "")
        log.info("\n".join([f"Report: {page}", *report.failures]))
        if report.failures:
            raise Exit(1)


@dataclass(frozen=True)
class Training:
    """The options of the commands that train a study."""

    sets: options.Sets = None
    device: options.DeviceOption = "auto"
    precision: options.PrecisionOption = Precision.AUTO

    @property
    def changes(self) -> dict[str, Any]:
        """The settings that `--set` gives."""
        from rs_engine.config.overrides import parse_assignments

        return parse_assignments(self.sets or ())

    def study(self, out: Path, data: Path | None, **choices: Any) -> "Study":
        """Return the study in `out`. The `choices` are the other arguments of `Study`."""
        from rs_bench.accuracy.study import Study
        from rs_engine.hardware import Hardware

        hardware = Hardware.choose(self.device, self.precision)
        return Study(out, data, hardware, self.changes, **choices)


cli = command_group("Measure the two detectors. Each command writes JSON and a Markdown report.")


@cli.command()
@adding(Output)
def necks(output: Output, baseline: Baseline = None) -> None:
    """Count the parameters and multiply-adds of every neck."""
    from rs_bench.baseline import read_baseline
    from rs_bench.cost.necks import report

    output.publish(report(read_baseline(baseline, "necks")))


@cli.command()
@adding(Output, Training, label_options)
def accuracy(
    output: Output,
    training: Training,
    labels: dict[str, Any],
    data: Annotated[
        list[Path] | None, _optional_path("One dataset or several.", "synthetic scenes", Argument)
    ] = None,
    tables: Annotated[
        list[str] | None,
        Option(
            "--table",
            help="fgaa-3, -4 or -5; bayes-2, -3, -4, -5 or -neck. Repeatable.",
            show_default="fgaa-3",
        ),
    ] = None,
    rows: Annotated[str, Option(metavar="A,B", help="The rows to train.", show_default="all")] = "",
    preset: Annotated[str, Option(help="small, or paper for the papers' recipes.")] = "small",
    steps: Annotated[
        int | None, Option(min=1, help="The steps of each run.", show_default="600, or the paper's")
    ] = None,
    seeds: Annotated[int, Option(min=1, max=100, help="How many times to train each row.")] = 2,
    least_objects: Annotated[
        int, Option(min=1, help="Score only the classes that have this many objects to find.")
    ] = 1,
    baseline: Baseline = None,
) -> None:
    """Train and score the rows of the papers' tables. Run it again to go on where it stopped."""
    sources: dict[str, Path | None] = {path.resolve().name: path for path in data or ()}
    if len(sources) < len(data or ()):
        raise UsageError("Two of these datasets have the same name. Rename one, or leave it out.")
    if baseline and len(sources) > 1:
        raise UsageError("A baseline is of one dataset. Give only that, or leave out --baseline.")

    from rs_bench.accuracy import across, comparison
    from rs_bench.accuracy.tables import choose_tables
    from rs_bench.baseline import read_baseline

    stored = read_baseline(baseline, "accuracy")
    chosen = choose_tables(tables or ["fgaa-3"], listed(rows), preset.lower())
    sources, keys = sources or {"demo": None}, [key for each in chosen for key in each.keyed_rows]
    out, runs = output.folder(f"accuracy-{'-'.join(sources)}"), {}
    choices = {"labels": labels, "preset": preset.lower(), "steps": steps}
    studies = {
        name: training.study(out / name if len(sources) > 1 else out, source, **choices)
        for name, source in sources.items()
    }
    for study in studies.values() if least_objects > 1 else ():
        comparison.check_enough(study, chosen[0].app, least_objects)
    for name, study in studies.items():
        log.info(f"Dataset: {study.conditions['data']}.")
        earlier = stored.figures(keys, study.conditions) if stored else {}
        runs[name] = comparison.train_rows(study, chosen, seeds, least_objects)
        report = comparison.report(study, chosen, runs[name], earlier)
        if study.folder != out:  # A single dataset's report is saved when it is published.
            report.save(study.folder)
    if len(sources) > 1:
        report = across.report(chosen, runs, comparison.method(study, seeds, training.changes))
    output.publish(report, out)


@cli.command()
@adding(Output)
def superres(
    output: Output,
    detector: Annotated[Path, Argument(help="A bayes-rcnn detector.", callback=existing_model)],
    superres: Annotated[Path, Argument(help="A super-resolution model.", callback=existing_model)],
    data: options.Data,
) -> None:
    """Test whether super-resolution helps a detector on coarse images."""
    from rs_bench.accuracy.superres import report

    output.publish(report(detector, superres, data))


@cli.command()
@adding(Output)
def mosaic(output: Output, model: options.Model, data: options.Data) -> None:
    """Score an fgaa model on separate images, and on one mosaic of them."""
    from rs_bench.accuracy.mosaic import report

    output.publish(report(model, data))


@cli.command()
@adding(Output, Training, label_options)
def uncertainty(
    output: Output,
    training: Training,
    labels: dict[str, Any],
    data: options.Data,
    model: Annotated[
        Path | None, _optional_path("A bayes-rcnn model that trained on DATA for longer.", "none")
    ] = None,
    leave_out: Annotated[
        str, Option(metavar="A,B", help="The classes to leave out.", show_default="two are chosen")
    ] = "",
    steps: Annotated[int, Option(min=1, help="The steps of each of the three runs.")] = 1000,
    draws: Annotated[int, Option(min=2, max=256, help="How often to draw the weights.")] = 30,
) -> None:
    """Test whether Bayes R-CNN's uncertainty is useful, and whether its error bars hold."""
    from rs_bench.uncertainty.measure import report

    out = output.folder(f"uncertainty-{data.resolve().name}")
    study = training.study(out, data, labels=labels, steps=steps)
    output.publish(report(study, listed(leave_out), model, draws), out)


@cli.command()
@adding(Output)
def shift(
    output: Output,
    model: options.Model,
    data: options.Data,
    others: Annotated[
        list[Path] | None, _optional_path("Datasets that share a class with it.", "none", Argument)
    ] = None,
) -> None:
    """Test whether a bayes-rcnn model's uncertainty finds its mistakes on changed imagery."""
    import bayes_rcnn
    from rs_bench.uncertainty.shift import report

    output.publish(report(bayes_rcnn.load(model), data, others or ()))


@cli.command()
@adding(Output)
def familiar(
    output: Output,
    model: options.Model,
    data: options.Data,
    others: Annotated[
        list[Path] | None, _optional_path("Datasets that share a class with it.", "none", Argument)
    ] = None,
) -> None:
    """Test whether a model withholds the count intervals that would not hold on other imagery."""
    from rs_bench.apps import load_either
    from rs_bench.uncertainty.familiar import report

    output.publish(report(load_either(model), data, others or ()))


@cli.command()
@adding(Output)
def audit(
    output: Output,
    found: Annotated[
        Path, Argument(help="A folder that `predict` wrote.", callback=options.existing)
    ],
    data: options.Data,
    tiles: Annotated[int, Option(min=10, help="The tiles of each sample.")] = 40,
    seeds: Annotated[int, Option(min=1, help="The number of samples.")] = 200,
) -> None:
    """Test how often an audit's intervals hold, given labels for all of its images."""
    from rs_bench.uncertainty.audits import report

    output.publish(report(found, data, tiles, seeds))


@cli.command()
@adding(Output)
def speed(
    output: Output,
    checkpoint: Annotated[
        Path | None, _optional_path("A trained Oriented R-CNN of mmrotate 1.x.", "random weights")
    ] = None,
    image: Annotated[
        Path | None, _optional_path("An image, which is repeated to fill the window.", "synthetic")
    ] = None,
    size: Annotated[int, Option(min=128, max=4096, help="The window's side in pixels.")] = 1024,
    rounds: Annotated[int, Option(min=1, help="How often to time each piece of work.")] = 3,
    only: Annotated[
        str,
        Option(
            metavar="A,B",
            help="Any of iou, nms-0.1, nms-0.5, roi-align, train, predict and calls. Or else "
            "either ultralytics or commands, which need a --model.",
        ),
    ] = "",
    models: Annotated[
        list[Path] | None, Option("--model", help="A trained model to time. Repeatable.")
    ] = None,
    peer: PeerOption = _PEER,
    ultralytics: Annotated[
        Path, Option(help="Its environment: see install_ultralytics.sh.")
    ] = Path(".peers/ultralytics"),
    device: options.DeviceOption = "cpu",
) -> None:
    """Time our detectors against mmrotate or Ultralytics, or time every command."""
    from rs_bench.speed import large, measure, windows

    work = only.strip().lower()
    if bool(models) != (work in ("ultralytics", "commands")):
        raise UsageError("Give --model together with --only ultralytics or --only commands.")
    if not models:
        contest = measure.Contest(peer, checkpoint, image, size, rounds, device)
        output.publish(measure.report(contest, listed(only)))
    elif work == "ultralytics":
        output.publish(windows.report(ultralytics, models, image, size, rounds))
    elif models[1:]:
        raise UsageError("The commands are timed with one model. Give --model only once.")
    else:
        output.publish(large.report(models[0]))


@cli.command()
@adding(Output)
def draws(
    output: Output,
    model: options.Model,
    images: Annotated[Path, Argument(help="An image, or a folder of them.", callback=existing)],
    count: Annotated[int, Option(min=1, help="The most images to use.")] = 20,
    rounds: Annotated[int, Option(min=1, help="How often to time each image.")] = 3,
) -> None:
    """Time a bayes-rcnn model's prediction with and without draws of its weights."""
    from rs_bench.speed.draws import report

    output.publish(report(model, images, count, rounds))


@cli.command()
@adding(Output)
def survey(
    output: Output,
    model: options.Model,
    fraction: Annotated[
        float, Option(min=1e-4, max=1, help="The share of the tiles, zones and pixels to use.")
    ] = 1,
) -> None:
    """Compare mosaics with an uncut scene, and measure surveys of many tiles and zones."""
    from rs_bench.speed.survey import report

    output.publish(report(model, fraction))


@cli.command()
@adding(Output)
def large(
    output: Output,
    model: options.Model,
    fraction: Annotated[
        float, Option(min=1e-4, max=1, help="The share of the files and pixels to use.")
    ] = 1,
) -> None:
    """Measure the time and memory of fgaa's commands, on small and large synthetic inputs."""
    from rs_bench.speed.large import report

    output.publish(report(model, fraction))


@cli.command()
@adding(Output, label_options)
def parity(
    output: Output,
    labels: dict[str, Any],
    data: DataOrDemo = None,
    peer: PeerOption = _PEER,
    depth: Annotated[int, Option(help="The ResNet's depth: 18, 34, 50, 101 or 152.")] = 18,
    steps: Annotated[int, Option(min=1, help="The steps of training in mmrotate.")] = 40,
) -> None:
    """Train in mmrotate 0.3 or 1.x, import the checkpoint, and compare the detections."""
    from rs_bench.parity.detections import report

    output.publish(report(data, labels, peer, depth, steps, output.folder("parity")))


@cli.command()
@adding(Output)
def operators(output: Output, peer: PeerOption = _PEER) -> None:
    """Compare each part of our detector with that of mmrotate 1.x, on the same inputs."""
    from rs_bench.parity.operators import report

    output.publish(report(peer))


def main() -> None:
    """Run the command on the command line."""
    run_commands(cli)
