"""The command `doctor`."""

from typing import Any

import typer

from rs_engine.choices import Precision
from rs_engine.cli import options
from rs_engine.cli.printing import print_json, print_lines, print_table
from rs_engine.detection import api


def doctor(
    app: api.AppFunctions,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = Precision.AUTO,
    as_json: options.Json = False,
) -> None:
    """Check that a device computes correctly, and time it."""
    findings = app.doctor(device, precision)
    (print_json if as_json else _print_findings)(findings)
    if not findings["passed"]:
        raise typer.Exit(1)


def _print_findings(findings: dict[str, Any]) -> None:
    print_lines(
        ", ".join(f"{name} {number}" for name, number in findings["versions"].items() if number)
    )
    print_lines(f"Device: {findings['device']}, {findings['hardware']}.")
    if findings["unusable_gpu"]:
        print_lines(findings["unusable_gpu"])
    rows = [
        [check["name"], _outcome(check), "passed" if check["passed"] else "FAILED"]
        for check in findings["checks"]
    ]
    print_table([["against the CPU, in float32", "relative difference", ""], *rows])
    if not findings["passed"]:
        print_lines("This device does not compute correctly. Use --device cpu, or another PyTorch.")
    for work, rate in (findings["speed"] or {}).items():
        print_lines(
            f"{work.capitalize()}: {rate['windows_per_second']:,.1f} windows of {rate['window']:,} "
            f"px a second, in batches of {rate['batch']}."
        )


def _outcome(check: dict[str, Any]) -> str:
    difference = check.get("difference")
    return check.get("error", "not finite") if difference is None else f"{difference:.0e}"
