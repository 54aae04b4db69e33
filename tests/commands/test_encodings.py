"""Windows writes files and redirected output in a code page, which lacks most characters."""

import ast
import io
import sys
from pathlib import Path

import pytest

from rs_engine.cli.main import command_group, run_commands
from rs_engine.cli.printing import print_table

ROOT = Path(__file__).parents[2]
ROWS = [["true ↓  called →", "√area"], ["船", "1"], ["vélo", "2"]]


def redirect(monkeypatch, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    return lambda: stream.buffer.getvalue().decode(encoding)


def test_a_table_in_a_code_page_stays_readable_and_aligned(monkeypatch):
    printed = redirect(monkeypatch, "cp1252")
    print_table(ROWS)
    assert all(text in printed() for text in ("true v  called >", "sqrt area", r"\u8239", "vélo"))
    assert len(set(map(len, printed().splitlines()))) == 1


def test_a_table_in_utf_8_is_left_as_it_is(monkeypatch):
    printed = redirect(monkeypatch, "utf-8")
    print_table(ROWS)
    assert all(cell in printed() for row in ROWS for cell in row)


@pytest.mark.parametrize("arguments", [[], ["--help"]])
def test_a_command_escapes_what_its_output_cannot_hold(monkeypatch, arguments):
    cli = command_group("")
    cli.command(help="données/船")(lambda: print("données/船"))
    monkeypatch.setattr(sys, "argv", ["app", *arguments])
    printed = redirect(monkeypatch, "cp1252")
    with pytest.raises(SystemExit, match=r"^0$"):
        run_commands(cli)
    assert r"données/\u8239" in printed()


def uses_the_code_page(call):
    if any(keyword.arg == "encoding" for keyword in call.keywords):
        return False
    match call.func, call.args:
        case ast.Attribute(attr="read_text" | "open"), []:
            return True
        case ast.Attribute(attr="write_text"), [_]:
            return True
        case (ast.Attribute(attr="open"), [ast.Constant(mode)]) | (
            ast.Name("open"),
            [_, ast.Constant(mode)],
        ):
            return "b" not in mode
    return False


def test_no_text_file_is_opened_without_an_encoding():
    assert not [
        f"{file.name}:{node.lineno}"
        for folder in ("packages", "apps")
        for file in ROOT.glob(f"{folder}/*/src/**/*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call) and uses_the_code_page(node)
    ]
