"""An agent's JSON settings, read strictly and written back in the style they were in."""

import json
import os
import re
from typing import Any

from worktreed.base.errors import Code, Failure

Settings = dict[str, Any]


def unusable(path: str, problem: str) -> Failure:
    hint = "nothing was changed. Make it plain JSON, with no comments, and try again"
    return Failure(Code.CONFIG_INVALID, f"{path}: {problem}", hint)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Settings:
    if len(found := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key '{max(names, key=names.count)}' is given twice")
    return found


def parse(path: str, text: str | None) -> Settings:
    try:
        content = os.fsencode(text or "").decode("utf-8-sig")
        settings = (
            json.loads(content, object_pairs_hook=_without_repeats) if content.strip() else {}
        )
        # A number too large for a float could not be written back.
        json.dumps(settings, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise unusable(path, f"it does not parse: {error}") from None
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if not isinstance(hooks, dict):
        raise unusable(path, "it, and `hooks` in it, must be JSON objects")
    return dict(settings)


def render(settings: Settings, like: str | None) -> str:
    like = like or "\n"
    indent = match[1] if (match := re.search(r'\n([ \t]+)"', like)) else "  "
    text = json.dumps(settings, indent=indent, ensure_ascii=False) + "\n" * like.endswith("\n")
    # Half of a surrogate pair can be written only as an escape.
    text = text.encode(errors="backslashreplace").decode()
    return "\ufeff" * like.startswith("\ufeff") + (
        text.replace("\n", "\r\n") if "\r\n" in like else text
    )
