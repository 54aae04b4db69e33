"""Typed settings, and layering a config file and `--set` options over a preset."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from rs_engine.errors import UsageError

MAX_YAML_CHARACTERS = 2**16
BUDGETS = ("minutes", "steps", "epochs")


class Section(BaseModel):
    """Settings that reject unknown keys, in nested dataclasses too."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=Section)
Changes = Mapping[str, Any]
"""New values by dotted name, such as `train.steps`."""
Layer = tuple[Changes, str]
"""Changes, and where they came from."""


def changed(settings: S, changes: Changes, source: str) -> S:
    """`settings` with `changes` applied and checked. `source` says where they came from."""
    tree = settings.model_dump(mode="json")
    if any(changes.get(f"train.{budget}") is not None for budget in BUDGETS):
        tree["train"] |= dict.fromkeys(BUDGETS)
    known = list(dotted(tree))
    for name, value in changes.items():
        if value is None and any(other.startswith(f"{name}.") for other in known):
            continue  # A section whose lines were all deleted.
        if name not in known:
            alike = [other for other in known if name.split(".")[-1] in other.split(".")]
            alike = difflib.get_close_matches(name, known, 2, 0.8) or alike[:6]
            hint = f"Did you mean {' or '.join(alike)}?" if alike else "See docs/settings.md."
            raise UsageError(f"{source}: there is no setting {name!r}. {hint}")
        *sections, key = name.split(".")
        section = tree
        for step in sections:
            section = section[step]
        section[key] = value
    try:
        return type(settings).model_validate(tree)
    except ValidationError as error:
        raise UsageError(f"{source}: {first_problem(error)}") from None


def read_layers(config: Path | None, assignments: Iterable[str], options: Changes) -> list[Layer]:
    """The user's choices, weakest first: the config file, `--set`, then the options given."""
    layers = [(read_config(config), str(config))] if config else []
    given = {name: value for name, value in options.items() if value is not None}
    return [*layers, (parse_assignments(assignments), "--set"), (given, "Options")]


def layered(
    settings: S, layers: Sequence[Layer], implied: Callable[[S], Changes] | None = None
) -> S:
    """`implied` gives defaults that follow from the layers' choices, and yield to them."""
    if implied:
        layers = [(implied(layered(settings, layers)), "Implied"), *layers]
    for changes, source in layers:
        settings = changed(settings, changes, source)
    return settings


def first_problem(error: ValidationError) -> str:
    problem = error.errors(include_input=False)[0]
    # Past the setting's own name come the names of the types that were tried.
    name = ".".join(str(part) for part in problem["loc"] if str(part).isidentifier())
    return f"{name}: {problem['msg'].removeprefix('Value error, ')}."


def read_config(path: Path) -> Changes:
    try:
        with path.open(encoding="utf-8-sig") as file:
            tree = _parse_yaml(file.read(MAX_YAML_CHARACTERS + 1), str(path))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(tree, dict | None):
        raise UsageError(f"{path} should hold `name: value` lines, as a run's settings.yaml does.")
    return dotted(tree or {})


def parse_assignments(assignments: Iterable[str]) -> Changes:
    changes = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set {assignment}: expected NAME=VALUE, as in train.batch=2.")
        changes[name.strip().lower()] = _parse_yaml(value, f"--set {name}")
    return changes


def to_yaml(settings: Section) -> str:
    return yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


class _Loader(yaml.SafeLoader):
    """Without aliases, a document cannot be larger than its text."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases are not supported, so write the value out")
        return super().compose_node(parent, index)


def _parse_yaml(text: str, source: str) -> Any:
    if len(text) > MAX_YAML_CHARACTERS:
        raise UsageError(f"{source} is over {MAX_YAML_CHARACTERS:,} characters. Shorten it.")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{source}, line {line}: {error.problem}. Correct the YAML.") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"{source} is not YAML that can be read: {error}.") from None


def dotted(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = f"{prefix}{key}".lower()
        flat |= dotted(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
