"""A user's changes to a preset: from a YAML file, from `NAME=VALUE` texts, and from arguments."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from rs_engine.config.settings import Changes, S, changed, dotted
from rs_engine.errors import UsageError

MAX_YAML_CHARACTERS = 2**16

Layer = tuple[Changes, str]
"""Changes, and the file that they came from, if any."""


def read_layers(config: Path | None, settings: Changes | None, arguments: Changes) -> list[Layer]:
    """Return the user's changes, weakest first. An argument that is None changes nothing."""
    layers = [(read_config(config), str(config))] if config else []
    given = {name: value for name, value in arguments.items() if value is not None}
    return [*layers, (as_changes(settings), ""), (given, "")]


def layered(
    settings: S, layers: Sequence[Layer], implied: Callable[[S], Changes] | None = None
) -> S:
    """Return the settings with each layer applied in turn.

    `implied` gives the defaults that follow from the user's choices. The layers override those too.
    """
    if implied:
        layers = [(implied(layered(settings, layers)), ""), *layers]
    for changes, file in layers:
        settings = changed(settings, changes, file)
    return settings


def as_changes(settings: Changes | None) -> dict[str, Any]:
    """Return a `settings` argument, which may be nested and may hold paths, by dotted names."""
    if not isinstance(settings or {}, Mapping):
        raise UsageError(
            'settings= takes a dict, as in {"train.batch": 2}. A file goes in config=.'
        )
    return {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in dotted(settings or {}).items()
    }


def read_config(path: Path) -> Changes:
    """Return the settings in a YAML file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            tree = _parse_yaml(file.read(MAX_YAML_CHARACTERS + 1), str(path))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if not isinstance(tree, dict | None):
        raise UsageError(f"{path} should hold `name: value` lines, as a run's settings.yaml does.")
    return dotted(tree or {})


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Return the settings in texts such as `train.batch=2`, whose values are YAML."""
    changes = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set {assignment}: expected NAME=VALUE, as in train.batch=2.")
        changes[name.strip().lower()] = _parse_yaml(value, f"--set {name}")
    return changes


class _Loader(yaml.SafeLoader):
    """Refuses aliases, so that a document cannot be larger than its text."""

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
