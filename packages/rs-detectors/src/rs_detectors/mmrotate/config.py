"""Reading the values of an mmrotate config. Its Python text is parsed, and never run."""

import ast
from collections.abc import Iterator
from typing import Any

from rs_detectors.mmrotate.checkpoint import CheckpointError

MAX_CHARACTERS = 2**19
"""The length of the longest config that is parsed."""

Config = dict[str, Any]
"""A config's values by dotted name, such as `model.backbone.depth`. Sequences are tuples."""


def parse_config(text: str) -> Config:
    """Return the values that a config's text assigns, by dotted name.

    Literals, `dict(...)` calls and the names of earlier strings and numbers become values. Any
    other expression is kept as its text.
    """
    if len(text) > MAX_CHARACTERS:
        raise CheckpointError(
            f"Its config is longer than {MAX_CHARACTERS:,} characters. "
            "Give a shorter one with --config."
        )
    try:
        assigned: dict[str, Any] = {}
        for statement in ast.parse(text).body:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    assigned[name] = _value(value, assigned)
        return dict(_dotted(assigned))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise CheckpointError(
            "Its config cannot be read as Python. Give the one in the run's work_dir with --config."
        ) from None


def section(config: Config, name: str) -> Config:
    """Return the values under the dotted `name`, with that prefix removed from their keys."""
    inside = (key for key in config if key.startswith(f"{name}."))
    return {key.removeprefix(f"{name}."): config[key] for key in inside}


def find_step(steps: Any, *types: str) -> dict[str, Any]:
    """Return the first step of a data pipeline that has one of these types, or else `{}`.

    Nested steps are searched too.
    """
    for step in steps if isinstance(steps, tuple) else ():
        if isinstance(step, dict):
            if unscoped(step.get("type")) in types:
                return step
            if inner := find_step(step.get("transforms"), *types):
                return inner
    return {}


def unscoped(name: Any) -> Any:
    """Return a type's name without its scope, so that `mmdet.FPN` becomes `FPN`."""
    return name.rpartition(".")[2] if isinstance(name, str) else name


def _value(node: ast.expr, earlier: dict[str, Any]) -> Any:
    """Return the value of an expression, given the values that were assigned `earlier`."""
    match node:
        # Names of containers are not looked up, or a short text could build a huge value.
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
