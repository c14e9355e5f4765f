"""YAML files, read as plain data."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from voxport.errors import InputError, first_line
from voxport.io.text import read_text

MAX_BYTES = 2_000_000
_MAX_VALUES = 200_000
_MAX_SIZE, _MAX_LAYERS = 100_000, 256


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(read_text(path, "configuration", MAX_BYTES), path)


def parse_yaml(text: str, origin: object) -> dict[str, Any]:
    try:
        found = yaml.safe_load(text)
    # A value that does not fit its tag, such as `!!bool 1`, raises one of the built-in errors.
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{origin}, line {mark.line + 1}," if mark else origin
        cause = getattr(error, "problem", None) or first_line(error)
        raise InputError(f"{place} is not plain YAML: {cause}.") from error
    if not isinstance(found, dict):
        raise InputError(f"{origin} holds no settings.")
    # Aliases let a few lines stand for any number of values.
    pending: list[Any] = [found]
    for _ in range(_MAX_VALUES):
        if not pending:
            return found
        if isinstance(value := pending.pop(), dict | list):
            pending += value.values() if isinstance(value, dict) else value
        if len(pending) > _MAX_VALUES:
            break
    raise InputError(f"{origin} holds over {_MAX_VALUES:,} values, the limit.")


def section(settings: Mapping[str, Any], name: str, origin: object) -> dict[str, Any]:
    if not isinstance(found := settings.get(name) or {}, Mapping):
        raise InputError(f"{name} in {origin} must hold settings, not {str(found)[:40]!r}.")
    return dict(found)


def check_config_limits(settings: Any, origin: object, name: str = "") -> None:
    """A network is built before its weights are read, so its sizes must not fill the memory."""
    if isinstance(settings, Mapping | list | tuple):
        items = settings.items() if isinstance(settings, Mapping) else ((name, v) for v in settings)
        for key, value in items:
            check_config_limits(value, origin, str(key))
    elif isinstance(settings, int):
        limit = _MAX_LAYERS if re.search(r"layers|blocks|repeat", name) else _MAX_SIZE
        if settings > limit:
            raise InputError(f"{origin} sets {name} to {settings:,}; the limit is {limit:,}.")
