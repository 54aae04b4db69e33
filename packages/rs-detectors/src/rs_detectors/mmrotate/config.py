"""A config's Python text as plain values. It is parsed, never run."""

import ast
from collections.abc import Iterator
from typing import Any

from rs_detectors.mmrotate.checkpoint import CheckpointError

MAX_CHARACTERS = 2**19

Config = dict[str, Any]
"""Values by dotted name, such as `model.backbone.depth`. Sequences are tuples."""


def parse_config(text: str) -> Config:
    """What is not a literal, such as a name or a call, is kept as its text."""
    if len(text) > MAX_CHARACTERS:
        raise CheckpointError(f"its config is over {MAX_CHARACTERS:,} characters. Give a shorter")
    try:
        assigned = {
            target.id: _value(statement.value)
            for statement in ast.parse(text).body
            if isinstance(statement, ast.Assign)
            for target in statement.targets
            if isinstance(target, ast.Name)
        }
        return dict(_dotted(assigned))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise CheckpointError(
            "its config cannot be read. Give the one in the run's work_dir with --config"
        ) from None


def find_step(steps: Any, *types: str) -> dict[str, Any]:
    """The first step of a data pipeline, nested ones included, that has one of these types."""
    for step in steps if isinstance(steps, tuple) else ():
        if isinstance(step, dict):
            if unscoped(step.get("type")) in types:
                return step
            if inner := find_step(step.get("transforms"), *types):
                return inner
    return {}


def unscoped(name: Any) -> Any:
    """`mmdet.FPN` and `FPN` are one type."""
    return name.rpartition(".")[2] if isinstance(name, str) else name


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return tuple(_value(item) for item in items)
        case ast.Call(ast.Name("dict"), [], keywords):
            return {str(keyword.arg): _value(keyword.value) for keyword in keywords}
        case ast.Dict(keys, values):
            return {str(k and _value(k)): _value(v) for k, v in zip(keys, values, strict=True)}
    return ast.unparse(node)


def _dotted(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key[:100]}.")
        else:
            yield prefix + key, unscoped(value) if key == "type" else value
