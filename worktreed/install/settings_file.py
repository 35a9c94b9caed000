"""Parses an agent's JSON settings strictly, and writes them back in their original style."""

import json
import os
import re
from collections import Counter
from typing import Any

from worktreed.base.errors import Code, Failure

Settings = dict[str, Any]
_MAX_BYTES = 4 << 20
# These limits bound the size of the output, in which each value is on a line of its own and is
# indented once for each level.
_MAX_VALUES, _MAX_DEPTH, _MAX_INDENT = 100_000, 32, 8


def invalid_settings(path: str, problem: str) -> Failure:
    """Return the failure for a settings file that we cannot safely edit."""
    hint = "nothing was changed. Make it plain JSON, with no comments, and try again"
    return Failure(Code.CONFIG_INVALID, f"{path}: {problem}", hint)


def _refuse_duplicate_keys(pairs: list[tuple[str, Any]]) -> Settings:
    if len(found := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key '{name}' is given twice")
    return found


def _too_large(path: str, limit: str) -> Failure:
    hint = "nothing was changed. Shorten it, and try again"
    return Failure(Code.CONFIG_INVALID, f"{path}: it is over the limit of {limit}", hint)


def _check_size_and_depth(path: str, settings: object) -> None:
    level, values = [settings], 0
    for _ in range(_MAX_DEPTH + 1):
        if (values := values + len(level)) > _MAX_VALUES:
            raise _too_large(path, f"{_MAX_VALUES:,} values")
        if not (containers := [each for each in level if isinstance(each, dict | list)]):
            return
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    raise _too_large(path, f"{_MAX_DEPTH} levels")


def parse(path: str, text: str | None) -> Settings:
    """Return the settings in `text`, or raise CONFIG_INVALID. A missing or blank file has none."""
    if len(raw := os.fsencode(text or "")) > _MAX_BYTES:
        raise _too_large(path, f"{_MAX_BYTES >> 20} MiB")
    try:
        content = raw.decode("utf-8-sig")
        settings = (
            json.loads(content, object_pairs_hook=_refuse_duplicate_keys) if content.strip() else {}
        )
        _check_size_and_depth(path, settings)
        # Refuse a number that is too large for a float, because it could not be written back.
        json.dumps(settings, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise invalid_settings(path, f"it does not parse: {error}") from None
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if not isinstance(hooks, dict):
        raise invalid_settings(path, "the top level and its `hooks` value must be JSON objects")
    return dict(settings)


def render(settings: Settings, like: str | None) -> str:
    """Return the settings as JSON in the style of the text `like`.

    The indentation, line endings, final newline and byte order mark are kept.
    """
    like = like or "\n"
    indent = match[1][:_MAX_INDENT] if (match := re.search(r'\n([ \t]+)"', like)) else "  "
    text = json.dumps(settings, indent=indent, ensure_ascii=False)
    if like.endswith("\n"):
        text += "\n"
    # Half of a surrogate pair can be written only as an escape.
    text = text.encode(errors="backslashreplace").decode()
    if "\r\n" in like:
        text = text.replace("\n", "\r\n")
    return "\ufeff" + text if like.startswith("\ufeff") else text
