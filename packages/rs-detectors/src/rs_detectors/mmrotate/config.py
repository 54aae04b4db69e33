"""A config's Python text as plain values. It is parsed, never run."""

import ast
from collections.abc import Iterator
from typing import Any

from rs_detectors.mmrotate.checkpoint import CheckpointError

MAX_CHARACTERS = 2**19

Config = dict[str, Any]
"""Values by dotted name, such as `model.backbone.depth`. Sequences are tuples."""


def parse_config(text: str) -> Config:
    """What is neither a literal nor the name of a word or a number is kept as its text."""
    if len(text) > MAX_CHARACTERS:
        raise CheckpointError(f"its config is over {MAX_CHARACTERS:,} characters. Give a shorter")
    try:
        assigned: dict[str, Any] = {}
        for statement in ast.parse(text).body:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    assigned[name] = _value(value, assigned)
        return dict(_dotted(assigned))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise CheckpointError(
            "its config cannot be read. Give the one in the run's work_dir with --config"
        ) from None


def section(config: Config, name: str) -> Config:
    inside = (key for key in config if key.startswith(f"{name}."))
    return {key.removeprefix(f"{name}."): config[key] for key in inside}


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


def _value(node: ast.expr, earlier: dict[str, Any]) -> Any:
    match node:
        # Not names of containers, with which a short text could make a huge value.
        case ast.Name(name) if isinstance(earlier.get(name), str | int | float):
            return earlier[name]
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return tuple(_value(item, earlier) for item in items)
        case ast.Call(ast.Name("dict"), [], keywords):
            return {str(keyword.arg): _value(keyword.value, earlier) for keyword in keywords}
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            return {str(getattr(k, "value", None)): _value(v, earlier) for k, v in pairs}
    return ast.unparse(node)


def _dotted(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key[:100]}.")
        else:
            yield prefix + key, unscoped(value) if key == "type" else value
