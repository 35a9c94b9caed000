"""Reads values from parsed JSON, TOML or YAML, whose shape cannot be relied on."""

from typing import Any


def value_at(value: object, *keys: str) -> Any:
    """Return `value[key1][key2]...`, or None if any step is missing or is not a mapping."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
