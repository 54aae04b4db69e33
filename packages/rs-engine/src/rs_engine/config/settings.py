"""Typed groups of settings, and changing them by dotted names such as `train.steps`."""

import difflib
from collections.abc import Mapping
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from rs_engine.errors import UsageError

BUDGETS = ("minutes", "steps", "epochs")
_WHERE_LISTED = "docs/reference/settings.md lists them all."


class Section(BaseModel):
    """A group of settings. It rejects unknown names, in nested dataclasses too."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=Section)
Changes = Mapping[str, Any]
"""New values by dotted name."""


def changed(settings: S, changes: Changes, file: str = "") -> S:
    """Return the settings with the changes applied. Errors name the `file` that they came from."""
    tree, where = settings.model_dump(mode="json"), f"{file}: " if file else ""
    if any(changes.get(f"train.{budget}") is not None for budget in BUDGETS):
        tree["train"] |= dict.fromkeys(BUDGETS)
    known = list(dotted(tree))
    for name, value in changes.items():
        if value is None and any(other.startswith(f"{name}.") for other in known):
            continue  # A section whose lines were all deleted.
        if name not in known:
            alike = [other for other in known if name.split(".")[-1] in other.split(".")]
            alike = difflib.get_close_matches(name, known, 2, 0.8) or alike[:6]
            hint = f"Did you mean {' or '.join(alike)}?" if alike else _WHERE_LISTED
            raise UsageError(f"{where}There is no setting {name!r}. {hint}")
        *sections, key = name.split(".")
        section = tree
        for step in sections:
            section = section[step]
        if key == "kind" and value != section[key]:
            raise UsageError(
                f"{where}{name} is {section[key]} here, and cannot be set to {value}. It follows "
                "from the app, --preset and --init, and in Python from neck= and backbone=."
            )
        section[key] = value
    try:
        return type(settings).model_validate(tree)
    except ValidationError as error:
        raise UsageError(f"{where}{first_problem(error, tree)}") from None


def first_problem(error: ValidationError, tree: Any) -> str:
    """Return a sentence that names the first bad value in `tree`, and what is wrong with it."""
    problem, names = error.errors(include_input=False)[0], []
    for part in problem["loc"]:  # It also holds the names of the types that were tried.
        if isinstance(tree, dict) and part != tree.get("kind"):
            names.append(str(part))
            tree = tree.get(part)
    return f"{'.'.join(names) or 'Its value'}: {problem['msg'].removeprefix('Value error, ')}."


def dotted(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested dictionaries as one, with lower-case names such as `train.steps`."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = f"{prefix}{key}".lower()
        flat |= dotted(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def to_yaml(tree: Mapping[str, Any]) -> str:
    """Return dumped settings as the text of a run's `settings.yaml`."""
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)
