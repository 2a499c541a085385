"""Applies changes to nested settings, and finds the changes between two sets of settings."""

from collections.abc import Iterator, Mapping
from typing import Any

_TASK_SOURCES = ("builtin", "file", "dataset")
_FIELDS_OF_A_SOURCE = (*_TASK_SOURCES, "config", "revision", "split", "columns")
"""The fields of a task that no longer apply when it gets another source."""


def with_overrides(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the settings with these changes. Sections are merged, and any other value is replaced."""
    merged = dict(settings)
    for key, value in overrides.items():
        old = merged.get(key)
        merged[key] = (
            with_overrides(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
        )
    return merged


def with_typed_overrides(training: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The same for what a user wrote under ``training``, where a task's new source replaces its old one."""
    task = overrides.get("task")
    if isinstance(task, dict) and any(source in task for source in _TASK_SOURCES):
        kept = {key: value for key, value in training["task"].items() if key not in _FIELDS_OF_A_SOURCE}
        training = {**training, "task": kept}
    return with_overrides(training, overrides)


def overrides_between(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The smallest overrides that turn one set of settings into another with the same keys."""
    return {
        key: overrides_between(old[key], value) if isinstance(value, dict) else value
        for key, value in new.items()
        if value != old[key]
    }


def dotted_items(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is not a section, with its dotted name."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from dotted_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nest_dotted(values: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of ``dotted_items``."""
    nested: dict[str, Any] = {}
    for name, value in values.items():
        for key in reversed(name.split(".")):
            value = {key: value}
        nested = with_overrides(nested, value)
    return nested
