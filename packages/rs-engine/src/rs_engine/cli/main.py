"""Putting an app's commands together, and running them."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import typer

from rs_engine import ranks
from rs_engine.allocator import collect_less_garbage, reduce_page_faults
from rs_engine.cli.audit import audit
from rs_engine.cli.calibrate import calibrate
from rs_engine.cli.convert import convert, export
from rs_engine.cli.doctor import doctor
from rs_engine.cli.evaluate import evaluate
from rs_engine.cli.inspect import inspect
from rs_engine.cli.options import Load, Loading, adding, label_options, run_options
from rs_engine.cli.predict import predict
from rs_engine.cli.printing import escape_unprintable, printing_messages
from rs_engine.cli.score import score
from rs_engine.cli.train import train
from rs_engine.detection.api import AppFunctions
from rs_engine.errors import Stopped, UsageError, needing_memory
from rs_engine.messages import EVERY_RANK, log
from rs_imagery.errors import DataError

_LESS_MEMORY = "Lower train.batch or predict.window with --set, or choose another --device."


def command_group(about: str) -> typer.Typer:
    """Return an empty group of commands, whose help opens with `about`."""
    return typer.Typer(
        help=about,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Plain help imports less.
    )


def detection_commands(
    about: str,
    app: AppFunctions,
    eval_options: Callable[..., Load] | None = None,
    predict_options: Callable[..., Load] | None = None,
) -> typer.Typer:
    """Return the commands that every detection app offers.

    The last two arguments take an app's own options for that command, and return its `load`.
    """

    def no_options() -> Load:
        return app.load

    to_score, to_predict = eval_options or no_options, predict_options or no_options
    cli = command_group(about)
    cli.command("train")(adding(lambda: app, run_options, label_options)(train))
    cli.command("eval")(adding(Loading, to_score, label_options)(evaluate))
    cli.command("predict")(adding(Loading, to_predict)(predict))
    cli.command("audit")(adding(label_options)(audit))
    cli.command("calibrate")(adding(Loading, to_score, label_options)(calibrate))
    cli.command("export")(adding(no_options)(export))
    cli.command("doctor")(adding(lambda: app)(doctor))
    cli.command("score")(adding(label_options)(score))
    cli.command("inspect")(adding(label_options)(inspect))
    cli.command("convert")(adding(label_options)(convert))
    return cli


@printing_messages()
def run_commands(cli: typer.Typer) -> None:
    """Run the command on the command line. A user's mistake ends in one message and status 2."""
    reduce_page_faults()
    collect_less_garbage()
    escape_unprintable()
    try:
        with unwinding_on_signals(), needing_memory("This", _LESS_MEMORY):
            cli()
    except Stopped as stop:
        _end(str(stop), stop.status)
    except (UsageError, DataError, OSError) as error:
        _end(f"Error: {error}", 2)
    finally:
        ranks.leave()


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Let SIGTERM and a closed terminal end the process as Ctrl-C does, removing temporary files.

    A signal that is ignored, as under nohup, stays so.
    """
    stops = [stop for stop in signal.Signals if stop.name in ("SIGTERM", "SIGHUP")]
    stops = [stop for stop in stops if signal.getsignal(stop) == signal.SIG_DFL]

    def unwind(number: int, _: object) -> None:
        for stop in stops:  # Launchers pass a signal on, and the second must not cut this short.
            signal.signal(stop, signal.SIG_IGN)
        sys.exit(128 + number)

    with ExitStack() as restoring:
        for stop in stops:
            restoring.callback(signal.signal, stop, signal.signal(stop, unwind))
        yield


def _end(message: str, status: int) -> None:
    # A launcher kills the others when one rank fails, so only the reporting rank may fail.
    if ranks.reported_by_first():
        sys.exit(0)
    log.error(message, extra=EVERY_RANK)
    sys.exit(status)
