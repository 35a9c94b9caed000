"""Parses an agent's JSON settings, which may have comments, and writes changes back in place."""

import itertools
import json
import os
from collections import Counter
from typing import Any

from worktreed.agents.catalog import HookSupport
from worktreed.base.errors import Code, Failure
from worktreed.install import json_text

Settings = dict[str, Any]
_BYTE_ORDER_MARK = "\ufeff"
_MAX_BYTES = 4 << 20
# These limits bound the time and memory that a syntax tree takes. Comments have to be found before
# the values can be counted, so a file with comments is limited by its size.
_MAX_VALUES, _MAX_DEPTH, _MAX_BYTES_WITH_COMMENTS = 100_000, 32, 256 << 10


def invalid_settings(path: str, problem: str) -> Failure:
    """Return the failure for a settings file that we cannot safely edit."""
    hint = "nothing was changed. Correct that, and try again"
    return Failure(Code.CONFIG_INVALID, f"{path}: {problem}", hint)


def _load(content: str) -> object:
    numbers = itertools.count()

    def make_object(pairs: list[tuple[str, Any]]) -> Settings:
        if len(found := json_text.ParsedObject(pairs)) < len(pairs):
            ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
            raise ValueError(f"the key '{name}' is given twice")
        found.number = next(numbers)
        return found

    return json.loads(content, object_pairs_hook=make_object) if content.strip() else {}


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


def _decode(text: str | None) -> str:
    return os.fsencode(text or "").decode("utf-8-sig")


def _parse_with_comments(path: str, text: str | None) -> tuple[Settings, list[str]]:
    if (size := len(os.fsencode(text or ""))) > _MAX_BYTES:
        raise _too_large(path, f"{_MAX_BYTES >> 20} MiB")
    comments: list[str] = []
    try:
        try:
            settings = _load(content := _decode(text))
        except json.JSONDecodeError as error:
            if not content.startswith(("//", "/*"), error.pos):
                raise
            if size > _MAX_BYTES_WITH_COMMENTS:
                limit = f"{_MAX_BYTES_WITH_COMMENTS >> 10} KiB for a file with comments"
                raise _too_large(path, limit) from None
            content, comments = json_text.split_comments(content)
            settings = _load(content)
        _check_size_and_depth(path, settings)
        # Python reads NaN, Infinity and numbers that are too large for a float. They are not JSON.
        json.dumps(settings, allow_nan=False)
    except UnicodeDecodeError:
        raise invalid_settings(path, "it is not in UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise invalid_settings(path, f"it does not parse as JSON: {error}") from None
    if not isinstance(settings, dict) or not isinstance(settings.get("hooks", {}), dict):
        raise invalid_settings(path, "the top level and its `hooks` value must be JSON objects")
    return settings, comments


def parse(path: str, text: str | None) -> Settings:
    """Return the settings in `text`, or raise CONFIG_INVALID. A missing or blank file has none."""
    return _parse_with_comments(path, text)[0]


def comments_in(path: str, text: str | None) -> list[str]:
    return _parse_with_comments(path, text)[1]


def parse_as_agent(agent: HookSupport, path: str, text: str | None) -> Settings:
    """Parse like `parse`, but also raise if the agent itself would not read the file."""
    settings, comments = _parse_with_comments(path, text)
    consequence = f"so {agent.name} does not read it"
    if comments and not agent.accepts_comments:
        hint = "nothing was changed. Take the comments out, and try again"
        raise Failure(Code.CONFIG_INVALID, f"{path}: it has comments, {consequence}", hint)
    if (text or "").startswith(_BYTE_ORDER_MARK) and not agent.accepts_byte_order_mark:
        hint = "nothing was changed. Save it as UTF-8 without that mark, and try again"
        raise Failure(Code.CONFIG_INVALID, f"{path}: it has a byte order mark, {consequence}", hint)
    return settings


def render(path: str, settings: Settings, text: str | None) -> str | None:
    """Return `text` with only the changes that make it hold `settings`.

    The settings must have been made from `parse(path, text)`, by copying and changing.
    """
    old, comments = _parse_with_comments(path, text)
    if old == settings:
        return text
    content = _decode(text)
    if not (json_text.split_comments(content)[0] if comments else content).strip():
        content = f"{content.rstrip()}\n{{}}\n".lstrip()
    mark = _BYTE_ORDER_MARK if (text or "").startswith(_BYTE_ORDER_MARK) else ""
    changed = os.fsdecode((mark + json_text.with_values(content, old, settings)).encode())
    # This also raises if our hooks take the file past a limit, where `uninstall` could not read it.
    if _parse_with_comments(path, changed) != (settings, comments):
        raise invalid_settings(path, "its layout is one that worktreed cannot edit")
    return changed
